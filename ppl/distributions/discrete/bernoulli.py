import jax
import jax.numpy as jnp
from jax import Array

from ppl.distributions import constraints
from ppl.distributions.arrays import Numeric, Shape, as_float
from ppl.distributions.discrete.trials import Trials
from ppl.distributions.special import Tails, log_indicator, log_sigmoid, safe_log


class Bernoulli(Trials):
    """1 with probability `probs`, or `sigmoid(logits)`, and otherwise 0."""

    support = constraints.boolean

    def __init__(self, probs: Numeric = None, logits: Numeric = None) -> None:
        super().__init__(**self._one_of(probs=probs, logits=logits))

    def log_prob(self, value: Numeric) -> Array:
        x = as_float(value)
        inside = log_indicator((x == 0) | (x == 1))
        if self._has_logits:
            return log_sigmoid(jnp.where(x == 1, 1.0, -1.0) * as_float(self.logits)) + inside
        probs = as_float(self.probs)
        valid = jnp.where((probs >= 0) & (probs <= 1), 0.0, jnp.nan)
        return safe_log(jnp.where(x == 1, probs, 1 - probs)) + valid + inside

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return (jax.random.uniform(key, self._draw_shape(sample_shape)) < as_float(self.probs)).astype(int)

    @property
    def mean(self) -> Array:
        return as_float(self.probs)

    @property
    def variance(self) -> Array:
        return jnp.multiply(*self._chances())

    def _log_tails(self, x: Array) -> Tails:
        return self._log_chances()[::-1]
