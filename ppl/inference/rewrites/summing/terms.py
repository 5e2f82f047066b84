"""The tables of a site's terms, over the variables that each term reads."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp

from ppl.inference.rewrites.summing.variables import Cases, Variables
from ppl.program import Node
from ppl.program.ir import Value


class Summand(NamedTuple):
    """The total of `array`, times `sign` and the scalars `scales`."""

    array: Value
    scales: tuple[Value, ...] = ()
    sign: int = 1


class Terms:
    """One array of terms of a site."""

    def __init__(self, variables: Variables, node: Node, summand: Summand, drops_gaps: bool) -> None:
        self.node, self.sign, self.drops_gaps = node, summand.sign, drops_gaps
        self.cases = Cases(variables, node, [summand.array, *summand.scales])

    def table(self, values: Mapping[str, Any]) -> Any:
        table = self.cases.table(values, lambda array, *scales: math.prod(scales, start=array)).astype(float)
        table = table if self.sign > 0 else -table
        return jnp.where(self.node.gaps.ravel(), 0.0, table) if self.drops_gaps else table


def terms_of(variables: Variables, node: Node, drops_gaps: bool) -> list[Terms]:
    """The site's terms, with those that are totals taken apart, since each addend reads less than they do."""
    assert node.log_prob is not None
    whole = Summand(node.log_prob)
    stays_whole = drops_gaps or node.site.time_shape  # in a scan, each term keeps to its step
    parts = None if stays_whole else _addends(whole)
    return [Terms(variables, node, part, drops_gaps) for part in parts or [whole]]


def _addends(summand: Summand, depth: int = 0) -> list[Summand] | None:
    """Summands with the same total, or None if there is no sum over an axis to be undone."""
    array, scales, sign = summand
    op = array.op
    if op is None or depth > 64:
        return None
    inputs = [Summand(value, scales, sign) for value in op.inputs]
    if op.name == "reduce_sum":
        return _addends(inputs[0], depth + 1) or inputs
    if op.name in ("neg", "sub"):
        inputs[-1] = inputs[-1]._replace(sign=-sign)
    elif op.name == "mul":
        for term, scale in (op.inputs, op.inputs[::-1]):
            if not scale.shape and (found := _addends(Summand(term, (*scales, scale), sign), depth + 1)):
                return found
        return None
    elif op.name != "add" and not (op.name == "convert_element_type" and array.dtype.kind == "f"):
        return None
    if any(value.shape != array.shape for value in op.inputs):
        return None
    parts = [_addends(each, depth + 1) for each in inputs]
    if not any(parts):
        return None
    return [part for found, each in zip(parts, inputs, strict=True) for part in found or [each]]
