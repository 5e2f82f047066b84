"""The operators and functions of the query language."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import choices
from ppl.queries.quantities import Applied, Quantity, Reduced
from ppl.results import Variable

_Table = dict[str, Callable[..., Any]]

_ARITHMETIC: _Table = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "negative": np.negative,
}
_COMPARISONS: _Table = {
    "=": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
_LOGIC: _Table = {
    "and": lambda *events: reduce(np.logical_and, events),
    "or": lambda *events: reduce(np.logical_or, events),
    "not": np.logical_not,
}
_FUNCTIONS: _Table = {
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "logit": lambda p: np.log(p) - np.log1p(-p),
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
}
_REDUCTIONS: _Table = {
    "mean": np.mean,
    "sum": np.sum,
    "sd": np.std,
    "var": np.var,
    "min": np.min,
    "max": np.max,
    "all": np.all,
    "any": np.any,
}
_EXTREMES: _Table = {
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
}
_ELEMENTWISE: _Table = {
    **_ARITHMETIC,
    **_COMPARISONS,
    **_LOGIC,
    **_FUNCTIONS,
    **_EXTREMES,
}
_OF_EVENTS = {*_LOGIC, "all", "any"}


def is_comparison(operator: str) -> bool:
    return operator in _COMPARISONS


def is_linear(quantity: Applied | Reduced) -> bool:
    """In the operands that read sites."""
    if isinstance(quantity, Reduced):
        return quantity.function in (np.mean, np.sum)
    if isinstance(variable := getattr(quantity.function, "__self__", None), Variable):
        return variable.states is None  # then `numeric` changes nothing
    varying = [any(operand.leaves()) for operand in quantity.operands]
    return (
        quantity.function in (np.add, np.subtract, np.negative)
        or (quantity.function is np.multiply and not all(varying))
        or (quantity.function is np.divide and not varying[1])
    )


def apply(operator: str, operands: Sequence[Quantity]) -> Quantity:
    if operator not in _ELEMENTWISE and operator not in _REDUCTIONS:
        known = [*_FUNCTIONS, *_REDUCTIONS]
        raise ModelError(f"There is no function named {operator!r}. {choices(operator, known)}")
    if len(operands) > 1 and operator in _FUNCTIONS.keys() | (_REDUCTIONS.keys() - _EXTREMES.keys()):
        raise ModelError(f"{operator}(...) takes one argument, but has {len(operands)}.")
    if operator in _OF_EVENTS and not all(operand.is_event for operand in operands):
        raise ModelError(f"{operator!r} needs something true or false, such as a=1 or b>0, not a bare value.")
    is_event = operator in _OF_EVENTS or operator in _COMPARISONS
    if operator in _REDUCTIONS and len(operands) == 1:
        return Reduced(_REDUCTIONS[operator], operands[0], is_event)
    shapes = [operand.shape for operand in operands]
    try:
        shape = np.broadcast_shapes(*set(shapes)) if any(shapes) else ()
    except ValueError:
        raise ModelError(
            f"{operator!r} cannot combine the shapes {' and '.join(map(str, shapes))}. Index one."
        ) from None
    return Applied(_ELEMENTWISE[operator], tuple(operands), shape, is_event)
