from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
    as_float,
)
from ppl.distributions.base import Distribution
from ppl.distributions.special import (
    log_gamma,
    xlogy,
)


class Dirichlet(Distribution):
    """A vector of probabilities, with density proportional to the product of x ** (concentration - 1)."""

    arg_constraints: ClassVar = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    concentration: Numeric

    def __init__(self, concentration: Numeric) -> None:
        super().__init__(concentration=concentration)

    @property
    def event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def log_prob(self, value: Numeric) -> Array:
        (x, inside), alpha = self._restrict(value, 1.0), as_float(self.concentration)
        return xlogy(alpha - 1, x).sum(-1) + (log_gamma(alpha.sum(-1)) - log_gamma(alpha).sum(-1)) + inside

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        draws = jax.random.dirichlet(key, as_float(self.concentration), self._draw_shape(sample_shape)[:-1])
        return jnp.maximum(draws, jnp.finfo(draws.dtype).tiny)  # at zero the density may be infinite

    @property
    def mean(self) -> Array:
        alpha = as_float(self.concentration)
        return alpha / alpha.sum(-1, keepdims=True)

    @property
    def variance(self) -> Array:
        return self.mean * (1 - self.mean) / (as_float(self.concentration).sum(-1, keepdims=True) + 1)
