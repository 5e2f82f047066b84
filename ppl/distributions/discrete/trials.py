"""What the families built on trials with one chance of success have in common."""

from collections.abc import Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from ppl.distributions import constraints
from ppl.distributions.arrays import Numeric, as_float
from ppl.distributions.base import Distribution, derived
from ppl.distributions.special import Tails, log_sigmoid, log_trials, safe_log, xlog1my, xlogy


class Trials(Distribution):
    """The chance is given as `probs` or as `logits`, and either can be read."""

    arg_constraints: ClassVar[Mapping[str, constraints.Constraint]] = {
        "probs": constraints.unit_interval,
        "logits": constraints.extended_real,
    }

    @derived
    def probs(self) -> Array:
        return jax.nn.sigmoid(as_float(self.logits))

    @derived
    def logits(self) -> Array:
        return jnp.subtract(*self._log_chances())

    @property
    def _has_logits(self) -> bool:
        return "logits" in vars(self)

    def _chances(self) -> tuple[Array, Array]:
        """The probabilities of success and of failure."""
        success = as_float(self.probs)
        return success, jax.nn.sigmoid(-as_float(self.logits)) if self._has_logits else 1 - success

    def _log_chances(self) -> Tails:
        if self._has_logits:
            return log_sigmoid(as_float(self.logits)), log_sigmoid(-as_float(self.logits))
        return safe_log(as_float(self.probs)), xlog1my(jnp.ones(()), as_float(self.probs))

    def _log_sequence(self, successes: Numeric, failures: Numeric) -> Array:
        """The log probability of one sequence of trials with these counts."""
        if not self._has_logits:
            return xlogy(successes, as_float(self.probs)) + xlog1my(failures, as_float(self.probs))
        return log_trials(as_float(self.logits), successes, failures)
