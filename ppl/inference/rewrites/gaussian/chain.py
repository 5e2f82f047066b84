"""Integrating out the Gaussian sites of a scan, as a state-space model.

The model has one step more than the scan: its first state is what the scan starts from.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.names import listing
from ppl.inference.rewrites.gaussian import passes
from ppl.inference.rewrites.gaussian.algebra import linearised
from ppl.inference.rewrites.gaussian.kinds import Unsuited
from ppl.inference.rewrites.gaussian.layout import Layout
from ppl.inference.rewrites.gaussian.passes import Series
from ppl.inference.rewrites.gaussian.rows import Entangled, Plate, ranks
from ppl.inference.rewrites.gaussian.sites import Linearity, Values, filled, observation, own_moments, place
from ppl.inference.rewrites.gaussian.steps import Known, Linear, Steps, tangent
from ppl.inference.rewrites.gaussian.system import Solution, System
from ppl.program import Node
from ppl.program.loops import Loop
from ppl.sequences.kalman_forward import StateSpace

MOST_STATES = 64  # of one series
MOST_OUTPUTS = 256
_MOST_ENTRIES = 2**27  # of the covariances of all the steps
_FEW_STATES = 4  # are not worth splitting into series


class Chain(System):
    """`derived` are further sites whose moments are wanted; `held` ones are made part of the state."""

    def __init__(
        self,
        linearity: Linearity,
        loop: Loop,
        latent: Sequence[Node],
        terms: Sequence[Node],
        derived: Sequence[Node] = (),
        held: Sequence[Node] = (),
    ) -> None:
        super().__init__(latent, terms)
        self.linearity, self.loop, self.held = linearity, loop, held
        self.seen = [node for node in terms if node not in latent or node.observation is not None]
        self.layout = self._laid_out([*self.seen, *derived, *held])
        self.inner_terms = [node for node in self.seen if self.layout.is_inner(node)]
        self.outer_terms = [node for node in self.seen if not self.layout.is_inner(node)]
        self._table = self._outer_table()
        self._places = {}
        for node in derived:
            with suppress(Entangled):
                self._places[node] = None if self.layout.is_inner(node) else self.layout.places(node)
        self.reported = [*latent, *held, *self._places]
        self._require_small()
        series = self.layout.plate.size
        self.explanation = (
            f"Integrated out by a Kalman filter: {listing(self.removed)}. They are Gaussian, and every mean "
            f"that reads them is affine in one step's state{f' of one of {series} series' * (series > 1)}."
        )

    def _laid_out(self, shown: Sequence[Node]) -> Layout:
        lay_out = partial(Layout, self.linearity, self.loop, self.latent, shown, held=self.held)
        whole = lay_out(Plate(1))
        if whole.state.size > _FEW_STATES:
            with suppress(Entangled):
                layout = lay_out(Plate.longest(whole.inner or whole.statics, within_step=True))
                for node in self.seen:
                    if not layout.is_inner(node):
                        layout.places(node)
                return layout
        return whole

    def _require_small(self) -> None:
        layout = self.layout
        states, outputs = layout.state.size, layout.packing(self.inner_terms).size + self._table.shape[-1]
        entries = self.loop.length * layout.plate.size * max(states, outputs) ** 2
        if not layout.entry.size:
            raise Unsuited("the scan carries nothing that is random")
        if states > MOST_STATES or outputs > MOST_OUTPUTS or entries > _MOST_ENTRIES:
            raise Unsuited(f"a state of {states} numbers with {outputs} outputs is too large to filter")

    def _outer_table(self) -> np.ndarray:
        """The elements of the terms after the scan, by step and series, padded with one past the last."""
        places = [self.layout.places(node) for node in self.outer_terms]
        steps, series = (
            np.concatenate([[], *(each[i].ravel() for each in places)]).astype(int) for i in (0, 1)
        )
        count = self.layout.plate.size
        slots = ranks((steps + 1) * count + series)
        if (width := slots.max(initial=-1) + 1) > MOST_OUTPUTS:
            raise Unsuited(f"one step has {width} outputs")
        table = np.full((self.loop.length + 1, count, width), len(slots))
        table[steps + 1, series, slots] = np.arange(len(slots))
        self._slots = series, slots
        return table

    @cached_property
    def _lean(self) -> Layout:
        """The smallest state that gives the density. Gaps that nothing reads are left to the filter."""
        read = self.linearity.read()
        latent = [node for node in self.latent if node.observation is None or node.name in read]
        return Layout(self.linearity, self.loop, latent, self.seen, self.layout.plate, lean=True)

    def log_marginal(self, values: Values) -> Array:
        return passes.log_evidence(self.series(Steps(self._lean, values))).sum()

    def recover(self, values: Values, key: Array) -> dict[str, Array]:
        drawn = self.draw(self.series(Steps(self.layout, values)), key, 1)
        return {name: rows[0] for name, rows in drawn.items()}

    def draw(self, posterior: Series, key: Array, count: int) -> dict[str, Array]:
        paths = passes.paths(posterior, jax.random.split(key, self.layout.plate.size), count=count)
        return self._sites(jnp.moveaxis(paths, 0, 2), axis=1)

    def _sites(self, states: Array, axis: int = 0, *, fill: bool = True) -> dict[str, Array]:
        """The sites in the states, whose time axis is `axis`."""
        arrays, sites = self.layout.state.unpack(states), {}
        for node in (*self.latent, *self.held):
            steps = slice(1, None) if self.layout.is_inner(node) else 0
            array = arrays[self.layout.value_of(node)][(*[slice(None)] * axis, steps)]
            sites[node.name] = filled(node, array) if fill else array
        return sites

    def solve(self, values: Values) -> Solution:
        steps = Steps(self.layout, values)
        return self.smoothed(steps, self.series(steps))

    def smoothed(self, steps: Steps, series: Series) -> Solution:
        mean, cov, log_evidence = passes.smoothed(series)
        mean, cov = mean.swapaxes(0, 1), cov.swapaxes(0, 1)
        variances = self._sites(jnp.diagonal(cov, axis1=-2, axis2=-1), fill=False)
        moments = {name: (each, variances[name]) for name, each in self._sites(mean).items()}
        for node, places in self._places.items():
            if places is None:
                own, variance, _ = self.read_off(
                    node, steps.over_time(partial(self.view, steps, node)), mean[1:], cov[1:]
                )
                moments[node.name] = filled(node, own), variance
            else:
                moments[node.name] = self._outer_moments(
                    steps, node, mean[places[0] + 1, places[1]], cov[places[0] + 1, places[1]]
                )
        for node in self.reported:
            if node.missing is not None:
                moments[node.name] = moments[node.name][0], moments[node.name][1] * node.missing
        return Solution(log_evidence.sum(keepdims=True), moments, series)

    def view(self, steps: Steps, node: Node, known: Known) -> Linear:
        """A site of a step, as a function of the state."""
        size = steps.layout.packing([node]).size
        return tangent(
            partial(steps.show, known, [node]), _zeros(steps.layout, steps.layout.state.size), size
        )

    def read_off(self, node: Node, view: Linear, mean: Array, cov: Array) -> tuple[Array, Array, Array]:
        """A site's means, variances, and covariances along its last axis, from the states' moments."""
        packing = self.layout.packing([node])

        def unpacked(*columns: Array) -> Array:
            columns = tuple(jnp.broadcast_to(part, (*mean.shape[:-1], *part.shape[-2:])) for part in columns)
            (array,) = packing.unpack(jnp.moveaxis(jnp.concatenate(columns, axis=-1), -1, 0)).values()
            return array

        left, right = unpacked(view.slope @ cov, view.cov), unpacked(view.slope, jnp.eye(packing.size))
        centre = unpacked(view.slope @ mean[..., None] + view.offset[..., None])[0]
        return centre, (left * right).sum(0), (left[..., None] * right[..., None, :]).sum(0)

    def _outer_moments(self, steps: Steps, node: Node, mean: Array, cov: Array) -> tuple[Array, Array]:
        """From the moments of the state that each element reads."""
        origin = _zeros(self.layout, self.layout.state.size)
        (offset, noise), (slope, _) = linearised(
            lambda shift: own_moments(node, *steps.afterwards([node], origin + shift)), origin.shape[1]
        )
        return offset + (slope * mean).sum(-1), noise + jnp.einsum("...i,...ij,...j", slope, cov, slope)

    def series(self, steps: Steps) -> Series:
        """The state-space model."""
        layout = steps.layout
        entry, state = _zeros(layout, layout.entry.size), _zeros(layout, layout.state.size)
        outputs = layout.packing(self.inner_terms).size

        def linear(known: Known) -> tuple[Linear, Linear]:
            move = tangent(partial(steps.advance, known), entry, layout.noise.size)
            return move, tangent(partial(steps.show, known, self.inner_terms), state, outputs)

        start = tangent(steps.begin, _zeros(layout, layout.flat.size), layout.static_noise.size)
        return self.assembled(steps, start, *steps.over_time(linear))

    def observations(self, arrays: Sequence[Any], length: int) -> Array:
        """Those of the `inner_terms`, by step and series."""
        return jax.vmap(self.layout.packing(self.inner_terms).pack, axis_size=length)(list(arrays))

    def assembled(self, steps: Steps, start: Linear, move: Linear, emit: Linear) -> Series:
        """The series, from the parts of each step. A part has a time axis only if it changes."""
        size, length = steps.layout.state.size, self.loop.length
        y = self.observations([observation(node, steps.values) for node in self.inner_terms], length)
        y = jnp.pad(y, ((1, 0), (0, 0), (0, 0)), constant_values=jnp.nan)
        emit = _where_timed(emit, lambda part: jnp.concatenate([part[:1], part]))
        if self.outer_terms:
            later, seen = self._outer_emission(steps)
            emit, y = _stacked(emit, later), jnp.concatenate([y, seen], axis=-1)
        elif not y.size:  # the kernels want an output, even if it is never seen
            y = jnp.full((*y.shape[:2], 1), jnp.nan)
            one = jnp.ones((y.shape[1], 1, 1))
            emit = Linear(one * jnp.zeros(size), one[:, 0], one)
        move = move._replace(slope=_widened(move.slope, 0, size - move.slope.shape[-1]))
        move, emit = (_where_timed(each, lambda part: part.swapaxes(0, 1)) for each in (move, emit))
        space = StateSpace(
            start.offset, start.cov, move.slope, move.cov, move.offset, emit.slope, emit.cov, emit.offset
        )
        return Series(space, y.swapaxes(0, 1), start.slope)

    def _outer_emission(self, steps: Steps) -> tuple[Linear, Array]:
        nodes, table = self.outer_terms, self._table
        ends = np.cumsum([node.value.size for node in nodes])

        def by_step(arrays: Sequence[Any], padding: float) -> Array:
            return jnp.concatenate([*map(jnp.ravel, arrays), jnp.full(1, padding)])[table]

        def emitted(state: Array, noise: Array) -> Array:
            parts = zip(
                nodes, steps.afterwards(nodes, state), jnp.split(noise[self._slots], ends[:-1]), strict=True
            )
            return by_step([place(node, formula, own.reshape(node.shape)) for node, formula, own in parts], 0)

        emit = tangent(emitted, _zeros(steps.layout, steps.layout.state.size), table.shape[-1])
        return emit, by_step([observation(node, steps.values) for node in nodes], jnp.nan)


_NDIMS = (3, 2, 3)  # of the parts of a `Linear` at one step


def _zeros(layout: Layout, size: int) -> Array:
    return jnp.zeros((layout.plate.size, size))


def _where_timed(linear: Linear, change: Callable[[Array], Array]) -> Linear:
    pairs = zip(linear, _NDIMS, strict=True)
    return Linear(*(change(part) if part.ndim > ndim else part for part, ndim in pairs))


def _widened(array: Array, before: int, after: int) -> Array:
    return jnp.pad(array, [*[(0, 0)] * (array.ndim - 1), (before, after)])


def _stacked(first: Linear, second: Linear) -> Linear:
    """Both sets of outputs, with independent noise. The second has a time axis."""
    sizes = first.offset.shape[-1], second.offset.shape[-1]
    first = first._replace(cov=_widened(first.cov, 0, sizes[1]))
    second = second._replace(cov=_widened(second.cov, sizes[0], 0))
    return Linear(
        *(
            jnp.concatenate([jnp.broadcast_to(one, (len(other), *one.shape[-ndim:])), other], axis=2)
            for one, other, ndim in zip(first, second, _NDIMS, strict=True)
        )
    )
