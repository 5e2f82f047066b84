"""Weighted maximum likelihood for the emissions that have it in closed form."""

from collections.abc import Callable
from functools import partial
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
from ppl.distributions.linalg import cholesky, seen_root, solve_lower
from ppl.distributions.multivariate.normal import MultivariateNormal
from ppl.distributions.sequential.blocks import Steps, by_state
from ppl.distributions.sequential.moments import averages, means_and_covariances
from ppl.distributions.wrappers.reshaped import unwrapped
from ppl.sequences.linalg import pick, product, put, symmetric
from ppl.sequences.loops import sweep

Fitted = tuple[dict[str, Any], Array]
"""A family's parameters, and which states' variance is at the floor."""
Refit = Callable[[Any, Steps, Array, Array], Fitted]

_MOST_CANCELLED = 1e3  # how many times a variance may go into the square that is subtracted to give it


def has_closed_form(emission: Distribution) -> bool:
    family = unwrapped(emission)
    if type(family) not in _CLOSED_FORMS:
        return False
    return emission is family or not family.event_shape or len(emission.event_shape) == 1


def refit(
    emission: Distribution, steps: Steps, weights: Array, floor: Array, hasty: bool
) -> tuple[Distribution, Array]:
    """The best emission for steps with these `weights` (T, K), and which states' variance is at `floor`.

    A state with no weight keeps its parameters. If `hasty`, a covariance matrix may end below the floor,
    which spares a factorisation and a call to LAPACK. `log_table_above` then says so.
    """
    family = unwrapped(emission)
    parameters, floored = _CLOSED_FORMS[type(family)](emission, steps, weights, floor)
    if type(family) is MultivariateNormal and not hasty:
        lift = partial(_lifted, floor=floor)
        parameters["covariance_matrix"], floored = lax.map(lift, parameters["covariance_matrix"])
    fitted = type(family)(**parameters)
    return fitted.to_event(len(emission.event_shape) - len(family.event_shape)), floored


def _or_else(new: Array, old: Array) -> Array:
    return jnp.where(jnp.isnan(new), old, new)


def _by_mean(name: str, from_mean: Callable[[Array], Array]) -> Refit:
    def refit(emission: Distribution, steps: Steps, weights: Array, _: Array) -> Fitted:
        mean = _or_else(averages(steps, weights)[0], emission.mean)
        return {name: from_mean(mean)}, jnp.zeros(weights.shape[1], bool)

    return refit


def _normal(emission: Distribution, steps: Steps, weights: Array, floor: Array) -> Fitted:
    """Moments about one centre are matrix products. If that costs digits, each state gets its own centre."""

    def about(centre: Array, weights: Array) -> tuple[Array, Array]:
        shift, square = averages(steps, weights, 2, centre)
        return centre + shift, square - shift**2

    centre = emission.mean.mean(0)
    mean, variance = about(centre, weights)
    mean, variance = lax.cond(
        jnp.any((mean - centre) ** 2 > _MOST_CANCELLED * variance),
        lambda: tuple(part[:, 0] for part in by_state(about, mean, weights.T[..., None])),
        lambda: (mean, variance),
    )
    mean, variance = _or_else(mean, emission.mean), _or_else(variance, emission.variance)
    floored = (variance <= floor).reshape(len(mean), -1).any(1)
    return {"loc": mean, "scale": jnp.sqrt(jnp.maximum(variance, floor))}, floored


def _multivariate_normal(emission: Any, steps: Steps, weights: Array, _: Array) -> Fitted:
    y, whole = steps.y, steps._replace(may_have_gaps=False)

    def with_gaps(shares: Array, mean: Array, cov: Array) -> tuple[Array, Array]:
        """What is unseen has its mean given the rest, and adds its covariance given the rest."""

        def fill(total: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            (value, share), seen = step, ~jnp.isnan(step[0])
            known = jnp.where(seen[:, None], jnp.column_stack([value - mean, cov]), 0)
            whitened = solve_lower(seen_root(cov, seen), known)
            explained = product(whitened[:, 1:].T, whitened)
            left = jnp.where(seen[:, None] | seen, 0, cov - explained[:, 1:])
            return total + share * left, jnp.where(seen, value, mean + explained[:, 0])

        unexplained, filled = sweep(fill, jnp.zeros_like(cov), (y, shares), len(y), steps.length)
        means, spreads = means_and_covariances(whole._replace(y=filled), shares[:, None], mean[None])
        return means[0], spreads[0] + unexplained

    family: Any = unwrapped(emission)
    old_cov = jnp.broadcast_to(family.covariance_matrix, (*emission.shape, y.shape[1]))
    old = as_float(emission.mean), old_cov
    if steps.may_have_gaps:
        is_blank = jnp.isnan(y).all(1, keepdims=True)
        weights = jnp.where(is_blank, 0, weights)
        mean, cov = lax.cond(
            jnp.any(jnp.isnan(y) & ~is_blank),
            lambda: lax.map(lambda state: with_gaps(*state), ((weights / weights.sum(0)).T, *old)),
            lambda: means_and_covariances(whole._replace(y=jnp.where(is_blank, 0, y)), weights, old[0]),
        )
    else:
        mean, cov = means_and_covariances(steps, weights, old[0])
    is_used = weights.sum(0)[:, None] > 0
    mean, cov = jnp.where(is_used, mean, old[0]), symmetric(jnp.where(is_used[..., None], cov, old[1]))
    return {"loc": mean, "covariance_matrix": cov}, jnp.zeros(len(mean), bool)


def _lifted(cov: Array, floor: Array) -> tuple[Array, Array]:
    """`cov`, raised to the floor in any direction where it is below, and whether there was one."""
    units = jnp.outer(jnp.sqrt(floor), jnp.sqrt(floor))

    def lift() -> Array:
        values, vectors = jnp.linalg.eigh(cov / units)
        return symmetric(cov + (vectors * jnp.maximum(1 - values, 0)) @ vectors.T * units)

    is_below = ~jnp.all(jnp.diagonal(cholesky(cov / units - np.eye(len(cov)))) > 0)
    return lax.cond(is_below, lift, lambda: cov), is_below


def _categorical(emission: Any, steps: Steps, weights: Array, _: Array) -> Fitted:
    family: Any = unwrapped(emission)
    symbols = jnp.where(jnp.isnan(steps.y), family.size, steps.y).astype(int).reshape(len(weights), -1)

    def add(counts: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        symbol, shares = step
        return put(counts, symbol, pick(counts, symbol) + shares), None

    def count(column: Array) -> Array:
        """On a CPU, a scatter doubles the time of a short fit."""
        zeros = jnp.zeros((family.size + 1, weights.shape[1]))
        if runtime.on_accelerator():
            return zeros.at[column].add(weights)[:-1]
        return sweep(add, zeros, (column, weights), len(column), steps.length)[0][:-1]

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
