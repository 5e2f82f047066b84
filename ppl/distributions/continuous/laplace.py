import jax
import jax.numpy as jnp
from jax import Array

from ppl.distributions.arrays import (
    Numeric,
    Shape,
)
from ppl.distributions.continuous.location_scale import LocationScale
from ppl.distributions.special import (
    LOG_2,
    Tails,
    tails_from,
)


class Laplace(LocationScale):
    """The double exponential: density proportional to exp(-|x - loc| / scale)."""

    def _log_kernel(self, z: Array) -> Array:
        return -jnp.abs(z)

    def _log_normaliser(self) -> Numeric:
        return LOG_2

    def _noise(self, key: Array, shape: Shape) -> Array:
        return jax.random.laplace(key, shape)

    def _noise_moments(self) -> tuple[Numeric, Numeric]:
        return 0.0, 2.0

    def _log_tails(self, x: Array) -> Tails:
        z = self._standardise(x)
        return tails_from(jnp.where(z < 0, z, -z) - LOG_2, z < 0)

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return self._place(jnp.where(log_cdf < log_sf, log_cdf + LOG_2, -log_sf - LOG_2))
