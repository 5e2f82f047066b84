"""The proof that the rows of some arrays go through the same formula, each alone, and that formula.

A row axis is followed through a whitelist of operations, each of which is then run with that axis cut to one.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from ppl.program.evaluation import evaluate, values_in
from ppl.program.ir import CUSTOM_DERIVATIVES, Block, Op, Value
from ppl.program.primitives import ALONG_AXIS, POINTWISE, REDUCTIONS
from ppl.program.slicing import reads

# The parameter in which a primitive states a size for each axis of its result, or of its first operand.
_RESULT_SIZES = {"broadcast_in_dim": "shape", "reshape": "new_sizes", "slice": "limit_indices"}
_OPERAND_SIZES = {"gather": "slice_sizes", "dynamic_slice": "slice_sizes"}


class NotCopies(Exception):
    """The rows may differ, or interact."""


class OneRow:
    """The block for a single row, where the inputs in `axes` have their rows along those axes."""

    def __init__(self, block: Block, axes: Mapping[Value, int]) -> None:
        self.block, self.axes = block, dict(axes)
        self.operands: dict[Op, list[int | None]] = {}  # the row axis of each, for operations on rows
        for op in block.ops:
            if not self.axes.keys().isdisjoint(reads(op)):
                self.operands[op], results = self._follow(op)
                self.axes.update((value, axis) for value, axis in zip(op.outputs, results, strict=True))

    def __call__(self, *inputs: Any) -> list[Any]:
        known = dict(zip(self.block.inputs, inputs, strict=True))
        for op in self.block.ops:
            if op not in self.operands:
                evaluate(Block((), [op], ()), (), known)
                continue
            operands = list(zip(op.inputs, values_in(known, op.inputs), self.operands[op], strict=True))
            if op.bodies:  # its shapes are fixed, so it runs on copies of the row
                whole = {value: jnp.broadcast_to(array, value.shape) for value, array, _ in operands}
                results = evaluate(Block((), [op], op.outputs), (), whole)
                results = [
                    _first(array, self.axes[value]) for array, value in zip(results, op.outputs, strict=True)
                ]
            else:
                results = op.primitive.bind(
                    *(_first(array, axis) for _, array, axis in operands), **self._params(op)
                )
                results = results if op.primitive.multiple_results else [results]
            known.update(zip(op.outputs, results, strict=True))
        return values_in(known, self.block.outputs)

    def _params(self, op: Op) -> dict[str, Any]:
        name, value = (
            (_RESULT_SIZES[op.name], op.outputs[0])
            if op.name in _RESULT_SIZES
            else (_OPERAND_SIZES.get(op.name), op.inputs[0])
        )
        if name is None or value not in self.axes:
            return op.params
        sizes = tuple(1 if axis == self.axes[value] else size for axis, size in enumerate(op.params[name]))
        return {**op.params, name: sizes}

    def _follow(self, op: Op) -> tuple[list[int | None], list[int]]:
        """The row axes of the operands and results. An operand with no rows must repeat along theirs."""
        given = [self.axes.get(value) for value in op.inputs]
        if op.name in CUSTOM_DERIVATIVES:
            (body,) = op.bodies
            if any(axis is None and value.size > 1 for value, axis in zip(op.inputs, given, strict=True)):
                raise NotCopies
            inner = OneRow(
                body,
                {value: axis for value, axis in zip(body.inputs, given, strict=True) if axis is not None},
            )
            if not all(value in inner.axes for value in body.outputs):
                raise NotCopies
            return given, [inner.axes[value] for value in body.outputs]
        if op.bodies:
            raise NotCopies
        operands, result = _axes(op, given)
        for value, had, needed in zip(op.inputs, given, operands, strict=True):
            if had != needed and not (had is None and needed is not None and _repeats(value, needed)):
                raise NotCopies
        count = next(
            value.shape[axis] for value, axis in zip(op.inputs, given, strict=True) if axis is not None
        )
        if any(value.shape[result] != count for value in op.outputs):
            raise NotCopies
        return operands, [result] * len(op.outputs)


def _axes(op: Op, given: Sequence[int | None]) -> tuple[list[int | None], int]:
    """Where each operand has to have its rows, and where the results then do."""
    name, params, axis = op.name, op.params, next(each for each in given if each is not None)
    before, after = op.inputs[0].shape, op.outputs[0].shape
    alike: list[int | None] = [axis if value.ndim else None for value in op.inputs]
    if name in POINTWISE:
        return alike, axis
    if name == "dot_general":
        return _product_axes(op, *given)
    if name == "gather":
        return _gather_axes(op, *given)
    if name in ("broadcast_in_dim", "transpose"):
        return alike, params["permutation"].index(axis) if name == "transpose" else params[
            "broadcast_dimensions"
        ][axis]
    if name == "stack":
        return alike, axis + (params["axis"] <= axis)
    if name == "reshape" and params["dimensions"] is None:
        for position, size in enumerate(after):
            if size == before[axis] and math.prod(after[:position]) == math.prod(before[:axis]):
                return alike, position
    if name in (*REDUCTIONS, "squeeze", "unstack"):
        gone = params.get("axes", params.get("dimensions", [params.get("axis")]))
        if axis not in gone:
            return alike, axis - sum(other < axis for other in gone)
    is_untouched = (
        name in ("slice", "dynamic_slice", "concatenate")  # along the rows, these would change their number
        or (name in (*ALONG_AXIS, "split") and params["axis"] != axis)
        or (name == "rev" and axis not in params["dimensions"])
        or (name == "pad" and not any(params["padding_config"][axis]))
    )
    if not is_untouched:
        raise NotCopies
    return alike, axis


def _product_axes(op: Op, *given: int | None) -> tuple[list[int | None], int]:
    summed, batches = op.params["dimension_numbers"]
    side = int(given[0] is None)
    axis = given[side]
    assert axis is not None
    if axis in batches[side]:
        position = batches[side].index(axis)
        return [own[position] for own in batches], position
    if axis in summed[side]:
        raise NotCopies
    free = [
        (own, each)
        for own in (0, 1)
        for each in range(op.inputs[own].ndim)
        if each not in (*summed[own], *batches[own])
    ]
    return [axis if own == side else None for own in (0, 1)], len(batches[0]) + free.index((side, axis))


def _gather_axes(op: Op, table: int | None, indices: int | None) -> tuple[list[int | None], int]:
    dims = op.params["dimension_numbers"]
    pairs = dict(zip(dims.operand_batching_dims, dims.start_indices_batching_dims, strict=True))
    if indices is None and table not in pairs:
        if table in (*dims.collapsed_slice_dims, *dims.start_index_map):
            raise NotCopies
        sliced = [
            axis for axis in range(op.inputs[0].ndim) if axis not in (*pairs, *dims.collapsed_slice_dims)
        ]
        return [table, None], dims.offset_dims[sliced.index(table)]  # type: ignore[arg-type]
    indices = pairs[table] if indices is None else indices
    if indices == op.inputs[1].ndim - 1:
        raise NotCopies
    batch_axes = [axis for axis in range(op.outputs[0].ndim) if axis not in dims.offset_dims]
    return [next((own for own, other in pairs.items() if other == indices), None), indices], batch_axes[
        indices
    ]


def _repeats(value: Value, axis: int) -> bool:
    """Whether the array is shown to be the same all along an axis."""
    op = value.op
    if not value.ndim or value.shape[axis] == 1:
        return True
    if value.constant is not None:
        return bool((value.constant == value.constant.take([0], axis)).all())
    if op is not None and op.name == "broadcast_in_dim":
        placed = op.params["broadcast_dimensions"]
        return axis not in placed or _repeats(op.inputs[0], placed.index(axis))
    return op is not None and op.name in POINTWISE and all(_repeats(each, axis) for each in op.inputs)


def _first(array: Any, axis: int | None) -> Any:
    return array if axis is None else lax.slice_in_dim(array, 0, 1, axis=axis)
