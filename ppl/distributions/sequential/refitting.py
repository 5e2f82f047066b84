"""Weighted maximum likelihood for the emissions that have it in closed form."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core import runtime
from ppl.distributions.arrays import as_float
from ppl.distributions.base import Distribution
from ppl.distributions.continuous.exponential import Exponential
from ppl.distributions.continuous.normal import Normal
from ppl.distributions.discrete.bernoulli import Bernoulli
from ppl.distributions.discrete.categorical import Categorical
from ppl.distributions.discrete.poisson import Poisson
from ppl.distributions.linalg import cholesky, solve_lower
from ppl.distributions.multivariate.normal import MultivariateNormal
from ppl.distributions.sequential.emissions import seen_root
from ppl.distributions.wrappers.reshaped import unwrapped
from ppl.sequences.linalg import product, symmetric
from ppl.sequences.loops import sweep

Refit = Callable[[Any, Array, Array, Array], tuple[dict[str, Any], Array]]

_MOST_IN_TURN = 8  # states, for which adding up step by step beats writing out terms for a product
_MOST_CACHED = 2**18  # entries of the terms, up to which writing them out costs little
_BLOCK_ENTRIES = 2**12  # about, of a product that one core does within its own cache
_MOST_CANCELLED = 1e3  # how many times a variance may go into the square that is subtracted to give it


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


def averages(y: Array, weights: Array, powers: int = 1, centre: Array | float = 0.0) -> list[Array]:
    """Each state's weighted mean of `y - centre`, of its square and so on, over the values seen, or NaN."""

    def terms(values: Array) -> list[Array]:
        return [jnp.where(jnp.isnan(values), 0, (values - centre) ** power) for power in range(powers + 1)]

    def add(sums: list[Array], step: tuple[Array, Array]) -> tuple[list[Array], None]:
        shares = jnp.expand_dims(step[1], range(weights.ndim - 1, weights.ndim + y.ndim - 2))
        return [total + shares * term for total, term in zip(sums, terms(step[0]), strict=True)], None

    is_in_turn = weights.ndim == 1 or (weights.shape[1] <= _MOST_IN_TURN and y.size > _MOST_CACHED)
    if is_in_turn and not runtime.on_accelerator():
        zeros = [jnp.zeros(weights.shape[1:] + y.shape[1:])] * (powers + 1)
        (counts, *totals), _ = lax.scan(add, zeros, (y, weights))
    else:
        counts, *totals = (jnp.tensordot(weights, term, (0, 0)) for term in terms(y))
    return [total / counts for total in totals]


def _or_else(new: Array, old: Array) -> Array:
    return jnp.where(jnp.isnan(new), old, new)


def _by_mean(name: str, from_mean: Callable[[Array], Array]) -> Refit:
    def refit(emission: Distribution, y: Array, weights: Array, _: Array) -> tuple[dict[str, Any], Array]:
        mean = _or_else(averages(y, weights)[0], emission.mean)
        return {name: from_mean(mean)}, jnp.zeros(weights.shape[1], bool)

    return refit


def _normal(emission: Distribution, y: Array, weights: Array, floor: Array) -> tuple[dict[str, Any], Array]:
    """Moments about one centre are matrix products. If that costs digits, each state gets its own centre."""

    def about(centre: Array, weights: Array) -> tuple[Array, Array]:
        shift, square = averages(y, weights, 2, centre)
        return centre + shift, square - shift**2

    centre = emission.mean.mean(0)
    mean, variance = about(centre, weights)
    mean, variance = lax.cond(
        jnp.any((mean - centre) ** 2 > _MOST_CANCELLED * variance),
        lambda: lax.map(lambda state: about(*state), (mean, weights.T)),
        lambda: (mean, variance),
    )
    mean, variance = _or_else(mean, emission.mean), _or_else(variance, emission.variance)
    floored = (variance <= floor).reshape(len(mean), -1).any(1)
    return {"loc": mean, "scale": jnp.sqrt(jnp.maximum(variance, floor))}, floored


def _multivariate_normal(
    emission: Any, y: Array, weights: Array, floor: Array
) -> tuple[dict[str, Any], Array]:
    is_complete, is_blank = ~jnp.isnan(y).any(1), jnp.isnan(y).all(1)
    has_gaps, units = jnp.any(~is_complete & ~is_blank), jnp.sqrt(jnp.outer(floor, floor))
    complete = jnp.where(is_blank[:, None], 0, y)

    def moments(values: Array, shares: Array) -> tuple[Array, Array]:
        def add(total: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
            errors = (block[0] - mean) * jnp.sqrt(block[1])[:, None]
            return total + errors.T @ errors, None

        mean, rows = shares @ values, math.gcd(len(y), 1 << (_BLOCK_ENTRIES // y.shape[1]).bit_length())
        blocks = values.reshape(-1, rows, y.shape[1]), shares.reshape(-1, rows)
        return mean, lax.scan(add, jnp.zeros(units.shape), blocks)[0]

    def with_gaps(shares: Array, mean: Array, cov: Array) -> tuple[Array, Array]:
        """What is unseen has its mean given the rest, and adds its covariance given the rest."""

        def fill(total: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            (value, share), seen = step, ~jnp.isnan(step[0])
            known = jnp.where(seen[:, None], jnp.column_stack([value - mean, cov]), 0)
            whitened = solve_lower(seen_root(cov, seen), known)
            explained = product(whitened[:, 1:].T, whitened)
            left = jnp.where(seen[:, None] | seen, 0, cov - explained[:, 1:])
            return total + share * left, jnp.where(seen, value, mean + explained[:, 0])

        unexplained, filled = sweep(fill, jnp.zeros_like(cov), (y, shares), len(y), len(y))
        new_mean, spread = moments(filled, shares)
        return new_mean, spread + unexplained

    def lifted(cov: Array) -> Array:
        values, vectors = jnp.linalg.eigh(cov / units)
        return cov + (vectors * jnp.maximum(1 - values, 0)) @ vectors.T * units

    def refit_state(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        weight, *old = state
        total = weight.sum()
        new = lax.cond(
            has_gaps, with_gaps, lambda shares, *_: moments(complete, shares), weight / total, *old
        )
        mean, cov = (jnp.where(total > 0, *pair) for pair in zip(new, old, strict=True))
        floored = ~jnp.all(jnp.diagonal(cholesky(cov / units - np.eye(len(cov)))) > 0)
        return mean, symmetric(lax.cond(floored, lifted, lambda same: same, cov)), floored

    family: Any = unwrapped(emission)
    old = jnp.broadcast_to(family.covariance_matrix, (weights.shape[1], *units.shape))
    mean, cov, floored = lax.map(refit_state, (jnp.where(is_blank, 0, weights.T), emission.mean, old))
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
