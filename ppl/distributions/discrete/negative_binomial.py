from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
    floats,
)
from ppl.distributions.base import Distribution
from ppl.distributions.discrete.poisson import Poisson
from ppl.distributions.incomplete import beta_tails
from ppl.distributions.special import (
    Tails,
    log_factorial,
    log_rising,
    xlogy,
)


class NegativeBinomial2(Distribution):
    """An overdispersed count, with variance mean + mean² / concentration."""

    arg_constraints: ClassVar = {"mean": constraints.nonnegative, "concentration": constraints.positive}
    support = constraints.nonnegative_integer
    concentration: Numeric

    def __init__(self, mean: Numeric, concentration: Numeric) -> None:
        super().__init__(mean=mean, concentration=concentration)

    @property
    def _parameters(self) -> tuple[Array, ...]:
        return floats(vars(self)["mean"], self.concentration)

    def log_prob(self, value: Numeric) -> Array:
        (k, inside), (mean, shape) = self._restrict(value, 0.0), self._parameters
        log_ways = log_rising(shape, k) - k * jnp.log(shape) + (inside - log_factorial(k))
        return log_ways + xlogy(k, mean) - (k + shape) * jnp.log1p(mean * (1 / shape))

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        (mean, shape), (rate_key, count_key) = self._parameters, jax.random.split(key)
        rates = jax.random.gamma(rate_key, shape, self._draw_shape(sample_shape)) * (mean / shape)
        return Poisson(rates).sample(count_key)

    @property
    def mean(self) -> Array:
        return self._full(self._parameters[0])

    @mean.setter
    def mean(self, value: Numeric) -> None:
        vars(self)["mean"] = value

    @property
    def variance(self) -> Array:
        mean, shape = self._parameters
        return mean + mean**2 / shape

    def _log_tails(self, x: Array) -> Tails:
        mean, shape = self._parameters
        return beta_tails(shape, x + 1, shape / (shape + mean), mean / (shape + mean))
