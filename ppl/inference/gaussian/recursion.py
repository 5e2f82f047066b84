"""Filtering step by step, with each step linearised where the filter then stands."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl.inference.rewrites.gaussian.algebra import covariance
from ppl.inference.rewrites.gaussian.chain import Chain
from ppl.inference.rewrites.gaussian.sites import Values, observation
from ppl.inference.rewrites.gaussian.steps import Known, Linear, Noisy, Steps, tangent
from ppl.inference.rewrites.gaussian.system import Solution
from ppl.program.affine import Degree
from ppl.sequences.gaussian import Gaussian, apply_update, lower_root, plan_update, predict
from ppl.sequences.linalg import solve_lower

Linearise = Callable[[Noisy, Gaussian, int], Linear]


def extended(function: Noisy, belief: Gaussian, noises: int) -> Linear:
    """The tangent at the mean."""
    return tangent(function, belief.mean, noises)


def unscented(function: Noisy, belief: Gaussian, noises: int) -> Linear:
    """The least-squares line through sigma points of the state and noise. What it misses counts as noise.

    The points are Julier and Uhlmann's with κ = max(3 - n, 0), so that no weight is negative.
    """
    series, size = belief.mean.shape
    count = size + noises
    radius = max(count, 3) ** 0.5
    units = radius * jnp.concatenate([jnp.zeros((1, count)), jnp.eye(count), -jnp.eye(count)])
    weights = jnp.full(2 * count + 1, 0.5 / radius**2).at[0].set(max(1 - count / 3, 0))
    root = jax.vmap(lower_root)(covariance(belief.root)) if size else jnp.zeros((series, 0, 0))
    shifts = jnp.einsum("sij,nj->nsi", root, units[:, :size])
    noise = jnp.broadcast_to(units[:, None, size:], (len(units), series, noises))
    values = jax.vmap(function)(belief.mean + shifts, noise)
    mean = values[0] + jnp.tensordot(weights, values - values[0], 1)
    along = jnp.moveaxis(values[1 : size + 1] - values[count + 1 : count + size + 1], 0, -1) / (2 * radius)
    is_fixed = jnp.eye(size) * (root == 0)  # such a variable's column is zero, in `along` too
    slope = along @ solve_lower(root + is_fixed, jnp.eye(size)) if size else along
    misses = values - mean - jnp.einsum("sij,nsj->nsi", slope, shifts)
    cov = covariance(jnp.moveaxis(misses, 0, -1) * jnp.sqrt(weights))
    return Linear(slope, mean - (slope * belief.mean[:, None]).sum(-1), cov)


METHODS: dict[str, Linearise] = {"extended": extended, "unscented": unscented}


class Progress(NamedTuple):
    """Where a filter stands."""

    belief: Gaussian  # of each series
    counters: list[Any]
    log_evidence: Any
    surprise: Any  # the sum of the squared standardised forecast errors, and their number


def run_filter(
    chain: Chain,
    steps: Steps,
    linearise: Linearise,
    start: Progress,
    rows: Sequence[Any],
    y: Array,
    record: Callable[[Known, Linear, Linear, Gaussian], Any],
) -> tuple[Progress, Any]:
    """Take the steps with these rows and observations, and stack what `record` makes of each."""
    layout = chain.layout
    entry, size = layout.entry.size, layout.state.size

    def step(before: Progress, inputs: Any) -> tuple[Progress, Any]:
        (row, seen), (mean, root) = inputs, before.belief
        known = steps.known(row, before.counters)
        move = linearise(
            partial(steps.advance, known), Gaussian(mean[:, :entry], root[:, :entry]), layout.noise.size
        )
        slope = jnp.pad(move.slope, ((0, 0), (0, 0), (0, size - entry)))
        belief = jax.vmap(predict)(before.belief, slope, move.cov, move.offset)
        emit = linearise(partial(steps.show, known, chain.inner_terms), belief, seen.shape[-1])
        log_density, surprise = jnp.zeros(1), jnp.zeros((1, 2))
        if seen.size:
            belief, log_density, surprise = jax.vmap(_updated)(belief, seen, emit)
        totals = before.log_evidence + log_density.sum(), before.surprise + surprise.sum(0)
        return Progress(belief, steps.next_counters(known), *totals), record(known, move, emit, belief)

    return lax.scan(step, start, (list(rows), y))


def _updated(belief: Gaussian, value: Array, emit: Linear) -> tuple[Gaussian, Array, Array]:
    seen = ~jnp.isnan(value)
    gain = plan_update(belief.root, emit.slope, lower_root(emit.cov), seen)
    mean, errors, log_density = apply_update(gain, belief.mean, value, emit.slope @ belief.mean + emit.offset)
    return Gaussian(mean, gain.root), log_density, jnp.stack([errors @ errors, seen.sum(dtype=float)])


class Approximate(Chain):
    """A chain with nonlinear steps. Smoothing and draws use the filter's linearisation of each."""

    linearise: Linearise

    @cached_property
    def drifts(self) -> bool:
        """Whether the model, run on draws of the sites, could build up a carry other than the smoother's."""
        loop, carries = self.loop, self.layout.carries
        sites = [loop.sites[node.name] for node in self.layout.inner]
        return any(
            self.linearity.degree(carry) > Degree.AFFINE
            and not set(carries).isdisjoint(loop.cut(sites, [loop.successors[carry]]).inputs)
            for carry in carries
        )

    def solve(self, values: Values) -> Solution:
        layout, steps = self.layout, Steps(self.layout, values)
        nothing = Gaussian(jnp.zeros((layout.plate.size, 0)), jnp.zeros((layout.plate.size, 0, 0)))
        start = self.linearise(steps.begin, nothing, layout.static_noise.size)
        belief = jax.vmap(Gaussian.from_cov)(start.offset, start.cov)
        first = Progress(belief, steps.first_counters(), jnp.zeros(()), jnp.zeros(2))
        y = self.observations([observation(node, values) for node in self.inner_terms], self.loop.length)
        last, parts = run_filter(self, steps, self.linearise, first, steps.rows(), y, lambda *each: each[1:3])
        return self.smoothed(steps, self.assembled(steps, start, *parts))._replace(surprise=last.surprise)
