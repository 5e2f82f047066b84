from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
)
from ppl.distributions.base import Distribution
from ppl.distributions.continuous.normal import Normal
from ppl.distributions.special import (
    Tails,
)


class LogNormal(Distribution):
    """The exponential of `Normal(loc, scale)`."""

    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.positive
    loc: Numeric
    scale: Numeric

    def __init__(self, loc: Numeric = 0.0, scale: Numeric = 1.0) -> None:
        super().__init__(loc=loc, scale=scale)

    @property
    def _logarithm(self) -> Normal:
        return Normal(self.loc, self.scale)

    def log_prob(self, value: Numeric) -> Array:
        x, inside = self._restrict(value, 1.0)
        log_x = jnp.log(x)
        return self._logarithm.log_prob(log_x) + (inside - log_x)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return jnp.exp(self._logarithm.sample(key, sample_shape))

    @property
    def mean(self) -> Array:
        return jnp.exp(self._logarithm.mean + self._logarithm.variance / 2)

    @property
    def variance(self) -> Array:
        return jnp.expm1(self._logarithm.variance) * self.mean**2

    def _log_tails(self, x: Array) -> Tails:
        return self._logarithm.log_tails(jnp.log(x))

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return jnp.exp(self._logarithm.invert_tails(log_cdf, log_sf))
