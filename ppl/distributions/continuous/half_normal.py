import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl.distributions import constraints
from ppl.distributions.arrays import Numeric, Shape, as_float, floats
from ppl.distributions.base import Distribution
from ppl.distributions.continuous.normal import invert_normal_tail, log_normal_tail
from ppl.distributions.special import LOG_2, LOG_SQRT_2PI, Tails, safe_log, tails_from


class HalfNormal(Distribution):
    """The absolute value of `Normal(0, scale)`."""

    arg_constraints: ClassVar = {"scale": constraints.positive}
    support = constraints.nonnegative
    scale: Numeric

    def __init__(self, scale: Numeric = 1.0) -> None:
        super().__init__(scale=scale)

    def log_prob(self, value: Numeric) -> Array:
        x, scale = floats(value, self.scale)
        log_density = -0.5 * jnp.square(x * (1 / scale)) - (jnp.log(scale) + (LOG_SQRT_2PI - LOG_2))
        return jnp.where(x < 0, -jnp.inf, log_density)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return as_float(self.scale) * jnp.abs(jax.random.normal(key, self._draw_shape(sample_shape)))

    @property
    def mean(self) -> Array:
        return as_float(self.scale) * math.sqrt(2 / math.pi)

    @property
    def variance(self) -> Array:
        return as_float(self.scale) ** 2 * (1 - 2 / math.pi)

    def _log_tails(self, x: Array) -> Tails:
        z = x / as_float(self.scale)
        return tails_from(
            jnp.where(z < 1, safe_log(lax.erf(z / math.sqrt(2))), LOG_2 + log_normal_tail(z)), z < 1
        )

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        is_lower = log_cdf < log_sf
        near = math.sqrt(2) * lax.erf_inv(jnp.exp(jnp.where(is_lower, log_cdf, -1)))
        return as_float(self.scale) * jnp.where(is_lower, near, invert_normal_tail(log_sf - LOG_2))
