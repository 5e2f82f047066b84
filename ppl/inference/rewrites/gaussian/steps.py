"""A scan's step as functions of the state and of standard normal noise. All of it can be traced."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl.inference.rewrites.gaussian.algebra import covariance, linearised
from ppl.inference.rewrites.gaussian.kinds import is_flat
from ppl.inference.rewrites.gaussian.layout import Layout
from ppl.inference.rewrites.gaussian.sites import Values, formula, place
from ppl.program import Node
from ppl.program.evaluation import evaluate
from ppl.program.ir import Value

Known = Mapping[Value, Any]  # all that a step reads and that is not random
Noisy = Callable[[Array, Array], Array]  # of a state and noise, each with a row for each series


class Linear(NamedTuple):
    """For each series, `slope @ x + offset` plus noise of covariance `cov`."""

    slope: Array
    offset: Array
    cov: Array


def tangent(function: Noisy, at: Array, noises: int) -> Linear:
    """The function's linearisation, which is the function itself if that is affine.

    No series reads another, so one derivative serves them all.
    """
    series, size = at.shape
    value, slopes = linearised(
        lambda shift: function(at + shift[:size], jnp.broadcast_to(shift[size:], (series, noises))),
        size + noises,
    )
    slope = slopes[..., :size]
    return Linear(slope, value - (slope * at[:, None]).sum(-1), covariance(slopes[..., size:]))


class Steps:
    """The scan, where the sites that are not integrated out have `values`."""

    def __init__(self, layout: Layout, values: Values) -> None:
        self.layout, self.loop, self.values = layout, layout.loop, values
        fixed = [
            each for each in layout.inputs if self.loop.is_outer(each) and each not in layout.from_statics
        ]
        self._fixed = dict(zip(fixed, self._evaluate(fixed), strict=True))
        latent = layout.noise.values
        self.row = [
            value
            for value in layout.inputs
            if value in self.loop.columns or (value in self.loop.random and value not in latent)
        ]

    def rows(self) -> list[Any]:
        """The values of `row` at all the steps."""
        loop, nodes = self.loop, self.layout.program.nodes
        return self._evaluate(
            [loop.columns.get(value) or nodes[loop.random[value]].value for value in self.row]
        )

    def first_counters(self) -> list[Any]:
        starts = self._evaluate([self.loop.initial[value] for value in self.layout.counters])
        return [
            jnp.asarray(start, value.dtype) for start, value in zip(starts, self.layout.counters, strict=True)
        ]

    def known(self, row: Sequence[Any], counters: Sequence[Any]) -> Known:
        return self._fixed | dict(zip([*self.row, *self.layout.counters], [*row, *counters], strict=True))

    def next_counters(self, known: Known) -> list[Any]:
        return self.loop.run(known, [self.loop.successors[value] for value in self.layout.counters])

    def counted(self, rows: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The counters after the last step, and before each."""
        if not self.layout.counters:
            return [], []
        return lax.scan(
            lambda counters, row: (self.next_counters(self.known(row, counters)), counters),
            self.first_counters(),
            rows,
            self.loop.length,
        )

    def over_time(self, function: Callable[[Known], Any]) -> Any:
        """`function` at each step. Its results gain a leading time axis only if they change."""
        rows, constant = self.rows(), {}

        def at_step(position: Any, row: Any, counters: Any) -> Any:
            leaves, layout = jax.tree.flatten(function(self.known(row, counters)))
            varies = [getattr(leaf, "_trace", None) is position._trace for leaf in leaves]
            constant.update({i: leaf for i, leaf in enumerate(leaves) if not varies[i]})
            return jax.tree.unflatten(layout, leaves)

        stacked = jax.vmap(at_step)(jnp.arange(self.loop.length), rows, self.counted(rows)[1])
        leaves, layout = jax.tree.flatten(stacked)
        return jax.tree.unflatten(layout, [constant.get(i, leaf) for i, leaf in enumerate(leaves)])

    def begin(self, flat: Array, noise: Array) -> Array:
        """The state before the first step, of which only the entry counts."""
        layout = self.layout
        sites = self.statics(flat, noise)
        starts = self._evaluate([self.loop.initial[value] for value in layout.carries], sites)
        entry = layout.entry.pack([*starts, *(sites[node.name] for node in layout.kept)])
        return jnp.pad(entry, ((0, 0), (0, layout.state.size - layout.entry.size)))

    def statics(self, flat: Array, noise: Array) -> dict[str, Array]:
        sources, sites = self.layout.flat.unpack(flat) | self.layout.static_noise.unpack(noise), {}  # type: ignore[var-annotated]
        for node in self.layout.statics:
            source = sources[node.value]
            sites[node.name] = (
                source if is_flat(node) else place(node, self._evaluate(formula(node), sites), source)
            )
        return sites

    def advance(self, known: Known, entry: Array, noise: Array) -> Array:
        """The state after a step."""
        layout = self.layout
        values, noises = self._beside(known, layout.entry.unpack(entry)), layout.noise.unpack(noise)
        for node in layout.inner:
            own = layout.value_of(node)
            values[own] = place(node, self.loop.run(values, layout.formula(node)), noises[own])
        return layout.state.pack(self.loop.run(values, layout.state.values))

    def show(self, known: Known, nodes: Sequence[Node], state: Array, noise: Array) -> Array:
        """Some sites of a step, given the state after it."""
        layout, packing = self.layout, self.layout.packing(nodes)
        values, noises = self._beside(known, layout.state.unpack(state)), packing.unpack(noise)
        return packing.pack(
            values[own]
            if node in layout.inner
            else place(node, self.loop.run(values, layout.formula(node)), noises[own])
            for node, own in zip(nodes, packing.values, strict=True)
        )

    def afterwards(self, nodes: Sequence[Node], state: Array) -> list[list[Any]]:
        """The `formula` of each of some sites after the scan, were the state the same at every step."""
        layout, loop, arrays = self.layout, self.loop, self.layout.state.unpack(state)
        at_step = [loop.at_step[value] for value in layout.outputs]
        stacked = self.over_time(lambda known: loop.run(self._beside(known, arrays), at_step))
        values = {node.value: arrays[node.value] for node in layout.kept}
        for value, step, array in zip(layout.outputs, at_step, stacked, strict=True):
            array = jnp.broadcast_to(array, (loop.length, *step.shape))
            values[value] = array if value.ndim > step.ndim else array[-1]
        block = layout.after_scan(nodes)
        others = [value for value in block.inputs if value not in values]
        values.update(zip(others, self._evaluate(others), strict=True))
        parts = iter(evaluate(block, [values[value] for value in block.inputs]))
        return [[next(parts) for _ in formula(node)] for node in nodes]

    def _beside(self, known: Known, arrays: Known) -> dict[Value, Any]:
        """All that is known, with what is computed outside the scan from the static sites among `arrays`."""
        outer, sites = self.layout.from_statics, {node.name: arrays[node.value] for node in self.layout.kept}
        return {**known, **dict(zip(outer, self._evaluate(outer, sites), strict=True)), **arrays}

    def _evaluate(self, outputs: Sequence[Value], sites: Values | None = None) -> list[Any]:
        return self.layout.program.evaluate({**self.values, **(sites or {})}, outputs) if outputs else []
