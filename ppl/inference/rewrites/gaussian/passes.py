"""The Kalman kernels, for independent series whose start may be flat in some directions.

A flat start is exact, after de Jong (1991): the filter carries the mean's slopes in the flat unknowns
beside it, and those unknowns are then integrated out by least squares.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl.inference.rewrites.gaussian.algebra import covariance, integrate, is_lost
from ppl.sequences import kalman
from ppl.sequences.gaussian import Gaussian, lower_root, plan_update, predict
from ppl.sequences.kalman_forward import STEP_NDIM, Moments, StateSpace
from ppl.sequences.loops import pad_moves, per_step, sweep

_NEGLIGIBLE = 1e-11  # information, as a share of what all the steps give


class Series(NamedTuple):
    """The first state has `flat @ b` added to it, with b flat. Arrays have a first axis of series."""

    space: StateSpace
    y: Array
    flat: Array


def _for_each_series(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def mapped(*arguments: Any, **options: Any) -> Any:
        one = partial(function, **options)
        if len(arguments[0].y) > 1:
            return lax.map(lambda each: one(*each), arguments)
        return jax.tree.map(lambda part: part[None], one(*jax.tree.map(lambda part: part[0], arguments)))

    return mapped


@jax.jit
@_for_each_series
def log_evidence(series: Series) -> Array:
    return _flat_posterior(series)[1] if series.flat.size else kalman.log_likelihood(series.space, series.y)


@jax.jit
@_for_each_series
def smoothed(series: Series) -> Moments:
    if not series.flat.size:
        return kalman.smooth(series.space, series.y)
    centred, levers, evidence = _centred(series)
    mean, cov, _ = kalman.smooth(centred, series.y)
    return Moments(mean, cov + covariance(levers), evidence)


@partial(jax.jit, static_argnames="count")
@_for_each_series
def paths(series: Series, key: Array, *, count: int) -> Array:
    if not series.flat.size:
        return kalman.sample_paths(key, series.space, series.y, count)
    (centred, levers, _), (first, second) = _centred(series), jax.random.split(key)
    shifts = jnp.einsum("tdk,nk->ntd", levers, jax.random.normal(first, (count, levers.shape[-1])))
    return kalman.sample_paths(second, centred, series.y, count) + shifts


@jax.jit
@_for_each_series
def filtered(series: Series) -> tuple[Array, Array, Array]:
    """Means, covariances, and (steps, d, k) directions in which the state is still flat."""
    if not series.flat.size:
        mean, cov, _ = kalman.filter(series.space, series.y)
        return mean, cov, jnp.zeros((*mean.shape, 0))
    means, cov, errors, _ = _with_slopes(series)
    products = jnp.cumsum(errors.mT @ errors, axis=0)
    scale = lax.rsqrt(jnp.diagonal(products[-1])[1:])
    information, directions = jnp.linalg.eigh(scale[:, None] * products[:, 1:, 1:] * scale)
    directions, is_flat = scale[:, None] * directions, (information <= _NEGLIGIBLE)[:, None]
    root = jnp.where(is_flat, 0, directions * lax.rsqrt(information)[:, None])
    slopes = means[..., 1:]
    mean = means[..., 0] - (slopes @ covariance(root) @ products[:, 1:, :1])[..., 0]
    unseen = jnp.where(is_flat, slopes @ directions, 0)
    is_real = unseen**2 > _NEGLIGIBLE * jnp.square(slopes * scale).sum(-1, keepdims=True)
    return mean, cov + covariance(slopes @ root), jnp.where(is_real, unseen, 0)


def _with_slopes(series: Series) -> tuple[Array, Array, Array, Array]:
    """Filtered means, covariances, innovations and log normalisers. Slopes follow values on a last axis."""
    space, y, flat = series
    is_value = jnp.arange(1 + flat.shape[1]) == 0

    def step(state: Gaussian, inputs: Any) -> tuple[Gaussian, Any]:
        value, transition, transition_cov, transition_offset, emission, emission_cov, emission_offset = inputs
        seen = ~jnp.isnan(value)
        gain = plan_update(state.root, emission, lower_root(emission_cov), seen)
        target = jnp.where(seen, jnp.where(seen, value, 0) - emission_offset, 0)
        errors = gain.whiten @ (target[:, None] * is_value - emission @ state.mean)
        state = Gaussian(state.mean + gain.shift @ errors, gain.root)
        following = predict(state, transition, transition_cov, transition_offset[:, None] * is_value)
        return following, (state.mean, state.cov, errors, gain.log_scale)

    parts = [
        per_step(pad_moves(getattr(space, name), STEP_NDIM[name], len(y)), STEP_NDIM[name])
        for name in StateSpace._fields[2:]
    ]
    first = Gaussian(jnp.column_stack([space.initial_mean, flat]), lower_root(space.initial_cov))
    return sweep(step, first, (y, *parts), len(y))[1]


def _flat_posterior(series: Series) -> tuple[Gaussian, Array]:
    *_, errors, log_scales = _with_slopes(series)
    errors = errors.reshape(-1, errors.shape[-1])
    found = integrate(errors[:, 1:], errors[:, 0])
    evidence = log_scales.sum() + found.log_volume - jnp.square(found.residuals).sum() / 2
    is_improper = is_lost(found.pivots, jnp.square(errors[:, 1:]).sum(0)).any() & jnp.isfinite(errors).all()
    return found.posterior, jnp.where(is_improper, jnp.inf, evidence)


def _centred(series: Series) -> tuple[StateSpace, Array, Array]:
    """The model with the flat unknowns at their mean, the root that they add to each state, the evidence."""
    (space, y, flat), (posterior, evidence) = series, _flat_posterior(series)
    unforced = space._replace(transition_offset=jnp.zeros(len(flat)), emission_offset=jnp.zeros(y.shape[1:]))
    levers = lax.map(
        lambda start: kalman.smooth(unforced._replace(initial_mean=start), y * 0).mean,
        (flat @ posterior.root).T,
    )
    centred = space._replace(initial_mean=space.initial_mean + flat @ posterior.mean)
    return centred, jnp.moveaxis(levers, 0, -1), evidence
