from collections.abc import Hashable, Iterable

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import ModelError
from ppl.distributions import constraints
from ppl.distributions.arrays import Numeric, Shape, as_shape
from ppl.distributions.base import Distribution
from ppl.distributions.discrete.finite import state_names
from ppl.distributions.special import log_indicator


class Flat(Distribution):
    """Log density zero throughout `support`: an improper prior, or with `states` a factor graph's variable.

    `shape` is that of a value, so it includes the event's axes: `Flat(ordered_vector, shape=(3,))`.
    """

    parts = ("_support",)
    is_proper = False

    def __init__(
        self,
        support: constraints.Constraint = constraints.real,
        shape: int | Shape = (),
        states: Iterable[Hashable] | None = None,
    ) -> None:
        if not isinstance(support, constraints.Constraint):
            raise ModelError(f"Flat's support must come from `ppl.constraints`, but is {support!r}.")
        if states is not None and support is not constraints.real:
            raise ModelError("Flat takes a support or states, not both.")
        self._states = None if states is None else state_names("Flat", states)
        self._support = constraints.integer_interval(0, len(self._states) - 1) if self._states else support
        self._shape = as_shape(shape)
        if len(self.shape) < support.event_dim:
            raise ModelError(
                f"Flat over {support} needs their size. Give `shape=`, with {support.event_dim} axes."
            )

    @property
    def support(self) -> constraints.Constraint:
        return self._support

    @property
    def states(self) -> tuple[Hashable, ...] | None:
        return self._states

    @property
    def shape(self) -> Shape:
        low, high = self._support.bounds or (0, 0)
        return self._broadcast(shape=self._shape, low=np.shape(low), high=np.shape(high))

    @property
    def batch_shape(self) -> Shape:
        return self.shape[: len(self.shape) - self._support.event_dim]

    @property
    def event_shape(self) -> Shape:
        return self.shape[len(self.batch_shape) :]

    def log_prob(self, value: Numeric) -> Array:
        inside = log_indicator(self._support.check(value))
        return jnp.broadcast_to(inside, np.broadcast_shapes(inside.shape, self.batch_shape))

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        raise ModelError(f"{self!r} is improper, so it cannot be drawn from. Give the site a proper prior.")

    def __repr__(self) -> str:
        return f"Flat(states={list(self._states)})" if self._states else f"Flat({self._support})"
