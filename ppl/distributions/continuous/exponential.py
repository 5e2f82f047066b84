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
    safe_log,
)

_LOG_TINY = -40.0  # below this, 1 - exp(-t) is t to the last digit


class Exponential(Distribution):
    """The waiting time for an event of constant `rate`."""

    arg_constraints: ClassVar = {"rate": constraints.positive}
    support = constraints.nonnegative
    rate: Numeric

    def __init__(self, rate: Numeric = 1.0) -> None:
        super().__init__(rate=rate)

    def log_prob(self, value: Numeric) -> Array:
        x, rate = floats(value, self.rate)
        return jnp.where(x < 0, -jnp.inf, jnp.log(rate) - rate * x)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return jax.random.exponential(key, self._draw_shape(sample_shape)) / as_float(self.rate)

    @property
    def mean(self) -> Array:
        return 1 / as_float(self.rate)

    @property
    def variance(self) -> Array:
        return self.mean**2

    def _log_tails(self, x: Array) -> Tails:
        log_sf = -as_float(self.rate) * x
        return log1mexp(log_sf), log_sf

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return jnp.exp(exponential_log_quantile(log_cdf, log_sf)) / as_float(self.rate)


def exponential_tails(log_time: Array) -> Tails:
    """Both tails of Exponential(1), at a time that may be too small for a float."""
    log_sf = -jnp.exp(log_time)
    return jnp.where(log_time < _LOG_TINY, log_time, log1mexp(log_sf)), log_sf


def exponential_log_quantile(log_cdf: Array, log_sf: Array) -> Array:
    """The inverse of `exponential_tails`."""
    time = -jnp.where(log_cdf < log_sf, log1mexp(log_cdf), log_sf)
    return jnp.where(log_cdf < _LOG_TINY, log_cdf, safe_log(time))
