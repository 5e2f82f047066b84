"""A linear-Gaussian model, and the pass forward in time that every Kalman kernel starts with."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ppl.sequences import gram, spans
from ppl.sequences.gaussian import (
    Gain,
    absorb,
    apply_update,
    lower_root,
    lower_roots,
    plan_update,
    same_root,
    square,
)
from ppl.sequences.linalg import product
from ppl.sequences.loops import Recursion, Runs, Schedule, pad_moves, per_step


class StateSpace(NamedTuple):
    """A linear-Gaussian model of d states and p outputs. Covariances may be singular.

        x[0] ~ N(initial_mean, initial_cov)
        x[t + 1] ~ N(transition @ x[t] + transition_offset, transition_cov)
        y[t] ~ N(emission @ x[t] + emission_offset, emission_cov)

    All but the first two may have a leading time axis: of T steps, or for transitions of T - 1 moves.
    """

    initial_mean: Array
    initial_cov: Array
    transition: Array
    transition_cov: Array
    transition_offset: Array
    emission: Array
    emission_cov: Array
    emission_offset: Array


STEP_NDIM = dict(zip(StateSpace._fields, (1, 2, 2, 2, 1, 2, 2, 1), strict=True))
"""How many axes each part of a model has at one step."""


class Moments(NamedTuple):
    """The means (T, d) and covariances (T, d, d) of the states."""

    mean: Any
    cov: Any
    log_likelihood: Array


class Forward(NamedTuple):
    mean: Array
    innovation: Array
    records: Runs
    log_likelihood: Array


class StepBack(NamedTuple):
    """Undoes one step's rotations: the prediction's, then those of the `Gain`."""

    from_next: Array
    from_noise: Array
    root: Array
    from_innovation: Array
    from_state: Array


def prepared(model: StateSpace, y: Array) -> tuple[StateSpace, Array]:
    parts = {name: jnp.asarray(part, float) for name, part in model._asdict().items()}
    for name in ("transition", "transition_cov", "transition_offset"):
        parts[name] = pad_moves(parts[name], STEP_NDIM[name], len(y))
    return StateSpace(**parts), jnp.asarray(y, float)


def run_forward(
    model: StateSpace,
    y: Array,
    schedule: Schedule,
    keep: Callable[[Gain, Any], Any] = lambda _, left: left,
    *,
    with_undo: bool = False,
) -> Forward:
    """Filter, recording what `keep` makes of each update and the covariance, or else the `StepBack`."""
    model, y = prepared(model, y)
    size = len(model.initial_mean)

    def spread(root: Array, inputs: tuple[Array, ...]) -> tuple[Array, Any, Any]:
        transition, transition_root, emission, emission_root, seen = inputs
        gain = plan_update(root, emission, emission_root, seen, with_undo=with_undo)
        moved = product(transition, gain.root)
        if with_undo:
            moved = jnp.concatenate([moved, jnp.eye(size)])
        lower, rest = absorb(transition_root, moved)
        left = StepBack(lower[size:], rest[size:], gain.root, *gain.undo) if gain.undo else square(gain.root)
        return lower[:size], (gain, transition, emission), keep(gain, left)

    def step(carry: tuple[Array, Array], given: Any, inputs: tuple[Array, ...]) -> tuple[Any, Any]:
        (mean, total), (gain, transition, emission) = carry, given
        value, transition_offset, emission_offset = inputs
        mean, innovation, log_density = apply_update(gain, mean, value, emission @ mean + emission_offset)
        return (transition @ mean + transition_offset, total + log_density), (mean, innovation)

    def span(transition: Array, transition_root: Array, emission: Array, *noise: Array) -> spans.Span:
        gain = plan_update(transition_root, emission, *noise)
        sight = gain.whiten @ emission @ transition
        return spans.Span(transition - gain.shift @ sight, gain.root, sight)

    def ahead(inputs: tuple[Array, ...]) -> Array:
        transition, transition_root, *seeing = inputs
        entering = jnp.roll(transition, 1, 0), jnp.roll(transition_root, 1, 0).at[0].set(dear.state)
        filtered = spans.roots(jax.vmap(span)(*entering, *seeing))
        return jax.vmap(absorb)(transition_root, transition @ filtered)[0]

    if gram.pays(schedule, size + y.shape[1]) and not with_undo:
        dear = gram.recursion(model, ~jnp.isnan(y), keep, schedule.hasty)
    else:
        transition_root, emission_root = lower_roots(model.transition_cov), lower_roots(model.emission_cov)
        matrices = (model.transition, transition_root, model.emission, emission_root)
        streams = (*(per_step(matrix, 2) for matrix in matrices), ~jnp.isnan(y))
        dear = Recursion(spread, lower_root(model.initial_cov), streams, same_root)
    inputs = (y, per_step(model.transition_offset, 1), per_step(model.emission_offset, 1))
    first = (model.initial_mean, jnp.zeros(()))
    (_, total), (mean, innovation), records, _ = spans.settle(dear, ahead, step, first, inputs, schedule)
    return Forward(mean, innovation, records, total)


def step_back(following: Array, back: StepBack, inputs: tuple[Array, Array, Any]) -> tuple[Array, Array]:
    """A state, from the next one's standard coordinates: a row for each draw, or with no noise the mean."""
    mean, innovation, noise = inputs
    within = jnp.inner(following, back.from_next)
    if noise is not None:
        within += jnp.inner(noise, back.from_noise)
    earlier = back.from_innovation @ innovation + jnp.inner(within, back.from_state)
    return earlier, mean + jnp.inner(within, back.root)
