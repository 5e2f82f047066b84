from collections.abc import Hashable, Sequence
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    as_float,
)
from ppl.distributions.discrete.finite import Finite, pick, state_names
from ppl.distributions.special import (
    log1mexp,
    log_sigmoid,
)


class OrderedLogistic(Finite):
    """How many of the increasing `cutpoints` lie below `predictor` plus logistic noise."""

    arg_constraints: ClassVar = {"predictor": constraints.real, "cutpoints": constraints.ordered_vector}
    predictor: Numeric
    cutpoints: Numeric

    def __init__(
        self, predictor: Numeric, cutpoints: Numeric, states: Sequence[Hashable] | None = None
    ) -> None:
        super().__init__(predictor=predictor, cutpoints=cutpoints)
        self._states = None if states is None else state_names("OrderedLogistic", states, self.size)

    @property
    def size(self) -> int:
        return self.cutpoints.shape[-1] + 1

    @property
    def states(self) -> tuple[Hashable, ...] | None:
        return self._states

    @property
    def probs(self) -> Array:
        return jnp.exp(self.log_probs())

    def _cells(self) -> tuple[Array, Array, Array]:
        """Each value's lower and upper cutpoints, and log(1 - exp(-their distance))."""
        cuts = as_float(self.cutpoints)
        edge = jnp.full((*cuts.shape[:-1], 1), jnp.inf)
        lower, upper = jnp.concatenate([-edge, cuts], axis=-1), jnp.concatenate([cuts, edge], axis=-1)
        return lower, upper, log1mexp(lower - upper)

    def log_probs(self) -> Array:
        return _log_between(as_float(self.predictor)[..., None], *self._cells())

    def log_prob(self, value: Numeric) -> Array:
        position, inside = self._restrict(value, 0)
        return (
            _log_between(as_float(self.predictor), *(pick(table, position) for table in self._cells()))
            + inside
        )


def _log_between(predictor: Array, lower: Array, upper: Array, log_gap: Array) -> Array:
    """The difference of two sigmoids, written as a product so that nothing cancels."""
    return log_sigmoid(predictor - lower) + log_sigmoid(upper - predictor) + log_gap
