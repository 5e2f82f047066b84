"""Which elements of which discrete sites each element of an array depends on.

This is what splits a plate or a scan into small factors. The rules are a whitelist: after any other
primitive, every element depends on everything that went in.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ppl.core.factors import NONE
from ppl.program.compilation import run_once
from ppl.program.flow import marked_site
from ppl.program.ir import CUSTOM_DERIVATIVES, Block, Op, Value, solved_map
from ppl.program.primitives import ALONG_AXIS, FACTORISATIONS, MOVES, POINTWISE, REDUCTIONS, SCATTERS
from ppl.program.slicing import reads, slice_between

_MOST_SLOTS = 32  # elements that one element may depend on before it counts as depending on whole sites
_MOST_LAGS = 8


class Reads(NamedTuple):
    """Every element depends on all of the sites in `whole`, and on the elements numbered in its `slots`.

    `slots` has the axes of the enclosing scans, then the array's, then one of numbers in falling order padded
    with `NONE`. Any axis but the last may have size one, to be broadcast.
    """

    whole: frozenset[str] = frozenset()
    slots: np.ndarray | None = None


def element_reads(block: Block, names: Sequence[str], numbers: Mapping[str, np.ndarray]) -> list[Reads]:
    """What the outputs read of the elements in `numbers`, when the inputs are the sites `names`."""
    analysis = _Analysis(block, numbers)
    return analysis.run(block, [analysis.site(name) for name in names], ())


def joined(parts: Sequence[Reads], shape: tuple[int, ...]) -> Reads:
    """What is read by any of several arrays, each a scalar or of the given shape."""
    slots = [np.broadcast_to(each, (*shape, each.shape[-1])) for _, each in parts if each is not None]
    whole = frozenset().union(*(part.whole for part in parts))
    return Reads(whole, np.concatenate(slots, -1) if slots else None)


class _Analysis:
    def __init__(self, block: Block, numbers: Mapping[str, np.ndarray]) -> None:
        self.numbers = numbers
        self.found: dict[Value, Reads] = {}
        self.variable = _dependent_values(block)

    def site(self, name: str) -> Reads:
        if name not in self.numbers:
            return Reads()
        numbers = self.numbers[name]
        return Reads(slots=numbers[..., None]) if numbers.ndim else Reads(frozenset({name}))

    def run(self, block: Block, inputs: Sequence[Reads], steps: tuple[int, ...]) -> list[Reads]:
        self.found.update(zip(block.inputs, inputs, strict=True))
        for op in block.ops:
            self.found.update(zip(op.outputs, self._apply(op, steps), strict=True))
        return [self._get(value, steps) for value in block.outputs]

    def _get(self, value: Value, steps: tuple[int, ...]) -> Reads:
        whole, slots = self.found.get(value, Reads())
        if slots is not None:
            depth = slots.ndim - value.ndim - 1
            slots = np.expand_dims(slots, tuple(range(depth, len(steps))))
        return Reads(whole, slots)

    def _apply(self, op: Op, steps: tuple[int, ...]) -> Sequence[Reads]:
        depth, name = len(steps), op.name
        inputs = [self._get(value, steps) for value in op.inputs]
        if (site := marked_site(op)) is not None:
            return [self.site(site) if steps and site in self.numbers else inputs[0]]
        if name == "scan":
            return self._scan(op, inputs, steps)
        if name in CUSTOM_DERIVATIVES:
            return self.run(op.bodies[0], inputs, steps)
        if name == "cond":
            branches = zip(*(self.run(branch, (), steps) for branch in op.bodies), strict=True)
            return [
                self._join([*inputs, *each], depth, out)
                for each, out in zip(branches, op.outputs, strict=True)
            ]
        if not op.bodies and all(each.slots is None for each in inputs):
            return [Reads(frozenset().union(*(each.whole for each in inputs)))] * len(op.outputs)
        out = op.outputs[0]
        if name in POINTWISE or (name == "bitcast_convert_type" and op.inputs[0].shape == out.shape):
            return [self._join(inputs, depth, out)]
        if name == "broadcast_in_dim":
            return [_placed(inputs[0], depth, op.params["broadcast_dimensions"], out)]
        if name in REDUCTIONS:
            return [self._reduced(inputs[0], depth, op.params["axes"])]
        if name in ALONG_AXIS:
            return [self._mixed(inputs[0], depth, [op.params["axis"]], out)]
        if name == "dot_general":
            return [self._product(op, inputs, depth)]
        moved = MOVES.get(name, 0) or len(op.inputs)
        if name in MOVES and self.variable.isdisjoint(op.inputs[moved:]):
            return self._moved(op, inputs[:moved], steps)
        if name == "gather":
            return [self._gathered(op, inputs[0], inputs[1], depth)]
        if name in ("dynamic_slice", "dynamic_update_slice"):
            return [self._windowed(op, inputs, depth)]
        if name in SCATTERS:
            return [self._scattered(op, inputs, depth)]
        if name == "sort":
            parts = [self._mixed(part, depth, [op.params["dimension"]], out) for part in inputs]
            return [self._join(parts, depth, out)] * len(op.outputs)
        if name in FACTORISATIONS:
            stack = op.inputs[0].ndim - 2
            found = self._reduced(inputs[0], depth, [stack, stack + 1])
            return [_placed(found, depth, range(stack), out) for out in op.outputs]
        if name == "triangular_solve":
            rows, columns = out.ndim - 2, out.ndim - 1
            mixed = [rows, columns], [rows if op.params["left_side"] else columns]
            parts = [self._mixed(part, depth, axes, out) for part, axes in zip(inputs, mixed, strict=True)]
            return [self._join(parts, depth, out)]
        if name == "custom_linear_solve" and (solved := self._solved(op, inputs, steps)):
            return [solved]
        flat = [self._reduced(self._get(value, steps), depth, range(value.ndim)) for value in reads(op)]
        return [self._join(flat, depth, out) for out in op.outputs]

    def _join(self, parts: Sequence[Reads], depth: int, out: Value) -> Reads:
        """Element by element. Each part is a scalar, or has the rank of `out`."""
        whole = frozenset().union(*(part.whole for part in parts))
        rank = depth + out.ndim + 1
        distinct = {id(part.slots): part.slots for part in parts if part.slots is not None}.values()
        arrays = [np.expand_dims(slots, tuple(range(slots.ndim - 1, rank - 1))) for slots in distinct]
        if len(arrays) < 2 or all(np.array_equal(arrays[0], other) for other in arrays[1:]):
            return Reads(whole, arrays[0] if arrays else None)
        shape = np.broadcast_shapes(*(slots.shape[:-1] for slots in arrays))
        full = [np.broadcast_to(slots, (*shape, slots.shape[-1])) for slots in arrays]
        return self._compact(whole, np.concatenate(full, axis=-1))

    def _compact(self, whole: frozenset[str], slots: np.ndarray) -> Reads:
        slots = -np.sort(-slots)
        slots[..., 1:][slots[..., 1:] == slots[..., :-1]] = NONE
        width = int((slots != NONE).sum(-1).max(initial=0))
        if width > _MOST_SLOTS:
            return self._as_whole(Reads(whole, slots))
        return Reads(whole, -np.sort(-slots)[..., :width] if width else None)

    def _as_whole(self, found: Reads) -> Reads:
        if found.slots is None:
            return found
        used = np.unique(found.slots[found.slots != NONE])
        return Reads(found.whole | {name for name, own in self.numbers.items() if np.isin(own, used).any()})

    def _reduced(self, found: Reads, depth: int, axes: Any) -> Reads:
        if found.slots is None or not len(axes):
            return found
        count = len(axes)
        slots = np.moveaxis(found.slots, [depth + axis for axis in axes], range(-count, 0))
        return self._compact(
            found.whole, slots.reshape(*slots.shape[: -count - 1], np.prod(slots.shape[-count - 1 :]))
        )

    def _mixed(self, found: Reads, depth: int, axes: Sequence[int], out: Value) -> Reads:
        """Each element reads all that lie with it along `axes`."""
        others = [axis for axis in range(out.ndim) if axis not in axes]
        return _placed(self._reduced(found, depth, axes), depth, others, out)

    def _windowed(self, op: Op, inputs: Sequence[Reads], depth: int) -> Reads:
        """A window at unknown positions may lie anywhere along the axes that it does not fill."""
        array, out, moved = op.inputs[0], op.outputs[0], MOVES[op.name]
        window = out if moved == 1 else op.inputs[1]
        axes = [axis for axis in range(out.ndim) if window.shape[axis] != array.shape[axis]]
        parts = [self._mixed(part, depth, axes, out) for part in inputs[:moved]]
        return self._join([*parts, *inputs[moved:]], depth, out)

    def _solved(self, op: Op, inputs: Sequence[Reads], steps: tuple[int, ...]) -> Reads | None:
        """An unknown of a linear system reads its equation, and whatever that equation's unknowns read."""
        if len(op.outputs) > 1:
            return None
        linear, found = solved_map(op), inputs[-1]
        self.variable |= _dependent_values(linear)
        for _ in range(_MOST_LAGS):
            (image,) = self.run(linear, [*inputs[: len(linear.inputs) - 1], found], steps)
            before, found = found, self._join([found, image], len(steps), op.outputs[0])
            if _same(before, found):
                return found
        return None

    def _product(self, op: Op, inputs: Sequence[Reads], depth: int) -> Reads:
        contracted, batches = op.params["dimension_numbers"]
        parts, next_axis = [], len(batches[0])
        for found, value, summed, batch in zip(inputs, op.inputs, contracted, batches, strict=True):
            targets = []
            for axis in (axis for axis in range(value.ndim) if axis not in summed):
                targets.append(batch.index(axis) if axis in batch else next_axis)
                next_axis += axis not in batch
            parts.append(_placed(self._reduced(found, depth, summed), depth, targets, op.outputs[0]))
        return self._join(parts, depth, op.outputs[0])

    def _gathered(self, op: Op, table: Reads, indices: Reads, depth: int) -> Reads:
        """A gather at unknown positions reads its index, and all of the table along the indexed axes."""
        dims, (operand, starts), out = op.params["dimension_numbers"], op.inputs, op.outputs[0]
        batch_axes = [axis for axis in range(out.ndim) if axis not in dims.offset_dims]
        pairs = zip(dims.operand_batching_dims, dims.start_indices_batching_dims, strict=True)
        targets = {axis: batch_axes[start_axis] for axis, start_axis in pairs}
        sliced = [axis for axis in range(operand.ndim) if axis not in (*targets, *dims.collapsed_slice_dims)]
        for axis, target in zip(sliced, dims.offset_dims, strict=True):
            if op.params["slice_sizes"][axis] == operand.shape[axis]:
                targets[axis] = target
        table = self._carried(table, depth, operand, targets, out)
        indices = _placed(self._reduced(indices, depth, [starts.ndim - 1]), depth, batch_axes, out)
        return self._join([table, indices], depth, out)

    def _scattered(self, op: Op, inputs: Sequence[Reads], depth: int) -> Reads:
        """An update may land anywhere, except along axes that it is batched over or that it fills."""
        dims, (array, starts, updates), out = op.params["dimension_numbers"], op.inputs, op.outputs[0]
        batched = dict(zip(dims.scatter_indices_batching_dims, dims.operand_batching_dims, strict=True))
        scattered = [axis for axis in range(updates.ndim) if axis not in dims.update_window_dims]
        aligned = {scattered[axis]: target for axis, target in batched.items()}
        unwindowed = (*dims.inserted_window_dims, *dims.operand_batching_dims)
        windowed = [axis for axis in range(array.ndim) if axis not in unwindowed]
        for axis, target in zip(dims.update_window_dims, windowed, strict=True):
            if updates.shape[axis] == array.shape[target]:
                aligned[axis] = target
        parts = [
            self._carried(inputs[1], depth, starts, batched, out),
            self._carried(inputs[2], depth, updates, aligned, out),
        ]
        return self._join([inputs[0], *parts], depth, out)

    def _carried(
        self, found: Reads, depth: int, value: Value, targets: Mapping[int, int], out: Value
    ) -> Reads:
        """Some axes of `value` put at their `targets` in `out`, and all of it read along the others."""
        found = self._reduced(found, depth, [axis for axis in range(value.ndim) if axis not in targets])
        return _placed(found, depth, [targets[axis] for axis in sorted(targets)], out)

    def _moved(self, op: Op, inputs: Sequence[Reads], steps: tuple[int, ...]) -> list[Reads]:
        """An operation that only rearranges is run on the elements' numbers."""
        whole = frozenset().union(*(part.whole for part in inputs))
        width = max(part.slots.shape[-1] for part in inputs if part.slots is not None)
        if op.name in ("slice", "squeeze") or (op.name == "reshape" and op.params["dimensions"] is None):
            assert inputs[0].slots is not None  # NumPy serves for these, and compiles nothing
            numbers = np.broadcast_to(inputs[0].slots, (*steps, *op.inputs[0].shape, width))
            if op.name == "slice":
                ends = op.params["start_indices"], op.params["limit_indices"]
                kept = map(slice, *ends, op.params["strides"] or itertools.repeat(1))
                numbers = numbers[(slice(None),) * len(steps) + tuple(kept)]
            return [Reads(whole, numbers.reshape(*steps, *op.outputs[0].shape, width))]
        positions = run_once(slice_between([], op.inputs[len(inputs) :]))
        layers = []
        for part, value in zip(inputs, op.inputs, strict=False):
            numbers = np.full((*steps, *value.shape, width), NONE)
            if part.slots is not None:
                numbers[..., : part.slots.shape[-1]] = part.slots
            layers.append(np.moveaxis(numbers, -1, 0).reshape(width * int(np.prod(steps)), *value.shape))
        params = {**op.params, "fill_value": NONE} if op.name == "gather" else op.params
        results = jax.vmap(lambda *arrays: op.primitive.bind(*arrays, *positions, **params))(*layers)
        return [
            Reads(whole, np.moveaxis(np.reshape(np.asarray(result), (width, *steps, *out.shape)), 0, -1))
            for result, out in zip(jax.tree.leaves(results), op.outputs, strict=True)
        ]

    def _scan(self, op: Op, inputs: list[Reads], steps: tuple[int, ...]) -> list[Reads]:
        (body,), depth, count = op.bodies, len(steps), op.carries
        steps, backwards = (*steps, op.params["length"]), op.params["reverse"]
        initial = inputs[:count]
        carried = [
            self._shifted(first, Reads(), value, steps, backwards)
            for first, value in zip(initial, body.inputs, strict=False)
        ]
        for lag in itertools.count():
            outputs = self.run(body, [*carried, *inputs[count:]], steps)
            parts = zip(initial, outputs, body.inputs, strict=False)
            grown = [self._shifted(*each, steps, backwards) for each in parts]
            same = [_same(before, after) for before, after in zip(carried, grown, strict=True)]
            if all(same):
                break
            if lag >= _MOST_LAGS:  # the memory is long, so the whole past counts
                grown = [
                    after if settled else self._as_whole(after)
                    for after, settled in zip(grown, same, strict=True)
                ]
                initial = [
                    first if settled else after
                    for first, after, settled in zip(initial, grown, same, strict=True)
                ]
                if lag > 2 * _MOST_LAGS:
                    everything = Reads(frozenset(self.numbers))
                    return [everything] * len(op.outputs)
            carried = grown
        last = [
            Reads(whole, None if slots is None else slots.take(0 if backwards else -1, depth))
            for whole, slots in outputs[:count]
        ]
        return [*last, *outputs[count:]] if steps[-1] else inputs[:count] + outputs[count:]

    def _shifted(
        self, first: Reads, after: Reads, value: Value, steps: tuple[int, ...], backwards: bool
    ) -> Reads:
        """What a carry reads at each step: `first` at the first, then what the step before left."""
        arrays = [part.slots for part in (first, after) if part.slots is not None]
        if not arrays:
            return Reads(first.whole | after.whole)
        own = (array.shape[-1 - value.ndim : -1] for array in arrays)
        shape = (*steps, *np.broadcast_shapes(*own))
        slots = np.full((*shape, max(array.shape[-1] for array in arrays)), NONE)
        by_step = np.moveaxis(slots, len(steps) - 1, 0)[:: -1 if backwards else 1]
        if first.slots is not None:
            by_step[:1, ..., : first.slots.shape[-1]] = first.slots
        if after.slots is not None:
            left = np.moveaxis(
                np.broadcast_to(after.slots, (*shape, after.slots.shape[-1])), len(steps) - 1, 0
            )
            by_step[1:, ..., : left.shape[-1]] = left[:: -1 if backwards else 1][:-1]
        return self._compact(first.whole | after.whole, slots)


def _same(one: Reads, other: Reads) -> bool:
    if one.slots is None or other.slots is None:
        return one.slots is other.slots and one.whole == other.whole
    return one.whole == other.whole and np.array_equal(one.slots, other.slots)


def _placed(found: Reads, depth: int, targets: Sequence[int], out: Value) -> Reads:
    """The array's axes put at `targets` among those of `out`."""
    if found.slots is None:
        return found
    rank = len(targets)
    slots = np.expand_dims(found.slots, tuple(range(depth + rank, depth + out.ndim)))
    return Reads(
        found.whole, np.moveaxis(slots, range(depth, depth + rank), [depth + axis for axis in targets])
    )


def _dependent_values(block: Block) -> set[Value]:
    """The values that constants alone do not decide, or that only exist inside a loop or branch."""
    variable = set(block.inputs)
    for op in block.ops:
        if not variable.isdisjoint(reads(op)):
            variable.update(op.outputs)
        for body in op.bodies:
            variable.update(body.inputs, (value for inner in body.all_ops() for value in inner.outputs))
            variable.update(
                value for inner in body.all_ops() for nested in inner.bodies for value in nested.inputs
            )
    return variable
