import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
    as_float,
    floats,
)
from ppl.distributions.base import Distribution
from ppl.distributions.special import (
    LOG_2,
    LOG_PI,
    Tails,
    safe_log,
    tails_from,
)


class HalfCauchy(Distribution):
    """The absolute value of `Cauchy(0, scale)`."""

    arg_constraints: ClassVar = {"scale": constraints.positive}
    support = constraints.nonnegative
    scale: Numeric

    def __init__(self, scale: Numeric = 1.0) -> None:
        super().__init__(scale=scale)

    def log_prob(self, value: Numeric) -> Array:
        x, scale = floats(value, self.scale)
        log_density = (LOG_2 - LOG_PI - jnp.log(scale)) - jnp.log1p(jnp.square(x * (1 / scale)))
        return jnp.where(x < 0, -jnp.inf, log_density)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return as_float(self.scale) * jnp.abs(jax.random.cauchy(key, self._draw_shape(sample_shape)))

    @property
    def mean(self) -> Array:
        return self._full(math.inf)

    @property
    def variance(self) -> Array:
        return self._full(math.inf)

    def _log_tails(self, x: Array) -> Tails:
        z = x / as_float(self.scale)
        angle = jnp.arctan2(jnp.where(z < 1, z, 1), jnp.where(z < 1, 1, z))
        return tails_from(safe_log(angle) + (LOG_2 - LOG_PI), z < 1)

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        opposite, adjacent = (jnp.sin(math.pi / 2 * jnp.exp(tail)) for tail in (log_cdf, log_sf))
        return as_float(self.scale) * opposite / adjacent
