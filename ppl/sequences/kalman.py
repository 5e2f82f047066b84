"""The Kalman filter, the smoother and the simulation smoother, for a whole sequence.

Covariances do not depend on the values seen, and converge while the matrices and the pattern of missing
values stay the same. From then on a step costs a few products of a matrix and a vector.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ppl.sequences import gram, sandwich, spans
from ppl.sequences.gaussian import (
    Gain,
    absorb,
    apply_update,
    lower_root,
    lower_roots,
    most_loss,
    plan_update,
    same_cov,
    same_root,
    square,
)
from ppl.sequences.linalg import product
from ppl.sequences.loops import Length, Recursion, Runs, Schedule, pad_moves, per_step, settle, shortcut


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


def filter(model: StateSpace, y: Array, length: Length = None) -> Moments:
    """Each state's moments given the values `y` (T, p) up to its own step. NaN is unseen."""
    return _scheduled(partial(_expanded, filter_runs))(*_prepared(model, y), length)


def smooth(model: StateSpace, y: Array, length: Length = None) -> Moments:
    """Each state's moments given all the values."""
    return _scheduled(partial(_expanded, smooth_runs))(*_prepared(model, y), length)


def log_likelihood(model: StateSpace, y: Array, length: Length = None) -> Array:
    """The log density of the values seen. Its gradient is found by smoothing, and holds at singular noise."""
    return _log_likelihood(*_prepared(model, y), length)


def sample_paths(key: Array, model: StateSpace, y: Array, draws: int, length: Length = None) -> Array:
    """Paths of shape (draws, T, d) given the values, all from one pass over the covariances."""
    noise = jax.random.normal(key, (len(y) + 1, draws, len(model.initial_mean)))
    return _scheduled(_paths)(*_prepared(model, y), length, noise).swapaxes(0, 1)


def filter_runs(model: StateSpace, y: Array, schedule: Schedule) -> Moments:
    """`filter`, with the covariances left as `Runs`."""
    forward = _forward(model, y, schedule, lambda _, cov: cov)
    return Moments(forward.mean, forward.records, forward.log_likelihood)


def smooth_runs(model: StateSpace, y: Array, schedule: Schedule) -> Moments:
    """`smooth`, with the covariances left as `Runs`."""
    if schedule.hasty:
        return score(model, y, schedule, with_covs=True, with_gradients=False).moments
    forward = _forward(model, y, schedule, _StepBack.of)
    size = len(model.initial_mean)

    def spread(following: Array, back: _StepBack) -> tuple[Array, _StepBack, Array]:
        wide = jnp.concatenate([product(back.from_next, following), back.from_noise], axis=1)
        within = absorb(jnp.zeros((size, size)), wide)[0]
        return product(back.from_state, within), back, square(product(back.root, within))

    def ahead(back: _StepBack) -> Array:
        onward = back.from_next @ jnp.roll(back.from_state, 1, 0)
        return back.from_state @ spans.roots(spans.Span(onward, back.from_noise.at[0].set(jnp.eye(size))))

    dear = Recursion(spread, jnp.eye(size), forward.records, same_root)
    inputs = (forward.mean, forward.innovation, None)
    _, mean, cov, _ = spans.settle(dear, ahead, _step_back, jnp.zeros(size), inputs, schedule, reverse=True)
    return Moments(mean, cov, forward.log_likelihood)


class Score(NamedTuple):
    """The smoother's `Moments`, and the log likelihood's gradients in the model and in `y`."""

    moments: Moments
    in_model: Any
    in_y: Any


def score(
    model: StateSpace, y: Array, schedule: Schedule, *, with_covs: bool = False, with_gradients: bool = True
) -> Score:
    """Durbin and Koopman's disturbance smoother.

    Its r and N are the `slope` and minus the curvature of the log likelihood in a predicted mean. It finds
    covariances by subtraction, and gives a log likelihood of NaN if that costs a quarter of their digits.
    """

    def keep(gain: Gain, cov: Array) -> tuple[Array, Array, Array]:
        return jnp.where(gain.is_redundant[:, None], 0, gain.whiten), gain.shift.T, cov

    forward, size = _forward(model, y, schedule, keep), len(model.initial_mean)
    parts = {name: getattr(model, name) for name in StateSpace._fields[2:] if with_gradients}
    varying = {name for name, part in parts.items() if part.ndim > STEP_NDIM[name]}

    pull = sandwich.each_step(model.transition.mT)

    def curve(following: Array, inputs: Any) -> tuple[Array, Any, Any]:
        (whiten, shifts, cov), transition, emission = inputs
        bend, sight = pull(transition.T, following), product(whiten, emission)
        bent = product(shifts, bend)
        inner = product(shifts, bent.T)
        curvature = bend - product(sight.T, bent) + product((sight - bent + product(inner, sight)).T, sight)
        expected = record = None
        if with_gradients:
            expected = {
                "transition": product(product(following, transition), cov),
                "transition_cov": following / 2,
                "emission": product(whiten.T, shifts - product(bent, cov)),
                "emission_cov": product(whiten.T, whiten + product(inner, whiten)) / 2,
            }
        if with_covs:
            smoothed = cov - sandwich.sandwich(cov, cov)(bend)
            largest_terms = (jnp.abs(cov) * jnp.sqrt(jnp.abs(jnp.diagonal(bend)))[:, None]).sum(0) ** 2
            record = smoothed, ~jnp.all(largest_terms <= most_loss(cov) * jnp.diagonal(smoothed))
        return curvature, (whiten, shifts, cov, transition, emission, expected), record

    def step(carry: Any, given: Any, inputs: tuple[Array, Array]) -> tuple[Any, Any]:
        (slope, totals), (whiten, shifts, cov, transition, emission, expected) = carry, given
        mean, innovation = inputs
        pulled = slope @ transition
        error = (innovation - shifts @ pulled) @ whiten
        smoothed = mean + cov @ pulled
        terms = {}
        for name, noise in [("transition", slope), ("emission", error)] if with_gradients else []:
            terms[name] = jnp.outer(noise, smoothed) - expected[name]
            terms[f"{name}_cov"] = jnp.outer(noise, noise / 2) - expected[f"{name}_cov"]
            terms[f"{name}_offset"] = noise
        totals = {name: total + terms[name] for name, total in totals.items()}
        each = {name: terms[name] for name in varying}
        outputs = (smoothed if with_covs else None, each, -error if with_gradients else None)
        return (error @ emission + pulled, totals), outputs

    def ahead(inputs: Any) -> Array:
        (whiten, shifts, _), transition, emission = inputs
        sight = whiten @ emission
        onward = transition - transition @ shifts.mT @ sight
        return jax.vmap(square)(spans.roots(spans.Span(onward.mT, sight.mT)))

    matrices = (forward.records, per_step(model.transition, 2), per_step(model.emission, 2))
    dear = Recursion(curve, jnp.zeros((size, size)), matrices, same_cov)
    totals = {name: jnp.zeros_like(part) for name, part in parts.items() if name not in varying}
    last, inputs = (jnp.zeros(size), totals), (forward.mean, forward.innovation)
    (slope, totals), (mean, each, in_y), (table, rows), curvature = spans.settle(
        dear, ahead, step, last, inputs, schedule, reverse=True
    )
    moments, in_model = Moments(None, None, forward.log_likelihood), None
    if with_covs:
        covs, is_spoilt = table
        moments = Moments(mean, Runs(covs, rows), jnp.where(is_spoilt.any(), jnp.nan, forward.log_likelihood))
    if with_gradients:
        in_model = StateSpace(slope, (jnp.outer(slope, slope) - curvature) / 2, **totals, **each)
    return Score(moments, in_model, in_y)


class _Forward(NamedTuple):
    mean: Array
    innovation: Array
    records: Runs
    log_likelihood: Array


class _StepBack(NamedTuple):
    """Undoes one step's rotations: the prediction's, then those of the `Gain`."""

    from_next: Array
    from_noise: Array
    root: Array
    from_innovation: Array
    from_state: Array

    @classmethod
    def of(cls, gain: Gain, rotation: tuple[Array, Array]) -> "_StepBack":
        assert gain.undo is not None
        return cls(*rotation, gain.root, *gain.undo)


def _prepared(model: StateSpace, y: Array) -> tuple[StateSpace, Array]:
    parts = {name: jnp.asarray(part, float) for name, part in model._asdict().items()}
    for name in ("transition", "transition_cov", "transition_offset"):
        parts[name] = pad_moves(parts[name], STEP_NDIM[name], len(y))
    return StateSpace(**parts), jnp.asarray(y, float)


def _forward(model: StateSpace, y: Array, schedule: Schedule, keep: Callable[[Gain, Any], Any]) -> _Forward:
    """Filter, recording what `keep` makes of each update and its covariance, or the prediction's rotation."""
    model, y = _prepared(model, y)
    size, with_undo = len(model.initial_mean), keep == _StepBack.of

    def spread(root: Array, inputs: tuple[Array, ...]) -> tuple[Array, Any, Any]:
        transition, transition_root, emission, emission_root, seen = inputs
        gain = plan_update(root, emission, emission_root, seen, with_undo=with_undo)
        moved = product(transition, gain.root)
        if with_undo:
            moved = jnp.concatenate([moved, jnp.eye(size)])
        lower, rest = absorb(transition_root, moved)
        record = keep(gain, (lower[size:], rest[size:]) if with_undo else square(gain.root))
        return lower[:size], (gain, transition, emission), record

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
    return _Forward(mean, innovation, records, total)


def _step_back(following: Array, back: _StepBack, inputs: tuple[Array, Array, Any]) -> tuple[Array, Array]:
    """A state, from the next one's standard coordinates: a row for each draw, or with no noise the mean."""
    mean, innovation, noise = inputs
    within = jnp.inner(following, back.from_next)
    if noise is not None:
        within += jnp.inner(noise, back.from_noise)
    earlier = back.from_innovation @ innovation + jnp.inner(within, back.from_state)
    return earlier, mean + jnp.inner(within, back.root)


def _paths(model: StateSpace, y: Array, schedule: Schedule, noise: Array) -> Array:
    forward = _forward(model, y, schedule, _StepBack.of)
    look_up = Recursion(lambda _, back: (None, back, None), None, forward.records, lambda *_: jnp.bool(True))
    inputs = (forward.mean, forward.innovation, noise[1:])
    return settle(look_up, _step_back, noise[0], inputs, schedule, reverse=True)[1]


def _expanded(run: Callable[..., Moments], model: StateSpace, y: Array, schedule: Schedule) -> Moments:
    moments = run(model, y, schedule)
    return moments._replace(cov=moments.cov.expand())


def _scheduled(run: Callable[..., Any]) -> Callable[..., Any]:
    """Reuse converged covariances, except under a derivative, which may not have converged with them."""
    return shortcut(
        lambda model, y, length, *more: run(model, y, Schedule(len(y), length, len(y)), *more),
        lambda model, y, length, *more: run(model, y, Schedule(len(y), length), *more),
    )


@jax.custom_jvp
def _log_likelihood(model: StateSpace, y: Array, length: Length) -> Array:
    def total(model: StateSpace, y: Array, schedule: Schedule) -> Array:
        return _forward(model, y, schedule, lambda *_: None).log_likelihood

    return _scheduled(total)(model, y, length)


@_log_likelihood.defjvp
def _log_likelihood_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    (*_, value), *gradient = _scheduled(score)(*primals)
    terms = zip(jax.tree.leaves(gradient), jax.tree.leaves(tangents[:2]), strict=True)
    return value, jnp.stack([jnp.sum(slope * change) for slope, change in terms]).sum()
