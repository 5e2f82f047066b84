"""The gradient of a linear-Gaussian log likelihood, by Durbin and Koopman's disturbance smoother.

Their r is the `slope` of the log likelihood in a predicted mean, and their N is its downward `curvature`.
Some gradients multiply these by the state's covariance, which after a diffuse start magnifies their rounding.
So their products with the covariance's root are carried as well, by undoing the filter's rotations.
"""

from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl.sequences import gram, parallel, sandwich, spans
from ppl.sequences.gaussian import Gain, lower_root, lower_roots, most_loss, same_cov, same_root, square
from ppl.sequences.kalman_forward import STEP_NDIM, Moments, StateSpace, StepBack, run_forward, step_back
from ppl.sequences.linalg import product, symmetric
from ppl.sequences.loops import Recursion, Runs, Schedule, per_step

_NEED_ROOTS = {"initial_mean", "initial_cov", "transition", "emission"}


class Score(NamedTuple):
    moments: Moments
    gradient: dict[str, Array]


class _Update(NamedTuple):
    """What the filter records of a step."""

    whiten: Array
    shifts: Array
    left: Array | StepBack
    """The state's covariance afterwards, or the rotations that gave its root."""

    @classmethod
    def of(cls, gain: Gain, left: Array | StepBack) -> "_Update":
        return cls(jnp.where(gain.is_redundant[:, None], 0, gain.whiten), gain.shift.T, left)


def quickest_score(model: StateSpace, y: Array, schedule: Schedule, wanted: Collection[str]) -> Score:
    """`score`, in haste if the model is large enough to repay compiling both ways, and haste succeeds."""
    careful = partial(score, model, y, schedule, wanted)
    if not gram.pays(schedule, len(model.initial_mean) + y.shape[1]):
        return careful()
    hasty = score(model, y, schedule._replace(hasty=True), wanted)
    roots = map(lower_roots, (model.initial_cov, model.transition_cov, model.emission_cov))
    checked = hasty.moments.log_likelihood + sum(root.sum() for root in roots)  # haste trusts its covariances
    return lax.cond(jnp.isnan(checked), careful, lambda: hasty)


def score(
    model: StateSpace, y: Array, schedule: Schedule, wanted: Collection[str], *, reported: int = 0
) -> Score:
    """The gradients in the `wanted` parts of the model, among which "y" may be named.

    A hasty run that fails gives a log likelihood of NaN. Only a hasty run may give the smoother's moments,
    of the first `reported` states. It finds covariances by subtraction, and fails if that costs a quarter of
    their digits.
    """
    is_rooted = not (schedule.hasty or _NEED_ROOTS.isdisjoint(wanted))
    forward = run_forward(model, y, schedule, _Update.of, with_undo=is_rooted)
    size, pull = len(model.initial_mean), sandwich.each_step(model.transition.mT)
    parts = {name: getattr(model, name) for name in StateSpace._fields[2:] if name in wanted}
    varying = {name for name, part in parts.items() if part.ndim > STEP_NDIM[name]}

    def curve(following: Array, inputs: Any) -> tuple[Array, Any, Any]:
        """The state is the curvature, and below it any product with the predicted root."""
        (whiten, shifts, left), transition, emission = inputs
        curvature, rooted = following[:size], following[size:]
        sight, pulled = product(whiten, emission), product(curvature, transition)
        # A mirrored triangle is quicker, but loses digits where a step is ill conditioned.
        bend = pull(transition.T, curvature) if schedule.hasty else product(transition.T, pulled)
        bent = product(shifts, bend)
        kept = bend - product(sight.T, bent)
        before = kept + product(sight.T - product(kept, shifts.T), sight)
        if is_rooted:
            within = product(rooted, left.from_next.T)
            coupling = product(within, left.root.T)
            undone = product(product(transition.T, within), left.from_state.T)
            rooted = undone + product(sight.T, left.from_innovation.T - product(shifts, undone))
            before = jnp.concatenate([before, rooted])
        else:
            coupling = product(pulled, left)
        expected = {
            "transition": coupling,
            "transition_cov": curvature / 2,
            "emission": product(whiten.T, shifts - product(product(shifts, transition.T), coupling)),
            "emission_cov": product(whiten.T, whiten + product(product(bent, shifts.T), whiten)) / 2,
        }
        expected = {name: value for name, value in expected.items() if name in parts}
        return before, (*inputs, expected), _smoothed_cov(left, bend, reported) if reported else None

    def step(carry: Any, given: Any, inputs: tuple[Array, Array]) -> tuple[Any, Any]:
        """The state is the slope, and after it any product with the predicted root."""
        (following, totals), ((whiten, shifts, left), transition, emission, expected) = carry, given
        slope, rooted, (mean, innovation) = following[:size], following[size:], inputs
        pulled = slope @ transition
        error = (innovation - shifts @ pulled) @ whiten
        before = error @ emission + pulled
        if is_rooted:
            rooted, mean = step_back(rooted, left, (mean, innovation, None))
            before = jnp.concatenate([before, rooted])
        else:
            mean += left @ pulled
        terms = {"y": -error}
        for name, noise in [("transition", slope), ("emission", error)]:
            terms[name] = jnp.outer(noise, mean) - expected.get(name, 0)
            terms[f"{name}_cov"] = jnp.outer(noise, noise / 2) - expected.get(f"{name}_cov", 0)
            terms[f"{name}_offset"] = noise
        totals = {name: total + terms[name] for name, total in totals.items()}
        each = {name: term for name, term in terms.items() if name in wanted and name not in totals}
        return (before, totals), (mean[:reported] if reported else None, each)

    def ahead(inputs: Any) -> Array:
        (whiten, shifts, left), transition, emission = inputs
        sight = whiten @ emission
        onward = transition - transition @ shifts.mT @ sight
        curvatures = jax.vmap(square)(spans.roots(spans.Span(onward.mT, sight.mT)))
        if not is_rooted:
            return curvatures
        maps = onward, left.from_state @ left.from_next, left.from_innovation @ sight
        return jnp.concatenate([curvatures, parallel.prefixes(_after, tuple(part.mT for part in maps))[2]], 1)

    def converged(old: Array, new: Array) -> Array:
        return same_cov(old[:size], new[:size]) & (same_root(old[size:], new[size:]) if is_rooted else True)

    matrices = (forward.records, per_step(model.transition, 2), per_step(model.emission, 2))
    rows = size * (1 + is_rooted)
    dear = Recursion(curve, jnp.zeros((rows, size)), matrices, converged)
    totals = {name: jnp.zeros_like(part) for name, part in parts.items() if name not in varying}
    last, inputs = (jnp.zeros(rows), totals), (forward.mean, forward.innovation)
    (slope, totals), (mean, each), records, curvature = spans.settle(
        dear, ahead, step, last, inputs, schedule, reverse=True
    )
    total = jnp.where(schedule.hasty & jnp.isnan(slope[0]), jnp.nan, forward.log_likelihood)
    moments = Moments(None, None, total)
    if reported:
        covs, is_spoilt = records.table
        moments = Moments(mean, Runs(covs, records.rows), jnp.where(is_spoilt.any(), jnp.nan, total))
    if is_rooted:
        slope, curvature = _refined(slope, curvature, lower_root(model.initial_cov))
    start = {"initial_mean": slope, "initial_cov": (jnp.outer(slope, slope) - curvature) / 2}
    return Score(moments, {name: value for name, value in start.items() if name in wanted} | totals | each)


def _smoothed_cov(cov: Array, bend: Array, size: int) -> tuple[Array, Array]:
    """From a filtered covariance and the curvature in the filtered mean. Also whether digits were lost."""
    smoothed = cov - sandwich.sandwich(cov, cov)(bend)
    largest_terms = (jnp.abs(cov) * jnp.sqrt(jnp.abs(jnp.diagonal(bend)))[:, None]).sum(0) ** 2
    return smoothed[:size, :size], ~jnp.all(largest_terms <= most_loss(cov) * jnp.diagonal(smoothed))


def _after(earlier: tuple[Array, ...], later: tuple[Array, ...]) -> tuple[Array, ...]:
    """Two maps X ↦ A X B + C, one after the other."""
    left, right, offset = later
    return left @ earlier[0], earlier[1] @ right, left @ earlier[2] @ right + offset


def _refined(slopes: Array, curvatures: Array, root: Array) -> tuple[Array, Array]:
    """The slope and the curvature at the start, whose products with its root restore their small parts."""
    (slope, rooted_slope), (curvature, rooted) = jnp.split(slopes, 2), jnp.split(curvatures, 2)
    slope += rooted @ (rooted_slope - slope @ root)
    return slope, symmetric(curvature + (rooted - curvature @ root) @ rooted.T)
