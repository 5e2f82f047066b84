"""The emissions of a hidden Markov model: their log densities, and their weighted maximum likelihood."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ppl.distributions.arrays import as_float, last_axes, sum_last
from ppl.distributions.base import Distribution
from ppl.distributions.continuous.exponential import Exponential
from ppl.distributions.continuous.normal import Normal
from ppl.distributions.discrete.bernoulli import Bernoulli
from ppl.distributions.discrete.categorical import Categorical
from ppl.distributions.discrete.poisson import Poisson
from ppl.distributions.multivariate.normal import MultivariateNormal
from ppl.distributions.wrappers.reshaped import Reshaped
from ppl.sequences.loops import sweep

Refit = Callable[[Any, Array, Array, Array], tuple[dict[str, Any], Array]]


def unwrapped(emission: Distribution) -> Distribution:
    """The family inside any `to_event` and `expand`."""
    return unwrapped(emission.base) if isinstance(emission, Reshaped) else emission


def log_table(emission: Distribution, y: Array) -> Array:
    """The log density of each step of `y` in each state, (..., T, K), with the missing parts left out."""
    family, step_ndim = unwrapped(emission), len(emission.event_shape)
    time, event_ndim = y.ndim - step_ndim - 1, len(family.event_shape)
    # Time goes first, so that the other leading axes meet the emission's own.
    spare = max(len(emission.batch_shape) - 1 - time, 0)
    y = jnp.expand_dims(jnp.moveaxis(y, time, 0), (*range(1, spare + 1), spare + time + 1))
    is_missing = jnp.isnan(y).all(last_axes(event_ndim), keepdims=True)
    terms = family.log_prob(jnp.where(is_missing, 1, y))
    table = sum_last(jnp.where(is_missing.squeeze(last_axes(event_ndim)), 0, terms), step_ndim - event_ndim)
    table = jnp.broadcast_to(table, jnp.broadcast_shapes(table.shape, emission.batch_shape))
    return jnp.moveaxis(table, 0, -2)


def has_closed_form(emission: Distribution) -> bool:
    family = unwrapped(emission)
    return type(family) in _CLOSED_FORMS and (not family.event_shape or len(emission.event_shape) == 1)


def refit(emission: Distribution, y: Array, weights: Array, floor: Array) -> tuple[Distribution, Array]:
    """The best emission for steps with these `weights` (T, K), and which states' variance is at `floor`.

    A state with no weight keeps its parameters.
    """
    family = unwrapped(emission)
    parameters, floored = _CLOSED_FORMS[type(family)](emission, as_float(y), weights, floor)
    fitted = type(family)(**parameters)
    return fitted.to_event(len(emission.event_shape) - len(family.event_shape)), floored


def _average(
    y: Array, weights: Array, otherwise: Array, of: Callable[[Array], Array] = jnp.positive
) -> Array:
    """The weighted mean in each state of `of(value)`, over the values of `y` that are not NaN."""

    def add(sums: tuple[Array, Array], step: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        value, weight = step
        weight = jnp.where(jnp.isnan(value), 0, jnp.expand_dims(weight, range(1, y.ndim)))
        return (sums[0] + weight, sums[1] + weight * of(jnp.where(jnp.isnan(value), 0, value))), None

    zeros = jnp.zeros((weights.shape[1], *y.shape[1:]))
    (counts, totals), _ = sweep(add, (zeros, zeros), (y, weights), len(y), len(y))
    return jnp.where(counts > 0, totals / counts, otherwise)


def _by_mean(name: str, from_mean: Callable[[Array], Array]) -> Refit:
    def refit(emission: Distribution, y: Array, weights: Array, _: Array) -> tuple[dict[str, Any], Array]:
        return {name: from_mean(_average(y, weights, emission.mean))}, jnp.zeros(weights.shape[1], bool)

    return refit


def _normal(emission: Distribution, y: Array, weights: Array, floor: Array) -> tuple[dict[str, Any], Array]:
    mean = _average(y, weights, emission.mean)
    variance = _average(y, weights, emission.variance, lambda value: (value - mean) ** 2)
    floored = (variance <= floor).reshape(len(mean), -1).any(1)
    return {"loc": mean, "scale": jnp.sqrt(jnp.maximum(variance, floor))}, floored


def _multivariate_normal(
    emission: Any, y: Array, weights: Array, floor: Array
) -> tuple[dict[str, Any], Array]:
    mean = _average(y, weights, emission.mean)
    seen = ~jnp.isnan(y[:, :1])
    units = jnp.sqrt(jnp.outer(floor, floor))

    def spread(state: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        centre, weight, old = state
        errors, weight = jnp.where(seen, y - centre, 0), jnp.where(seen, weight[:, None], 0)
        cov = jnp.where(weight.sum() > 0, (weight * errors).T @ errors / weight.sum(), old)
        values, vectors = jnp.linalg.eigh(cov / units)
        cov += (vectors * jnp.maximum(1 - values, 0)) @ vectors.T * units
        return (cov + cov.T) / 2, values[0] <= 1

    old = jnp.broadcast_to(emission.covariance_matrix, (len(mean), *units.shape))
    cov, floored = lax.map(spread, (mean, weights.T, old))
    return {"loc": mean, "covariance_matrix": cov}, floored


def _categorical(emission: Any, y: Array, weights: Array, _: Array) -> tuple[dict[str, Any], Array]:
    family: Any = unwrapped(emission)
    symbols = jnp.where(jnp.isnan(y), family.size, y).astype(int).reshape(len(y), -1)

    def count(column: Array) -> Array:
        return jnp.zeros((family.size, weights.shape[1])).at[column].add(weights, mode="drop")

    counts = jnp.moveaxis(lax.map(count, symbols.T), -1, 0).reshape(*emission.shape, family.size)
    totals = counts.sum(-1, keepdims=True)
    probs = jnp.where(totals > 0, counts / totals, as_float(family.probs))
    return {"probs": probs, "states": family.states}, jnp.zeros(weights.shape[1], bool)


_CLOSED_FORMS: dict[type, Refit] = {
    Bernoulli: _by_mean("probs", lambda mean: jnp.minimum(mean, 1)),
    Categorical: _categorical,
    Exponential: _by_mean("rate", jnp.reciprocal),
    MultivariateNormal: _multivariate_normal,
    Normal: _normal,
    Poisson: _by_mean("rate", jnp.positive),
}
