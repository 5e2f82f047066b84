"""The gradient of a linear-Gaussian log likelihood, by Durbin and Koopman's disturbance smoother.

Its r and N are the `slope` and the `curvature`, less its sign, of the log likelihood in a predicted mean.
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
from ppl.sequences.kalman_forward import STEP_NDIM, Moments, StateSpace, run_forward, step_back
from ppl.sequences.linalg import product, symmetric
from ppl.sequences.loops import Recursion, Runs, Schedule, per_step

_SENSITIVE = {"initial_mean", "initial_cov", "transition", "emission"}


class Score(NamedTuple):
    moments: Moments
    gradient: dict[str, Array]


class _Update(NamedTuple):
    """What the filter records of a step: the state's covariance afterwards, or else its rotations."""

    whiten: Array
    shifts: Array
    spread: Any

    @classmethod
    def of(cls, gain: Gain, spread: Any) -> "_Update":
        return cls(jnp.where(gain.is_redundant[:, None], 0, gain.whiten), gain.shift.T, spread)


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
    model: StateSpace, y: Array, schedule: Schedule, wanted: Collection[str], *, with_moments: bool = False
) -> Score:
    """The gradients in the `wanted` parts of the model, among which "y" may be named.

    A hasty run can give the smoother's moments too. It finds covariances by subtraction, and gives a log
    likelihood of NaN if that costs a quarter of their digits.
    """
    is_rooted = not (schedule.hasty or _SENSITIVE.isdisjoint(wanted))
    forward = run_forward(model, y, schedule, _Update.of, with_undo=is_rooted)
    size, pull = len(model.initial_mean), sandwich.each_step(model.transition.mT)
    parts = {name: getattr(model, name) for name in StateSpace._fields[2:] if name in wanted}
    varying = {name for name, part in parts.items() if part.ndim > STEP_NDIM[name]}

    def curve(following: Array, inputs: Any) -> tuple[Array, Any, Any]:
        """The state is the curvature, and below it any product with the predicted root."""
        (whiten, shifts, spread), transition, emission = inputs
        curvature, rooted = following[:size], following[size:]
        bend, sight = pull(transition.T, curvature), product(whiten, emission)
        bent = product(shifts, bend)
        inner = product(shifts, bent.T)
        before = bend - product(sight.T, bent) + product((sight - bent + product(inner, sight)).T, sight)
        if is_rooted:
            within = product(rooted, spread.from_next.T)
            coupling = product(within, spread.root.T)
            kept = product(product(transition.T, within), spread.from_state.T)
            rooted = kept + product(sight.T, spread.from_innovation.T - product(shifts, kept))
            before = jnp.concatenate([before, rooted])
        else:
            coupling = product(product(curvature, transition), spread)
        expected = {
            "transition": coupling,
            "transition_cov": curvature / 2,
            "emission": product(whiten.T, shifts - product(product(shifts, transition.T), coupling)),
            "emission_cov": product(whiten.T, whiten + product(inner, whiten)) / 2,
        }
        expected = {name: value for name, value in expected.items() if name in parts}
        return before, (*inputs, expected), _smoothed_cov(spread, bend) if with_moments else None

    def step(carry: Any, given: Any, inputs: tuple[Array, Array]) -> tuple[Any, Any]:
        """The state is the slope, and after it any product with the predicted root."""
        (following, totals), ((whiten, shifts, spread), transition, emission, expected) = carry, given
        slope, rooted = following[:size], following[size:]
        pulled = slope @ transition
        error = (inputs[1] - shifts @ pulled) @ whiten
        before = error @ emission + pulled
        if is_rooted:
            rooted, mean = step_back(rooted, spread, (*inputs, None))
            before = jnp.concatenate([before, rooted])
        else:
            mean = inputs[0] + spread @ pulled
        terms = {"y": -error}
        for name, noise in [("transition", slope), ("emission", error)]:
            terms[name] = jnp.outer(noise, mean) - expected.get(name, 0)
            terms[f"{name}_cov"] = jnp.outer(noise, noise / 2) - expected.get(f"{name}_cov", 0)
            terms[f"{name}_offset"] = noise
        totals = {name: total + terms[name] for name, total in totals.items()}
        each = {name: term for name, term in terms.items() if name in wanted and name not in totals}
        return (before, totals), (mean if with_moments else None, each)

    def ahead(inputs: Any) -> Array:
        (whiten, shifts, spread), transition, emission = inputs
        sight = whiten @ emission
        onward = transition - transition @ shifts.mT @ sight
        curvatures = jax.vmap(square)(spans.roots(spans.Span(onward.mT, sight.mT)))
        if not is_rooted:
            return curvatures
        maps = onward, spread.from_state @ spread.from_next, spread.from_innovation @ sight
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
    moments = Moments(None, None, forward.log_likelihood)
    if with_moments:
        covs, is_spoilt = records.table
        total = jnp.where(is_spoilt.any(), jnp.nan, forward.log_likelihood)
        moments = Moments(mean, Runs(covs, records.rows), total)
    if is_rooted:
        slope, curvature = _refined(slope, curvature, lower_root(model.initial_cov))
    start = {"initial_mean": slope, "initial_cov": (jnp.outer(slope, slope) - curvature) / 2}
    return Score(moments, {name: value for name, value in start.items() if name in wanted} | totals | each)


def _smoothed_cov(cov: Array, bend: Array) -> tuple[Array, Array]:
    """From a filtered covariance and the curvature in the filtered mean. Also whether digits were lost."""
    smoothed = cov - sandwich.sandwich(cov, cov)(bend)
    largest_terms = (jnp.abs(cov) * jnp.sqrt(jnp.abs(jnp.diagonal(bend)))[:, None]).sum(0) ** 2
    return smoothed, ~jnp.all(largest_terms <= most_loss(cov) * jnp.diagonal(smoothed))


def _after(earlier: tuple[Array, ...], later: tuple[Array, ...]) -> tuple[Array, ...]:
    """Two maps X ↦ A X B + C, one after the other."""
    left, right, offset = later
    return left @ earlier[0], earlier[1] @ right, left @ earlier[2] @ right + offset


def _refined(slopes: Array, curvatures: Array, root: Array) -> tuple[Array, Array]:
    """The slope and the curvature at the start, whose products with its root restore their small parts."""
    (slope, rooted_slope), (curvature, rooted) = jnp.split(slopes, 2), jnp.split(curvatures, 2)
    slope += rooted @ (rooted_slope - slope @ root)
    return slope, symmetric(curvature + (rooted - curvature @ root) @ rooted.T)
