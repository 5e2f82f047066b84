from collections.abc import Hashable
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
from ppl.distributions.base import Distribution, derived
from ppl.distributions.delta import Delta
from ppl.distributions.discrete.categorical import Categorical
from ppl.distributions.special import (
    Tails,
    log_sigmoid,
)
from ppl.distributions.wrappers.bounded import scalar_base
from ppl.distributions.wrappers.mixture import Mixture


class ZeroInflated(Distribution):
    """Zero with probability `gate`, or `sigmoid(gate_logits)`, and otherwise a draw from `base_dist`."""

    arg_constraints: ClassVar = {"gate": constraints.unit_interval, "gate_logits": constraints.extended_real}
    parts = ("base",)

    def __init__(self, base_dist: Distribution, gate: Numeric = None, gate_logits: Numeric = None) -> None:
        self.base = scalar_base(self, base_dist)
        super().__init__(**self._one_of(gate=gate, gate_logits=gate_logits))

    @derived
    def gate(self) -> Array:
        return jax.nn.sigmoid(as_float(vars(self)["gate_logits"]))

    @property
    def batch_shape(self) -> Shape:
        return self._broadcast(base=self.base.batch_shape, gate=super().batch_shape)

    @property
    def states(self) -> tuple[Hashable, ...] | None:
        return self.base.states

    @property
    def has_density(self) -> bool:
        return self.support.is_discrete

    @property
    def support(self) -> constraints.Constraint:
        low, high = self.base.support.bounds or (-np.inf, np.inf)
        hull = constraints.Integers if self.base.support.is_discrete else constraints.Interval
        return hull(namespace(low).minimum(low, 0), namespace(high).maximum(high, 0))

    @property
    def _mixture(self) -> Mixture:
        if "gate" in vars(self):
            gate = as_float(self.gate)
            weights = Categorical(jnp.stack([gate, 1 - gate], axis=-1))
        else:
            logits = as_float(vars(self)["gate_logits"])
            weights = Categorical(logits=jnp.stack([log_sigmoid(logits), log_sigmoid(-logits)], axis=-1))
        return Mixture(weights, [Delta(0), self.base])

    def log_prob(self, value: Numeric) -> Array:
        return self._mixture.log_prob(value)

    def is_mass(self, value: Numeric) -> Numeric:
        return self._mixture.is_mass(value)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return self._mixture.sample(key, sample_shape)

    @property
    def mean(self) -> Array:
        return self._mixture.mean

    @property
    def variance(self) -> Array:
        return self._mixture.variance

    def log_tails(self, value: Numeric) -> Tails:
        return self._mixture.log_tails(value)
