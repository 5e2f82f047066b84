import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.distributions.arrays import (
    Numeric,
    Shape,
)
from ppl.distributions.continuous.exponential import exponential_log_quantile, exponential_tails
from ppl.distributions.continuous.location_scale import LocationScale
from ppl.distributions.special import (
    Tails,
)


class Gumbel(LocationScale):
    """The law of maxima, whose cdf is exp(-exp(-(x - loc) / scale))."""

    is_symmetric = False

    def _log_kernel(self, z: Array) -> Array:
        return jnp.where(z == -jnp.inf, z, -z - jnp.exp(-z))

    def _noise(self, key: Array, shape: Shape) -> Array:
        return jax.random.gumbel(key, shape)

    def _noise_moments(self) -> tuple[Numeric, Numeric]:
        return np.euler_gamma, math.pi**2 / 6

    def _log_tails(self, x: Array) -> Tails:
        return exponential_tails(-self._standardise(x))[::-1]

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return self._place(-exponential_log_quantile(log_sf, log_cdf))
