"""The tables of a site's terms, over the variables that each term reads."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.inference.rewrites.summing.variables import Cases, Variables
from ppl.program import Node
from ppl.program.evaluation import stage
from ppl.program.ir import Value


class Summand(NamedTuple):
    """The total of `array`, times `sign` and the scalars `scales`."""

    array: Value
    scales: tuple[Value, ...] = ()
    sign: int = 1

    def scaled(self) -> Value:
        """The array with its factors multiplied in."""
        return _grafted(
            lambda array, *scales: math.prod(scales, start=self.sign * array.astype(float)),
            self.array,
            *self.scales,
        )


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
    return [Terms(variables, node, part, drops_gaps) for part in summands(node, drops_gaps)]


def summands(node: Node, drops_gaps: bool) -> list[Summand]:
    """The site's terms, with those that are totals taken apart, since each addend reads less than they do."""
    assert node.log_prob is not None
    whole = Summand(node.log_prob)
    stays_whole = drops_gaps or node.site.time_shape  # in a scan, each term keeps to its step
    return (None if stays_whole else _addends(whole)) or [whole]


def _addends(summand: Summand, depth: int = 0) -> list[Summand] | None:
    """Summands with the same total, or None if there is no sum over an axis to be undone."""
    array, scales, sign = summand
    op = array.op
    if op is None or depth > 64:
        return None
    inputs = [Summand(value, scales, sign) for value in op.inputs]
    if op.name == "reduce_sum":
        return _addends(inputs[0], depth + 1) or inputs
    if op.name == "dot_general" and all(value.ndim == 1 for value in op.inputs) and not array.shape:
        return [Summand(_products(*op.inputs), scales, sign)]
    if op.name == "div" and not op.inputs[1].shape and array.dtype.kind == "f":
        found = _addends(inputs[0], depth + 1)
        inverse = (_grafted(jnp.reciprocal, op.inputs[1], beside=array),) if found else ()
        return found and [part._replace(scales=part.scales + inverse) for part in found]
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


def _products(left: Value, right: Value) -> Value:
    """The addends of `left @ right`. Those of `u @ matrix @ v` are one for each entry that is not zero."""
    for inner, outer in ((left, right), (right, left)):
        if inner.op is not None and inner.op.name == "dot_general":
            summed, _ = inner.op.params["dimension_numbers"]
            for side, (matrix, vector) in enumerate((inner.op.inputs, inner.op.inputs[::-1])):
                if matrix.constant is not None and (matrix.ndim, vector.ndim) == (2, 1):
                    weights = matrix.constant.T if summed[side][0] else matrix.constant
                    return _grafted(partial(_bilinear, weights), vector, outer, beside=inner)
    return _grafted(jnp.multiply, left, right)


def _bilinear(weights: np.ndarray, left: Any, right: Any) -> Any:
    rows, columns = np.nonzero(weights)
    return left[rows] * weights[rows, columns] * right[columns]


def _grafted(function: Callable[..., Any], *inputs: Value, beside: Value | None = None) -> Value:
    """A new value of the trace that holds the inputs, or the value `beside`."""
    block = stage(function, *(jax.ShapeDtypeStruct(value.shape, value.dtype) for value in inputs)).block
    scope = next((value.op.scope for value in (beside, *inputs) if value and value.op), None)
    actual = dict(zip(block.inputs, inputs, strict=True))
    for op in block.ops:
        op.inputs, op.scope = [actual.get(value, value) for value in op.inputs], scope
    return actual.get(block.outputs[0], block.outputs[0])
