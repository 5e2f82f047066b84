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
from ppl.distributions.incomplete import beta_tails
from ppl.distributions.special import (
    Tails,
    log_beta,
    xlog1my,
    xlogy,
)


class Beta(Distribution):
    """Density proportional to x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)."""

    arg_constraints: ClassVar = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    support = constraints.unit_interval
    concentration1: Numeric
    concentration0: Numeric

    def __init__(self, concentration1: Numeric, concentration0: Numeric) -> None:
        super().__init__(concentration1=concentration1, concentration0=concentration0)

    @property
    def _shapes(self) -> tuple[Array, Array]:
        return as_float(self.concentration1), as_float(self.concentration0)

    def log_prob(self, value: Numeric) -> Array:
        (x, inside), (a, b) = self._restrict(value, 0.5), self._shapes
        return xlogy(a - 1, x) + xlog1my(b - 1, x) - log_beta(a, b) + inside

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        pairs = jnp.stack([jnp.broadcast_to(a, self._draw_shape(sample_shape)) for a in self._shapes])
        draws = jax.nn.sigmoid(jnp.subtract(*jax.random.loggamma(key, pairs)))
        limits = jnp.finfo(draws.dtype)
        return jnp.clip(draws, limits.tiny, 1 - limits.epsneg)  # at the ends the density may be infinite

    @property
    def mean(self) -> Array:
        a, b = self._shapes
        return a / (a + b)

    @property
    def variance(self) -> Array:
        a, b = self._shapes
        return a * b / ((a + b) ** 2 * (a + b + 1))

    def _log_tails(self, x: Array) -> Tails:
        return beta_tails(*self._shapes, x, 1 - x)
