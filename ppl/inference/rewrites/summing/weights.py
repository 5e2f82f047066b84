"""Totals of log weights over a leading axis of cases, and draws in proportion to them."""

from functools import reduce
from itertools import accumulate

import jax
import jax.numpy as jnp
from jax import Array

_UNROLLED = 8  # cases up to which slices are quicker than XLA's reductions over a leading axis


@jax.custom_jvp
def log_total(log_weights: Array) -> Array:
    """`logsumexp`, with a derivative of zero where every weight is zero."""
    return _normalised(log_weights)[0]


@log_total.defjvp
def _log_total_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    total, shares = _normalised(*primals)
    return total, (shares * tangents[0]).sum(0)


def draw(log_weights: Array, uniform: Array) -> Array:
    """The case at the quantile `uniform`."""
    weights, _ = _scaled(log_weights)
    running = jnp.stack(list(accumulate(weights))) if len(weights) <= _UNROLLED else jnp.cumsum(weights, 0)
    return (running[:-1] <= uniform * running[-1]).sum(0)


def _scaled(log_weights: Array) -> tuple[Array, Array]:
    peak = reduce(jnp.maximum, log_weights) if len(log_weights) <= _UNROLLED else log_weights.max(0)
    peak = jnp.where(peak == -jnp.inf, 0, peak)
    return jnp.exp(log_weights - peak), peak


def _normalised(log_weights: Array) -> tuple[Array, Array]:
    weights, peak = _scaled(log_weights)
    total = reduce(jnp.add, weights) if len(weights) <= _UNROLLED else weights.sum(0)
    return jnp.log(total) + peak, weights / jnp.where(total == 0, 1, total)
