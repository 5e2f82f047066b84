"""Logarithms of the incomplete gamma and beta functions, differentiable in every argument.

JAX's own underflow in the tails, and its incomplete beta has no derivative in the shape parameters.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl.distributions.special import Tails, log_gamma, log_rising, tails_from, xlog1my, xlogy

Terms = Callable[..., tuple[Array, Array]]
"""(n, *parameters) -> (aₙ, bₙ) of b₀ + a₁ / (b₁ + a₂ / (b₂ + ...))."""

_MOST_TERMS = 1_000_000


@jax.jit
def gamma_tails(a: Array, x: Array) -> Tails:
    """Both tails at `x` of the gamma distribution with shape `a` and rate one."""
    a, x = jnp.broadcast_arrays(a, jnp.minimum(x, jnp.finfo(x.dtype).max / 16))
    is_lower = _below_gamma_switch(a, x)
    fraction = _continued_fraction(_gamma_terms, jnp.stack([a, x]))
    factor = jnp.where(is_lower, (1 + x / fraction) / a, 1 / fraction)
    return tails_from(jnp.minimum(xlogy(a, x) - x - log_gamma(a) + jnp.log(factor), 0), is_lower)


@jax.jit
def beta_tails(a: Array, b: Array, x: Array, y: Array) -> Tails:
    """Both tails at `x` of Beta(a, b). `y` is 1 - x, which the caller can often give more accurately."""
    is_lower = x * (b + 1) < y * (a + 1)
    parameters = [jnp.where(is_lower, *pair) for pair in ((a, b), (b, a), (x, y), (y, x))]
    fraction = _continued_fraction(_beta_terms, jnp.stack(parameters))
    # Arranged so that nothing cancels when one shape is huge, as in a nearly Gaussian t.
    less, more = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    powers = jnp.where(x < y, xlogy(a, x) + xlog1my(b, x), xlog1my(a, y) + xlogy(b, y))
    log_tail = powers + log_rising(more, less) - log_gamma(less) - jnp.log(fraction)
    return tails_from(jnp.minimum(log_tail, 0), is_lower)


def _below_gamma_switch(a: Array, x: Array) -> Array:
    return x < a + 0.9


def _gamma_terms(n: Array, a: Array, x: Array) -> tuple[Array, Array]:
    """That of the lower function at a + 1, whose terms are all positive, or Legendre's for the upper."""
    is_lower = _below_gamma_switch(a, x)
    return n * jnp.where(is_lower, x, a - n), 1 + jnp.where(is_lower, a - x + n, x - a + 2 * n)


def _beta_terms(n: Array, a: Array, b: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """DiDonato and Morris (1992)."""
    inverse = 1 / jnp.where(n == 0, 1, a + 2 * n - 1)
    common = n * (b - n) * x * inverse
    numerator = common * (a + n - 1) * (a + b + n - 1) * x * inverse
    return numerator, n + common + (a + n) * (a * y - b * x + 1 + n * (1 + y)) / (a + 2 * n + 1)


def _first(terms: Terms, parameters: Array) -> tuple[Array, Array, Array]:
    """Steed's algorithm after one term: the value, its last change and a ratio of denominators."""
    (_, start), (a, b) = (terms(jnp.full((), n, parameters.dtype), *parameters) for n in (0, 1))
    return start + a / b, a / b, 1 / b


def _next(terms: Terms, n: Array, state: Any, parameters: Array) -> tuple[Array, Array, Array]:
    value, change, ratio = state
    a, b = terms(n, *parameters)
    new_ratio = 1 / (b + a * ratio)
    change = -a * ratio * new_ratio * change
    return value + change, change, new_ratio


def _converge(step: Callable[[Array, Any], Any], start: Any, is_moving: Callable[[Any], Array]) -> Any:
    return lax.while_loop(
        lambda carry: is_moving(carry[1]).any() & (carry[0] < _MOST_TERMS),
        lambda carry: (carry[0] + 1, step(*carry)),
        (jnp.full((), 2, float), start),
    )[1]


def _exceeds_rounding(change: Array, size: Array) -> Array:
    return abs(change) > jnp.finfo(size.dtype).eps * abs(size)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _continued_fraction(terms: Terms, parameters: Array) -> Array:
    return _converge(
        lambda n, state: _next(terms, n, state, parameters),
        _first(terms, parameters),
        lambda state: _exceeds_rounding(state[1], state[0]),
    )[0]


@_continued_fraction.defjvp
def _continued_fraction_jvp(
    terms: Terms, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    """Carry the partial derivatives along, until they too settle: at a whole shape the value ends sooner."""
    (parameters,), count = primals, len(primals[0])
    copies = jnp.stack([parameters] * count, axis=1)
    directions = jnp.broadcast_to(
        jnp.eye(count).reshape(count, count, *[1] * (copies.ndim - 2)), copies.shape
    )

    def step(n: Array, both: Any) -> Any:
        return jax.jvp(partial(_next, terms, n), (both[0], copies), (both[1], directions))

    def is_moving(both: Any) -> Array:
        (value, change, _), (slope, slope_change, _) = both
        return _exceeds_rounding(change, value) | _exceeds_rounding(slope_change, abs(slope) + abs(value))

    state, slopes = _converge(step, jax.jvp(partial(_first, terms), (copies,), (directions,)), is_moving)
    return state[0][0], (slopes[0] * tangents[0]).sum(0)
