"""Which values of a scan make up a Markov chain's state, and the proof that its series are independent."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.inference.rewrites.gaussian.kinds import Unsuited, is_flat
from ppl.inference.rewrites.gaussian.rows import Entangled, Plate, agreed, numbered, rows_of, rows_read
from ppl.inference.rewrites.gaussian.sites import Linearity, formula
from ppl.program import Node
from ppl.program.elements import NONE
from ppl.program.ir import Block, Value
from ppl.program.loops import Loop
from ppl.program.slicing import slice_between, used_by


class Packing:
    """Arrays as one matrix, with a row for each series."""

    def __init__(self, values: Sequence[Value], axes: Sequence[int | None], series: int) -> None:
        if series > 1 and None in axes:
            raise Entangled
        self.values, self.axes, self.series = values, axes, series
        self.ends = np.cumsum([0, *(value.size // series for value in values)]).tolist()
        self.size: int = self.ends[-1]

    def pack(self, arrays: Iterable[Any]) -> Array:
        parts = [
            jnp.reshape(jnp.moveaxis(array, axis, 0) if axis else array, (self.series, -1))
            for array, axis in zip(arrays, self.axes, strict=True)
        ]
        return jnp.concatenate(parts, axis=1, dtype=float) if parts else jnp.zeros((self.series, 0))

    def unpack(self, matrix: Any) -> dict[Value, Any]:
        """Leading axes are kept."""
        arrays, leading = {}, matrix.shape[:-2]
        for value, axis, start, stop in zip(self.values, self.axes, self.ends, self.ends[1:], strict=False):
            part, shape = matrix[..., start:stop], list(value.shape)
            if axis:
                part = part.reshape(*leading, shape.pop(axis), *shape)
                part = jnp.moveaxis(part, len(leading), len(leading) + axis)
            arrays[value] = part.reshape(leading + value.shape)
        return arrays

    def numbers(self) -> dict[Value, np.ndarray]:
        return {
            value: numbered(value.shape, axis) for value, axis in zip(self.values, self.axes, strict=True)
        }


class Layout:
    """The state is what a step hands on (so it begins with the next step's `entry`), and all else it shows.

    `latent` are integrated out. `shown` are the other sites that are read off the state, in the scan or
    after it. Unless the layout is `lean`, the state holds every latent site, so that all can be recovered.
    It also holds the deterministic sites `held`.
    """

    def __init__(
        self,
        linearity: Linearity,
        loop: Loop,
        latent: Sequence[Node],
        shown: Sequence[Node],
        plate: Plate,
        *,
        lean: bool = False,
        held: Sequence[Node] = (),
    ) -> None:
        self.program, self.loop, self.plate, self.shown = linearity.program, loop, plate, shown
        self.inner = [node for node in latent if self.is_inner(node)]
        self.statics = [node for node in latent if not self.is_inner(node)]
        self.outer = [node for node in shown if not self.is_inner(node)]
        self._check_kinds(latent)
        read = set(self.after_scan(self.outer).inputs)
        self.outputs = [value for value in loop.op.outputs if value in read]
        shows = [value for node in shown if self.is_inner(node) for value in self.showing(node)]
        shows += [loop.at_step[value] for value in self.outputs]
        self.inputs = loop.needs([*(value for node in self.inner for value in self.formula(node)), *shows])

        degree = linearity.degree
        outside = [value for value in self.inputs if loop.is_outer(value)]
        self.from_statics = [value for value in outside if degree(value)]
        carries = [value for value in self.inputs if value in loop.successors]
        self.carries = [value for value in carries if degree(value)]
        self.counters = [value for value in carries if not degree(value)]  # the carries that are known
        if any(degree(loop.columns[value]) for value in self.inputs if value in loop.columns):
            raise Unsuited("the scan runs over values that depend on a latent site")
        if not set(self.after_scan(self.statics).inputs).isdisjoint(loop.op.outputs):
            raise Unsuited("a latent site comes after the scan")
        if any(value.dtype.kind != "f" for value in self.carries):
            raise Unsuited("the scan carries a whole number that depends on a continuous site")
        read.update(self._sliced(self.from_statics).inputs)
        self.kept = [node for node in self.statics if not lean or node.value in read]
        constant = [node.value for node in self.kept]
        handed_on = [*(loop.successors[value] for value in self.carries), *constant]
        state = handed_on + [loop.sites[node.name] for node in (*self.inner, *held) if not lean]
        own = {loop.sites[node.name] for node in self.inner}
        state += [value for value in loop.cut(state, shows).inputs if value in own or value in self.carries]
        state = handed_on + [value for value in dict.fromkeys(state) if value not in handed_on]

        self._nodes = {self.value_of(node): node for node in (*latent, *shown)}
        self.state = self._packing(state)
        self.entry = Packing(self.carries + constant, self.state.axes[: len(handed_on)], plate.size)
        self.noise = self.packing(self.inner)
        self.static_noise = self.packing([node for node in self.statics if not is_flat(node)])
        self.flat = self.packing([node for node in self.statics if is_flat(node)])
        self._series = self._prove_independent() if plate.size > 1 else {}

    def is_inner(self, node: Node) -> bool:
        return node.name in self.loop.sites

    def value_of(self, node: Node) -> Value:
        """The site at one step."""
        return self.loop.sites.get(node.name, node.value)

    def formula(self, node: Node) -> list[Value]:
        """The `formula` of a site in the scan, at one step."""
        if not node.is_random:
            return [self.value_of(node)]
        pairs = zip(node.parameters, node.site.varying[0], strict=True)
        return [value if axis is None else self.loop.at_step[value] for value, axis in pairs]

    def showing(self, node: Node) -> list[Value]:
        """What a site in the scan is read off: itself, if it is latent."""
        return [self.value_of(node)] if node in self.inner else self.formula(node)

    def packing(self, nodes: Sequence[Node]) -> Packing:
        return self._packing([self.value_of(node) for node in nodes])

    def places(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """For each element of a site after the scan, the step (-1 for none) and the series that it reads."""
        block, length = self.after_scan([node]), self.loop.length
        steps = {
            value: np.full(value.shape, length - 1) if is_last else numbered(value.shape, 0)
            for value, is_last in self.random_outputs().items()
        }
        none = np.full(node.shape, NONE)
        series = rows_of(node, rows_read(block, self._series), none) if self._series else none
        return rows_of(node, rows_read(block, steps), none), np.maximum(series, 0)

    def random_outputs(self) -> dict[Value, bool]:
        """The outputs of the scan that depend on the state, and whether each is a carry."""
        state, last = {*self.state.values, *self.from_statics}, self.loop.op.outputs[: self.loop.op.carries]
        return {
            value: value in last
            for value in self.outputs
            if not state.isdisjoint(self.loop.cut(state, [self.loop.at_step[value]]).inputs)
        }

    def _packing(self, values: Sequence[Value]) -> Packing:
        size = self.plate.size
        axes = [
            self.plate.axis(value.shape, self._nodes.get(value)) if size > 1 else None for value in values
        ]
        return Packing(values, axes, size)

    def _sliced(self, outputs: Sequence[Value], cuts: Sequence[Value] = ()) -> Block:
        sites = [node.value for node in self.program.nodes.values() if node.is_random]
        block = slice_between([*sites, *cuts], outputs)
        used = used_by(block)
        return Block([value for value in block.inputs if value in used], block.ops, outputs)

    def after_scan(self, nodes: Sequence[Node]) -> Block:
        """The formulas of sites outside the scan, from its outputs and the random sites."""
        return self._sliced([value for node in nodes for value in formula(node)], self.loop.op.outputs)

    def _check_kinds(self, latent: Sequence[Node]) -> None:
        for node in (*latent, *self.shown):
            if len(node.site.time_shape) != self.is_inner(node) or not node.value.size:
                raise Unsuited(f"{node.site.place} is empty, or in another scan")
        for node in latent:
            if is_flat(node) if self.is_inner(node) else node.missing is not None:
                raise Unsuited(f"{node.site.place} is improper inside the scan, or has gaps outside it")

    def _prove_independent(self) -> dict[Value, np.ndarray]:
        """Raise unless each series reads itself alone. Gives the series of what later sites read."""
        loop, numbers = self.loop, self.packing(self.statics).numbers()
        starts = [loop.initial[value] for value in self.carries]
        formulas = [value for node in self.statics for value in formula(node)]
        found = rows_read(self._sliced([*starts, *self.from_statics, *formulas]), numbers)
        for node in self.statics:
            rows_of(node, found, numbers[node.value])
        numbers |= {value: found[value] for value in self.from_statics}
        numbers |= self.entry.numbers() | self.noise.numbers()
        for carry, start in zip(self.carries, starts, strict=True):
            agreed(numbers[carry], found[start])

        inner = [*self.inner, *filter(self.is_inner, self.shown)]
        outputs = [loop.at_step[value] for value in self.outputs]
        formulas = [value for node in inner for value in self.formula(node)]
        found = rows_read(loop.cut((), [*self.state.values, *outputs, *formulas]), numbers)
        for value, own in self.state.numbers().items():
            agreed(own, found[value])
        for node in inner:
            parts = dict(zip(formula(node), map(found.get, self.formula(node)), strict=True))
            rows_of(node, parts, self.packing([node]).numbers()[self.value_of(node)])  # type: ignore[arg-type]
        return numbers | {
            whole: np.broadcast_to(found[value], whole.shape)
            for whole, value in zip(self.outputs, outputs, strict=True)
        }
