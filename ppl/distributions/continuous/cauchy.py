import math

import jax
import jax.numpy as jnp
from jax import Array

from ppl.distributions.arrays import (
    Numeric,
    Shape,
)
from ppl.distributions.continuous.location_scale import LocationScale
from ppl.distributions.special import (
    LOG_PI,
    Tails,
    tails_from,
)


class Cauchy(LocationScale):
    """The Cauchy distribution with median `loc` and quartiles `loc ± scale`."""

    def _log_kernel(self, z: Array) -> Array:
        return -jnp.log1p(jnp.square(z))

    def _log_normaliser(self) -> Numeric:
        return LOG_PI

    def _noise(self, key: Array, shape: Shape) -> Array:
        return jax.random.cauchy(key, shape)

    def _noise_moments(self) -> tuple[Numeric, Numeric]:
        return math.nan, math.nan

    def _log_tails(self, x: Array) -> Tails:
        z = self._standardise(x)
        return tails_from(jnp.log(jnp.arctan2(1, jnp.where(z < 0, -z, z))) - LOG_PI, z < 0)

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        is_lower = log_cdf < log_sf
        tail = jnp.exp(jnp.where(is_lower, log_cdf, log_sf))
        return self._place(jnp.where(is_lower, -1, 1) / jnp.tan(math.pi * tail))
