from collections.abc import Hashable, Iterable
from typing import ClassVar

import jax
from jax import Array

from ppl.distributions import constraints
from ppl.distributions.arrays import Numeric, as_float
from ppl.distributions.base import derived
from ppl.distributions.discrete.finite import Finite, pick, state_names
from ppl.distributions.special import safe_log


class Categorical(Finite):
    """A position along the last axis of `probs`, which sum to one, or of `logits`, which need not.

    `states` names the positions, for evidence and results.
    """

    arg_constraints: ClassVar = {"probs": constraints.simplex, "logits": constraints.log_weights}

    def __init__(
        self, probs: Numeric = None, logits: Numeric = None, states: Iterable[Hashable] | None = None
    ) -> None:
        super().__init__(**self._one_of(probs=probs, logits=logits))
        self._states = None if states is None else state_names("Categorical", states, self.size)

    @derived
    def probs(self) -> Array:
        return jax.nn.softmax(as_float(self.logits))

    @derived
    def logits(self) -> Array:
        return safe_log(as_float(self.probs))

    @property
    def size(self) -> int:
        return next(self.arguments())[1].shape[-1]

    @property
    def states(self) -> tuple[Hashable, ...] | None:
        return self._states

    def log_probs(self) -> Array:
        return jax.nn.log_softmax(as_float(self.logits)) if "logits" in vars(self) else self.logits

    def log_prob(self, value: Numeric) -> Array:
        position, inside = self._restrict(value, 0)
        return pick(self.log_probs(), position) + inside
