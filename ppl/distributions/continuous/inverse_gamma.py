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
)


class InverseGamma(Distribution):
    """The reciprocal of `Gamma(concentration, rate)`. SciPy calls this `rate` its scale."""

    arg_constraints: ClassVar = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.positive
    concentration: Numeric
    rate: Numeric

    def __init__(self, concentration: Numeric, rate: Numeric = 1.0) -> None:
        super().__init__(concentration=concentration, rate=rate)

    def log_prob(self, value: Numeric) -> Array:
        (x, inside), (shape, rate) = self._restrict(value, 1.0), floats(self.concentration, self.rate)
        return (shape * jnp.log(rate) - log_gamma(shape)) - (shape + 1) * jnp.log(x) - rate * (1 / x) + inside

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        shape, rate = floats(self.concentration, self.rate)
        draws = rate / jax.random.gamma(key, shape, self._draw_shape(sample_shape))
        return jnp.minimum(draws, jnp.finfo(draws.dtype).max)

    @property
    def mean(self) -> Array:
        return as_float(self.rate) / jnp.maximum(as_float(self.concentration) - 1, 0)

    @property
    def variance(self) -> Array:
        return self.mean**2 / jnp.maximum(as_float(self.concentration) - 2, 0)

    def _log_tails(self, x: Array) -> Tails:
        return gamma_tails(as_float(self.concentration), as_float(self.rate) / x)[::-1]
