import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
    as_float,
)
from ppl.distributions.base import Distribution
from ppl.distributions.incomplete import gamma_tails
from ppl.distributions.rejection import first_accepted
from ppl.distributions.special import (
    Tails,
    log_factorial,
    log_rising,
    xlogy,
)

_LEAST_REJECTION_RATE = 10


class Poisson(Distribution):
    """A count of independent events, with mean `rate`."""

    arg_constraints: ClassVar = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Numeric

    def __init__(self, rate: Numeric) -> None:
        super().__init__(rate=rate)

    def log_prob(self, value: Numeric) -> Array:
        (k, inside), rate = self._restrict(value, 0.0), as_float(self.rate)
        return xlogy(k, rate) - rate + (inside - log_factorial(k))

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return _draw(key, jnp.broadcast_to(as_float(self.rate), self._draw_shape(sample_shape)))

    @property
    def mean(self) -> Array:
        return as_float(self.rate)

    @property
    def variance(self) -> Array:
        return self.mean

    def _log_tails(self, x: Array) -> Tails:
        return gamma_tails(x + 1, as_float(self.rate))[::-1]


@jax.jit
def _draw(key: Array, rate: Array) -> Array:
    """In place of `jax.random.poisson`, which works in single precision and so distorts large rates."""
    small, keys = rate < _LEAST_REJECTION_RATE, jax.random.split(key)
    few = _by_inversion(keys[0], jnp.where(small, rate, 0))
    many = _by_rejection(keys[1], jnp.maximum(rate, _LEAST_REJECTION_RATE))
    return jnp.where(small, few, many).astype(int)


def _by_inversion(key: Array, rate: Array) -> Array:
    def step(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, mass, left = state
        return count + (left >= mass), mass * rate / k, left - mass

    start = jnp.zeros_like(rate), jnp.exp(-rate), jax.random.uniform(key, rate.shape)
    return lax.fori_loop(1, 50, step, start)[0]


def _by_rejection(key: Array, rate: Array) -> Array:
    """Hörmann's (1993) transformed rejection."""
    b = 0.931 + 2.53 * jnp.sqrt(rate)
    a = -0.059 + 0.02483 * b

    def propose(u: Array, v: Array) -> tuple[Array, Array]:
        margin = 0.5 - abs(u - 0.5)
        k = jnp.floor((2 * a / margin + b) * (u - 0.5) + rate + 0.43)
        height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b)
        # About the mode, so that no large terms cancel.
        mode = jnp.floor(rate)
        start, steps = jnp.minimum(k, mode) + 1, abs(k - mode)
        log_ratio = jnp.sign(k - mode) * (steps * jnp.log(rate) - log_rising(start, steps))
        return k, (k < 0) | (jnp.log(height) > log_ratio + _log_mass_at_mode(rate))

    return first_accepted(key, rate.shape, propose)


def _log_mass_at_mode(rate: Array) -> Array:
    """By Stirling's series, for a rate of at least ten."""
    mode = jnp.floor(rate)
    remainder = 1 / (12 * mode) - 1 / (360 * mode**3) + 1 / (1260 * mode**5)
    return (
        mode * jnp.log1p((rate - mode) / mode) - (rate - mode) - 0.5 * jnp.log(2 * math.pi * mode) - remainder
    )
