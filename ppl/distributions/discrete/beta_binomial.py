from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
    as_float,
    floats,
)
from ppl.distributions.base import Distribution
from ppl.distributions.continuous.beta import Beta
from ppl.distributions.discrete.binomial import Binomial, log_choose
from ppl.distributions.special import (
    Tails,
    log_add,
    log_indicator,
    log_rising,
)


class BetaBinomial(Distribution):
    """A binomial count whose chance of success is drawn from `Beta(concentration1, concentration0)`."""

    arg_constraints: ClassVar = {**Beta.arg_constraints, "total_count": constraints.nonnegative_integer}
    concentration1: Numeric
    concentration0: Numeric
    total_count: Numeric

    def __init__(self, concentration1: Numeric, concentration0: Numeric, total_count: Numeric = 1) -> None:
        super().__init__(
            concentration1=concentration1, concentration0=concentration0, total_count=total_count
        )

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def _chance(self) -> Beta:
        return Beta(self.concentration1, self.concentration0)

    def log_prob(self, value: Numeric) -> Array:
        k, inside = self._restrict(value, 0.0)
        a, b, n = floats(self.concentration1, self.concentration0, self.total_count)
        return log_rising(a, k) + log_rising(b, n - k) - log_rising(a + b, n) + (log_choose(n, k) + inside)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        chance_key, count_key = jax.random.split(key)
        chances = self._chance.expand(self.batch_shape).sample(chance_key, sample_shape)
        return Binomial(self.total_count, chances).sample(count_key)

    @property
    def mean(self) -> Array:
        return as_float(self.total_count) * self._chance.mean

    @property
    def variance(self) -> Array:
        a, b, n = floats(self.concentration1, self.concentration0, self.total_count)
        return n * (a + b + n) * self._chance.variance

    def _log_tails(self, x: Array) -> Tails:
        lower, upper = _summed_tails(*floats(self.concentration1, self.concentration0, self.total_count), x)
        return lower, upper


@jax.jit
def _sum_both_tails(a: Array, b: Array, n: Array, x: Array) -> Array:
    family = BetaBinomial(a, b, n)

    def add(count: Array, tails: Array) -> Array:
        term = family.log_prob(count)
        return log_add(tails, jnp.stack([term + log_indicator(count <= x), term + log_indicator(count > x)]))

    empty = jnp.full((2, *np.broadcast_shapes(x.shape, family.batch_shape)), -jnp.inf, x.dtype)
    return lax.fori_loop(0, n.max().astype(int) + 1, add, empty)


_summed_tails = jax.custom_jvp(_sum_both_tails)


@_summed_tails.defjvp
def _summed_tails_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """A loop of unknown length has no reverse derivative, so take the two partial ones forwards."""
    a, b, n, x = primals
    tails, by_a = jax.jvp(lambda a: _sum_both_tails(a, b, n, x), (a,), (jnp.ones_like(a),))
    _, by_b = jax.jvp(lambda b: _sum_both_tails(a, b, n, x), (b,), (jnp.ones_like(b),))
    return tails, by_a * tangents[0] + by_b * tangents[1]
