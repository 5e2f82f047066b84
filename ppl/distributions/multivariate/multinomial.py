from types import ModuleType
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
from ppl.distributions.base import Distribution, derived
from ppl.distributions.discrete.categorical import Categorical
from ppl.distributions.special import (
    log_factorial,
)


class Multinomial(Distribution):
    """How often each value comes up in `total_count` draws from `Categorical(probs, logits)`."""

    arg_constraints: ClassVar = {
        "total_count": constraints.nonnegative_integer,
        **Categorical.arg_constraints,
    }
    total_count: Numeric

    def __init__(self, total_count: Numeric = 1, probs: Numeric = None, logits: Numeric = None) -> None:
        super().__init__(total_count=total_count, **self._one_of(probs=probs, logits=logits))

    @property
    def _trial(self) -> Categorical:
        return Categorical(vars(self).get("probs"), vars(self).get("logits"))

    @derived
    def probs(self) -> Array:
        return self._trial.probs

    @derived
    def logits(self) -> Array:
        return self._trial.logits

    @property
    def support(self) -> constraints.Constraint:
        return _Counts(self.total_count)

    @property
    def event_shape(self) -> Shape:
        return (self._trial.size,)

    def log_prob(self, value: Numeric) -> Array:
        counts, inside = self._restrict(value, 0.0)
        log_ways = log_factorial(as_float(self.total_count)) - log_factorial(counts).sum(-1) + inside
        return (counts * jnp.where(counts == 0, 0, self._trial.log_probs())).sum(-1) + log_ways

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        probs = jnp.broadcast_to(as_float(self.probs), self._draw_shape(sample_shape))
        count = jnp.broadcast_to(as_float(self.total_count), probs.shape[:-1])
        return jax.random.multinomial(key, count, probs).astype(int)

    @property
    def mean(self) -> Array:
        return as_float(self.total_count)[..., None] * as_float(self.probs)

    @property
    def variance(self) -> Array:
        return self.mean * (1 - as_float(self.probs))


class _Counts(constraints.Constraint):
    parts = ("total",)
    event_dim = 1
    is_discrete = True

    def __init__(self, total: Numeric) -> None:
        self.total = total

    def _contains(self, value: Numeric, xp: ModuleType) -> Numeric:
        return constraints.nonnegative_integer.check(value).all(-1) & (value.sum(-1) == self.total)

    def __str__(self) -> str:
        return "the vectors of non-negative integers that sum to total_count"
