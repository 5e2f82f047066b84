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
from ppl.distributions.continuous.exponential import exponential_log_quantile, exponential_tails
from ppl.distributions.special import (
    Tails,
    log_factorial,
    xlogy,
)


class Weibull(Distribution):
    """The lifetime whose survival function is exp(-(x / scale) ** concentration)."""

    arg_constraints: ClassVar = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.nonnegative
    scale: Numeric
    concentration: Numeric

    def __init__(self, scale: Numeric, concentration: Numeric) -> None:
        super().__init__(scale=scale, concentration=concentration)

    def log_prob(self, value: Numeric) -> Array:
        (x, inside), (scale, shape) = self._restrict(value, 1.0), floats(self.scale, self.concentration)
        log_rate = -shape * jnp.log(scale)
        log_hazard = xlogy(shape - 1, x) + log_rate
        # The cumulative hazard is x times this, which keeps the slope at zero when the shape is one.
        average_hazard = jnp.exp(jnp.where(log_hazard == jnp.inf, 0, log_hazard))
        return jnp.log(shape) + log_hazard - x * average_hazard + inside

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        scale, shape = floats(self.scale, self.concentration)
        return scale * jax.random.exponential(key, self._draw_shape(sample_shape)) ** (1 / shape)

    def _moment(self, order: int) -> Array:
        scale, shape = floats(self.scale, self.concentration)
        return scale**order * jnp.exp(log_factorial(order / shape))

    @property
    def mean(self) -> Array:
        return self._moment(1)

    @property
    def variance(self) -> Array:
        return self._moment(2) - self.mean**2

    def _log_tails(self, x: Array) -> Tails:
        scale, shape = floats(self.scale, self.concentration)
        return exponential_tails(shape * (jnp.log(x) - jnp.log(scale)))

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        scale, shape = floats(self.scale, self.concentration)
        return scale * jnp.exp(exponential_log_quantile(log_cdf, log_sf) / shape)
