import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl.distributions.arrays import Numeric, Shape
from ppl.distributions.continuous.location_scale import LocationScale
from ppl.distributions.special import LOG_SQRT_2PI, Tails, tails_from


class Normal(LocationScale):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    def _log_kernel(self, z: Array) -> Array:
        return -0.5 * jnp.square(z)

    def _log_normaliser(self) -> Numeric:
        return LOG_SQRT_2PI

    def _noise(self, key: Array, shape: Shape) -> Array:
        return jax.random.normal(key, shape)

    def _noise_moments(self) -> tuple[Numeric, Numeric]:
        return 0.0, 1.0

    def _log_tails(self, x: Array) -> Tails:
        return normal_tails(self._standardise(x))

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return self._place(normal_quantile(log_cdf, log_sf))


def normal_tails(z: Array) -> Tails:
    return tails_from(log_normal_tail(jnp.where(z < 0, -z, z)), z < 0)


def normal_quantile(log_cdf: Array, log_sf: Array) -> Array:
    is_lower = log_cdf < log_sf
    return jnp.where(is_lower, -1, 1) * invert_normal_tail(jnp.where(is_lower, log_cdf, log_sf))


@jax.custom_jvp
@jax.jit
def log_normal_tail(z: Array) -> Array:
    """log P(Z > z) for z ≥ 0, by the asymptotic series where `erfc` would underflow."""
    inverse_square, series = 1 / jnp.square(z), jnp.zeros_like(z)
    for odd in (11, 9, 7, 5, 3, 1):
        series = -odd * inverse_square * (1 + series)
    far = -0.5 * jnp.square(z) - LOG_SQRT_2PI + jnp.log((1 + series) / z)
    return jnp.where(z < (35 if z.dtype == "float64" else 10), jnp.log(0.5 * lax.erfc(z / math.sqrt(2))), far)


@log_normal_tail.defjvp
def _log_normal_tail_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (z,), (dz,) = primals, tangents
    log_tail = log_normal_tail(z)
    return log_tail, -dz * _hazard(z, log_tail)


def _hazard(z: Array, log_tail: Array) -> Array:
    far = z > jnp.finfo(z.dtype).eps ** (-1 / 6)  # where the exponent would cancel
    near = jnp.exp(jnp.where(far, 0, -0.5 * jnp.square(z) - LOG_SQRT_2PI - log_tail))
    return jnp.where(far, z + 1 / jnp.where(far, z, 1), near)


@jax.custom_jvp
@jax.jit
def invert_normal_tail(log_tail: Array) -> Array:
    """The z ≥ 0 with this log P(Z > z): Newton's method, from `erf_inv` or the tail's leading terms."""
    central = math.sqrt(2) * lax.erf_inv(1 - 2 * jnp.exp(log_tail))
    start = jnp.where(log_tail > -12, central, jnp.sqrt(-2 * log_tail - jnp.log(-4 * math.pi * log_tail)))

    def improve(_: int, z: Array) -> Array:
        reached = log_normal_tail(z)
        return z + (reached - log_tail) / _hazard(z, reached)

    return jnp.where(log_tail == -jnp.inf, jnp.inf, lax.fori_loop(0, 3, improve, start))


@invert_normal_tail.defjvp
def _invert_normal_tail_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    z = invert_normal_tail(*primals)
    return z, -tangents[0] / _hazard(z, *primals)
