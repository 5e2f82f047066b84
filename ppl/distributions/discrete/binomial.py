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
from ppl.distributions.discrete.trials import Trials
from ppl.distributions.incomplete import beta_tails
from ppl.distributions.special import (
    Tails,
    log_factorial,
)


class Binomial(Trials):
    """The number of successes in `total_count` trials."""

    arg_constraints: ClassVar = {"total_count": constraints.nonnegative_integer, **Trials.arg_constraints}
    total_count: Numeric

    def __init__(self, total_count: Numeric = 1, probs: Numeric = None, logits: Numeric = None) -> None:
        super().__init__(total_count=total_count, **self._one_of(probs=probs, logits=logits))

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    def log_prob(self, value: Numeric) -> Array:
        (k, inside), n = self._restrict(value, 0.0), as_float(self.total_count)
        return self._log_sequence(k, n - k) + (log_choose(n, k) + inside)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        count, probs = floats(self.total_count, self.probs)
        return jax.random.binomial(key, count, probs, self._draw_shape(sample_shape)).astype(int)

    @property
    def mean(self) -> Array:
        return as_float(self.total_count) * as_float(self.probs)

    @property
    def variance(self) -> Array:
        return self.mean * self._chances()[1]

    def _log_tails(self, x: Array) -> Tails:
        failures = jnp.maximum(as_float(self.total_count) - x, 1)
        return beta_tails(x + 1, failures, *self._chances())[::-1]


def log_choose(n: Numeric, k: Numeric) -> Array:
    return log_factorial(n) - log_factorial(k) - log_factorial(n - k)
