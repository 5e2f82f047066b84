from collections.abc import Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
    as_float,
    namespace,
)
from ppl.distributions.discrete.trials import Trials
from ppl.distributions.special import (
    Tails,
    log1mexp,
)


class Geometric(Trials):
    """The number of failures before the first success: 0, 1, 2, ..."""

    arg_constraints: ClassVar = {
        **Trials.arg_constraints,
        "probs": constraints.Interval(0.0, 1.0, closed=(False, True)),
    }
    support = constraints.nonnegative_integer

    def __init__(self, probs: Numeric = None, logits: Numeric = None) -> None:
        super().__init__(**self._one_of(probs=probs, logits=logits))

    def relations(self) -> Iterator[tuple[str, Numeric]]:
        if self._has_logits:
            yield "logits > -inf", namespace(self).greater(self.logits, -np.inf)

    def log_prob(self, value: Numeric) -> Array:
        k, inside = self._restrict(value, 0.0)
        return self._log_sequence(as_float(1), k) + inside

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        waits = jax.random.exponential(key, self._draw_shape(sample_shape))
        return jnp.floor(waits / -self._log_chances()[1]).astype(int)

    @property
    def mean(self) -> Array:
        success, failure = self._chances()
        return failure / success

    @property
    def variance(self) -> Array:
        return self.mean / as_float(self.probs)

    def _log_tails(self, x: Array) -> Tails:
        log_sf = self._log_sequence(as_float(0), x + 1)
        return log1mexp(log_sf), log_sf
