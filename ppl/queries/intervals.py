"""Arithmetic on answers, some of which may be `Bounds`."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.records import Bounds
from ppl.queries.operators import apply
from ppl.queries.quantities import Constant, Quantity, fixed_value

_RISING = {"+", "exp", "log", "log2", "log10", "sqrt", "logit", "sigmoid", "mean", "sum", "min", "max"}
_EXTREME_AT_CORNERS = {"-", "negative", "*", "/", "abs"}


def combine(operator: str, operands: Sequence[Any]) -> Any:
    """With bounds among the operands, the result is the range that they allow if each can vary alone."""
    if not any(isinstance(operand, Bounds) for operand in operands):
        return apply(operator, [each if isinstance(each, Quantity) else Constant(each) for each in operands])
    ends = [each if isinstance(each, Bounds) else Bounds(each, each) for each in map(settled, operands)]
    if all(np.array_equal(*pair) for pair in ends) or operator in _RISING:
        return Bounds(*(_value(operator, side) for side in zip(*ends, strict=True)))
    if operator not in _EXTREME_AT_CORNERS:
        raise ModelError(f"{operator!r} cannot take bounds. Ask for them, and work with `.low` and `.high`.")
    corners = [_value(operator, corner) for corner in product(*ends)]
    low: Any = reduce(np.minimum, corners)
    high: Any = reduce(np.maximum, corners)
    may_be_zero = np.logical_and(ends[-1].low <= 0, ends[-1].high >= 0)
    if operator == "abs":
        low = np.where(may_be_zero, 0, low)
    if operator == "/":
        low, high = np.where(may_be_zero, -np.inf, low), np.where(may_be_zero, np.inf, high)
    return Bounds(low, high)


def settled(answer: Any) -> Any:
    """The numbers of what `combine` gave."""
    return fixed_value(answer) if isinstance(answer, Quantity) else answer


def _value(operator: str, operands: Sequence[Any]) -> Any:
    return settled(combine(operator, operands))
