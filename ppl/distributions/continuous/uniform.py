from collections.abc import Iterator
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
    namespace,
)
from ppl.distributions.base import Distribution
from ppl.distributions.special import (
    Tails,
)


class Uniform(Distribution):
    """Constant density from `low` to `high`, both included."""

    arg_constraints: ClassVar = {"low": constraints.real, "high": constraints.real}
    low: Numeric
    high: Numeric

    def __init__(self, low: Numeric = 0.0, high: Numeric = 1.0) -> None:
        super().__init__(low=low, high=high)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.Interval(self.low, self.high, finite_ends=True)

    def relations(self) -> Iterator[tuple[str, Numeric]]:
        yield "low < high", namespace(self).less(self.low, self.high)

    @property
    def _width(self) -> Array:
        return as_float(self.high) - as_float(self.low)

    def log_prob(self, value: Numeric) -> Array:
        return jnp.where(self.support.check(value), -jnp.log(self._width), -jnp.inf)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return as_float(self.low) + self._width * jax.random.uniform(key, self._draw_shape(sample_shape))

    @property
    def mean(self) -> Array:
        return as_float(self.low) + self._width / 2

    @property
    def variance(self) -> Array:
        return self._width**2 / 12

    def _log_tails(self, x: Array) -> Tails:
        low, high = floats(self.low, self.high)
        return jnp.log((x - low) / self._width), jnp.log((high - x) / self._width)

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return as_float(self.low) * jnp.exp(log_sf) + as_float(self.high) * jnp.exp(log_cdf)
