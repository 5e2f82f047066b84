"""Means and variances of scalar distributions that have no formula for them."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.distributions.arrays import floats, jit_family
from ppl.distributions.base import Distribution

_LOG_NEGLIGIBLE = -45.0


def moments(family: Distribution) -> tuple[Array, Array]:
    """The mean and the variance, each NaN if it is infinite or the quadrature does not settle."""
    return _by_summing(family) if family.support.is_discrete else _by_quadrature(family)


@jit_family
def _by_summing(family: Distribution) -> tuple[Array, Array]:
    rare, sure = floats(_LOG_NEGLIGIBLE, 0.0)
    first, last = family.invert_tails(rare, sure), family.invert_tails(sure, rare)

    def add(offset: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        total, mean, squares = state
        x = first + offset
        weight = jnp.exp(family.log_prob(x))
        share = weight / jnp.where(total + weight > 0, total + weight, 1)
        return total + weight, mean + share * (x - mean), squares + total * share * (x - mean) ** 2

    count = jnp.nan_to_num(last - first, posinf=0).max().astype(int) + 1
    total, mean, squares = lax.fori_loop(0, count, add, (jnp.zeros(family.batch_shape),) * 3)
    return mean, squares / total


def _by_quadrature(family: Distribution) -> tuple[Array, Array]:
    """The tanh-sinh rule on the quantile function, which finds the mass wherever it lies."""
    steps = np.linspace(-5, 5, 321).reshape(-1, *[1] * len(family.batch_shape))
    log_cdf, log_sf = (-np.logaddexp(0, sign * np.pi * np.sinh(steps)) for sign in (-1, 1))
    weights = np.cosh(steps) * np.exp(log_cdf + log_sf)
    quantiles = family.invert_tails(*floats(log_cdf, log_sf))

    def average(values: Array) -> Array:
        terms = values * (weights / weights.sum())
        error = abs(terms[::2].sum(0) - terms[1::2].sum(0)) + 1e6 * (abs(terms[0]) + abs(terms[-1]))
        return jnp.where(error <= 1e-3 * abs(terms).sum(0), terms.sum(0), jnp.nan)

    mean = average(quantiles)
    return mean, average((quantiles - mean) ** 2)
