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
from ppl.distributions.special import (
    Tails,
    log1mexp,
)


class Pareto(Distribution):
    """The power law from `scale` up, whose survival function is (scale / x) ** alpha."""

    arg_constraints: ClassVar = {"scale": constraints.positive, "alpha": constraints.positive}
    scale: Numeric
    alpha: Numeric

    def __init__(self, scale: Numeric, alpha: Numeric) -> None:
        super().__init__(scale=scale, alpha=alpha)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.Interval(self.scale, finite_ends=True)

    def log_prob(self, value: Numeric) -> Array:
        x, scale, alpha = floats(value, self.scale, self.alpha)
        log_x = jnp.log(jnp.where(x <= 0, 1, x))
        return jnp.where(x < scale, -jnp.inf, (jnp.log(alpha) + alpha * jnp.log(scale)) - (alpha + 1) * log_x)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        scale, alpha = floats(self.scale, self.alpha)
        return scale * jnp.exp(jax.random.exponential(key, self._draw_shape(sample_shape)) / alpha)

    @property
    def mean(self) -> Array:
        scale, alpha = floats(self.scale, self.alpha)
        return scale * alpha / jnp.maximum(alpha - 1, 0)

    @property
    def variance(self) -> Array:
        alpha = as_float(self.alpha)
        return self.mean**2 / (alpha * jnp.maximum(alpha - 2, 0))

    def _log_tails(self, x: Array) -> Tails:
        scale, alpha = floats(self.scale, self.alpha)
        log_sf = -alpha * jnp.log1p((x - scale) / scale)
        return log1mexp(log_sf), log_sf

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return as_float(self.scale) * jnp.exp(-log_sf / as_float(self.alpha))
