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
    safe_log,
)


class DiscreteUniform(Distribution):
    """Each integer from `low` to `high`, both included, with the same probability."""

    arg_constraints: ClassVar = {"low": constraints.integer, "high": constraints.integer}
    low: Numeric
    high: Numeric

    def __init__(self, low: Numeric = 0, high: Numeric = 1) -> None:
        super().__init__(low=low, high=high)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(self.low, self.high)

    def relations(self) -> Iterator[tuple[str, Numeric]]:
        yield "low <= high", namespace(self).less_equal(self.low, self.high)

    @property
    def _count(self) -> Array:
        return as_float(self.high) - as_float(self.low) + 1

    def log_prob(self, value: Numeric) -> Array:
        return jnp.where(self.support.check(value), -jnp.log(self._count), -jnp.inf)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        low, high = (jnp.asarray(end, dtype=int) for end in (self.low, self.high))
        return jax.random.randint(key, self._draw_shape(sample_shape), low, high + 1)

    @property
    def mean(self) -> Array:
        return as_float(self.low) + (self._count - 1) / 2

    @property
    def variance(self) -> Array:
        return (self._count**2 - 1) / 12

    def _log_tails(self, x: Array) -> Tails:
        low, high = floats(self.low, self.high)
        return safe_log((x - low + 1) / self._count), safe_log((high - x) / self._count)
