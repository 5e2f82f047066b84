"""Finding the indices in a block. JAX clamps one that is out of range and wraps -1, so each is checked."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jax.lax import GatherScatterMode

from ppl.program.ir import Block, Op, Value

_RESHAPES = ("broadcast_in_dim", "convert_element_type", "reshape", "squeeze")


class Index(NamedTuple):
    value: Value  # as the user gave it, before negative entries are wrapped
    size: int
    lowest: int
    highest: int

    def outside(self, entries: Any) -> Any:
        return (entries < self.lowest) | (entries > self.highest)


def find_indices(block: Block) -> list[Index]:
    return [index for op in block.all_ops() for index in _indices_of(op)]


def _indices_of(op: Op) -> Iterator[Index]:
    if op.params.get("mode") == GatherScatterMode.CLIP:
        return
    if op.name == "dynamic_slice":
        starts = zip(op.inputs[1:], op.inputs[0].shape, op.params["slice_sizes"], strict=False)
        uses = (use for use in starts if _unwrapped(use[0]) is not use[0] or use[0].constant is not None)
    elif op.name == "gather":
        axes = op.params["dimension_numbers"].start_index_map
        uses = _per_axis(op, [(op.inputs[0].shape[axis], op.params["slice_sizes"][axis]) for axis in axes])
    elif op.name.startswith("scatter") and not op.in_library:  # libraries drop updates on purpose
        axes = op.params["dimension_numbers"].scatter_dims_to_operand_dims
        uses = _per_axis(op, [(op.inputs[0].shape[axis], 1) for axis in axes])
    else:
        return
    for start, size, width in uses:
        value = _unwrapped(start)
        yield Index(value, size, -size if _is_written_in_code(value) else 0, size - width)


def _per_axis(op: Op, extents: list[tuple[int, int]]) -> Any:
    starts = _reshaped_from(op.inputs[1])
    columns = (
        starts.op.inputs if len(extents) > 1 and starts.op and starts.op.name == "concatenate" else [starts]
    )
    if len(columns) != len(extents):
        return []
    return [(column, *extent) for column, extent in zip(columns, extents, strict=True)]


def _reshaped_from(value: Value) -> Value:
    while value.op is not None and value.op.name in _RESHAPES and value.op.inputs[0].dtype.kind in "iu":
        value = value.op.inputs[0]
    return value


def _unwrapped(start: Value) -> Value:
    """`i`, from JAX's `where(i < 0, i + size, i)`."""
    start = _reshaped_from(start)
    if start.op is not None and start.op.name == "select_n" and len(start.op.inputs) == 3:
        _, plain, wrapped = map(_reshaped_from, start.op.inputs)
        if wrapped.op and wrapped.op.name == "add" and _is_same(_reshaped_from(wrapped.op.inputs[0]), plain):
            return plain
    return start


def _is_same(one: Value, other: Value) -> bool:
    """Each use of a scalar is a constant of its own."""
    return one is other or (one.constant is not None and np.array_equal(one.constant, other.constant))


def _is_written_in_code(value: Value) -> bool:
    """Whether the index is made of scalars and ranges, as in `x[-1]`, and so means to count from the end."""
    if value.op is None:
        return value.constant is not None and value.shape == ()
    return value.op.name != "name" and not value.op.bodies and all(map(_is_written_in_code, value.op.inputs))


def expose(block: Block, values: Sequence[Value]) -> tuple[Block, dict[Value, Value]]:
    """The block, with nested `values` carried out of their scans and branches, and what each became."""
    visible = {*block.inputs, *(value for op in block.ops for value in op.outputs)}
    outside = {value: value for value in values if value in visible}
    ops = []
    for op in block.ops:
        if op.name in ("scan", "cond"):
            op = _exposing(op, values, outside)
        ops.append(op)
    return Block(block.inputs, ops, block.outputs), outside


def _exposing(op: Op, values: Sequence[Value], outside: dict[Value, Value]) -> Op:
    bodies, found = zip(*(expose(body, values) for body in op.bodies), strict=True)
    inner = {value: inside for each in found for value, inside in each.items()}
    steps = (op.params["length"],) if op.name == "scan" else ()
    outputs = {value: Value(steps + inside.shape, inside.dtype) for value, inside in inner.items()}
    outside.update(outputs)

    def extended(body: Block, own: dict[Value, Value]) -> Block:
        extra = [own.get(value) or _zeros_like(inside) for value, inside in inner.items()]
        return Block(body.inputs, body.ops, [*body.outputs, *extra])

    return replace(op, bodies=list(map(extended, bodies, found)), outputs=[*op.outputs, *outputs.values()])


def _zeros_like(value: Value) -> Value:
    return Value(value.shape, value.dtype, np.zeros(value.shape, value.dtype))
