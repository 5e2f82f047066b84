"""Elementary functions whose values and gradients stay right at zero and at infinity."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl.distributions.arrays import Numeric

LOG_2 = math.log(2)
LOG_PI = math.log(math.pi)
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_STIRLING = (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)  # the highest power first

Tails = tuple[Array, Array]
"""log P(X ≤ x) and log P(X > x). Carrying both keeps whichever is small accurate."""


@jax.custom_jvp
def safe_log(x: Array) -> Array:
    """`log`, with a finite derivative at zero, so that an unused logarithm cannot spoil a gradient."""
    return jnp.log(x)


@safe_log.defjvp
def _safe_log_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    return safe_log(x), dx / jnp.where(x == 0, 1, x)


def xlogy(power: Array, x: Array) -> Array:
    """log(x ** power), taking 0 ** 0 as 1. A negative `x` gives NaN."""
    return _log_power(power, x == 0, safe_log(x))


def xlog1my(power: Array, x: Array) -> Array:
    """log((1 - x) ** power), accurate for small `x`."""
    return _log_power(power, x == 1, jnp.log1p(-jnp.where(x == 1, 0, x)))


def _log_power(power: Array, at_zero: Array, log_x: Array) -> Array:
    limit = jnp.where(power == 0, 0.0, lax.stop_gradient(power) * -jnp.inf)
    return jnp.where(at_zero, limit, power * jnp.where(at_zero, 0, log_x))


def log_indicator(condition: Numeric) -> Array:
    return jnp.where(condition, 0.0, -jnp.inf)


@jax.custom_jvp
def log_sigmoid(x: Array) -> Array:
    """log(1 / (1 + exp(-x))). Value and derivative share one exponential."""
    return jnp.minimum(x, 0) - jnp.log1p(jnp.exp(-jnp.abs(x)))


@log_sigmoid.defjvp
def _log_sigmoid_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    positive = x > 0  # one test for every branch, so that second derivatives are right at zero
    small = jnp.exp(jnp.where(positive, -x, x))
    return jnp.where(positive, 0, x) - jnp.log1p(small), dx * (jnp.where(positive, small, 1) / (1 + small))


def log_trials(logits: Array, successes: Numeric, failures: Numeric) -> Array:
    """The log probability of one sequence of trials with these counts."""
    # Every trial pays for the likelier outcome, and the unlikely ones pay |logits| more.
    size, unlikely = jnp.where(logits > 0, logits, -logits), jnp.where(logits > 0, failures, successes)
    return (successes + failures) * log_sigmoid(size) - unlikely * jnp.where(unlikely == 0, 0, size)


def log1mexp(x: Array) -> Array:
    """log(1 - exp(x)) for x ≤ 0 (Mächler, 2012)."""
    near = x > -LOG_2
    return jnp.where(near, safe_log(-jnp.expm1(x)), jnp.log1p(-jnp.exp(jnp.where(near, -1, x))))


def log_difference(larger: Array, smaller: Array) -> Array:
    """log(exp(larger) - exp(smaller)), and minus infinity if that difference is not positive."""
    empty = larger <= smaller
    return jnp.where(empty, -jnp.inf, larger + log1mexp(jnp.where(empty, -1, smaller - larger)))


def log_sum_exp(x: Array, axis: int = -1) -> Array:
    """As `jax.nn.logsumexp`, but with a finite gradient when every term is minus infinity."""
    peak = lax.stop_gradient(x).max(axis, keepdims=True)
    peak = jnp.where(jnp.isfinite(peak), peak, 0)
    return safe_log(jnp.exp(x - peak).sum(axis)) + peak.squeeze(axis)


def log_add(a: Array, b: Array) -> Array:
    return log_sum_exp(jnp.stack(jnp.broadcast_arrays(a, b)), axis=0)


@jax.jit
def log_gamma(x: Array) -> Array:
    """`lgamma` of a parameter: NaN unless it is positive, so that a sampler rejects an invalid value.

    This is Stirling's series, ten steps up for a small argument. `lax.lgamma` is a library call, which is not
    vectorised, and splits a sampler's loop into separate kernels.
    """
    is_small = x < 10
    small = jnp.where(is_small, x, 1)
    pair = small * (small + 9)  # (x + k)(x + 9 - k) is this plus k(9 - k)
    product = pair * (pair + 8) * (pair + 14) * (pair + 18) * (pair + 20)
    z = jnp.where(is_small, x + 10, x)
    inverse, series = 1 / z, jnp.zeros_like(z)
    for coefficient in _STIRLING:
        series = coefficient + inverse * inverse * series
    value = (z - 0.5) * (jnp.log(z) - 1) + (LOG_SQRT_2PI - 0.5) + inverse * series
    return jnp.where(x > 0, value - jnp.where(is_small, jnp.log(product), 0), jnp.nan)


def log_factorial(count: Numeric) -> Array:
    return lax.lgamma(count + 1)


def log_rising(x: Array, count: Numeric) -> Array:
    """log Γ(x + count) - log Γ(x) for count ≥ 0, by Stirling's series where the difference would cancel."""
    large = x > 1e4
    big = jnp.where(large, x, 1e4)
    series = (big - 0.5) * jnp.log1p(count / big) + count * (jnp.log(big + count) - 1)
    series -= count / (12 * big * (big + count))
    return jnp.where(large, series, log_gamma(x + count) - log_gamma(x))


def log_beta(a: Array, b: Array) -> Array:
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


def tails_from(log_tail: Array, is_lower: Numeric) -> Tails:
    """Both tails, given the one that is known accurately."""
    rest = log1mexp(log_tail)
    return jnp.where(is_lower, log_tail, rest), jnp.where(is_lower, rest, log_tail)
