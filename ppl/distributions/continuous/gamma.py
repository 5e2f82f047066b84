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
from ppl.distributions.incomplete import gamma_tails
from ppl.distributions.special import (
    Tails,
    log_gamma,
    xlogy,
)


class Gamma(Distribution):
    """Density proportional to x ** (concentration - 1) * exp(-rate * x)."""

    arg_constraints: ClassVar = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    concentration: Numeric
    rate: Numeric

    def __init__(self, concentration: Numeric, rate: Numeric = 1.0) -> None:
        super().__init__(concentration=concentration, rate=rate)

    def log_prob(self, value: Numeric) -> Array:
        (x, inside), (shape, rate) = self._restrict(value, 1.0), floats(self.concentration, self.rate)
        return xlogy(shape - 1, x) - rate * x + (shape * jnp.log(rate) - log_gamma(shape)) + inside

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        shape, rate = floats(self.concentration, self.rate)
        draws = jax.random.gamma(key, shape, self._draw_shape(sample_shape)) / rate
        return jnp.maximum(draws, jnp.finfo(draws.dtype).tiny)  # at zero the density may be infinite

    @property
    def mean(self) -> Array:
        return as_float(self.concentration) / as_float(self.rate)

    @property
    def variance(self) -> Array:
        return self.mean / as_float(self.rate)

    def _log_tails(self, x: Array) -> Tails:
        return gamma_tails(as_float(self.concentration), as_float(self.rate) * x)
