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
    Tails,
    log_sigmoid,
)


class Logistic(LocationScale):
    """The distribution whose cdf is sigmoid((x - loc) / scale)."""

    def _log_kernel(self, z: Array) -> Array:
        size = jnp.abs(z)
        return 2 * log_sigmoid(size) - size

    def _noise(self, key: Array, shape: Shape) -> Array:
        return jax.random.logistic(key, shape)

    def _noise_moments(self) -> tuple[Numeric, Numeric]:
        return 0.0, math.pi**2 / 3

    def _log_tails(self, x: Array) -> Tails:
        z = self._standardise(x)
        return log_sigmoid(z), log_sigmoid(-z)

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return self._place(log_cdf - log_sf)
