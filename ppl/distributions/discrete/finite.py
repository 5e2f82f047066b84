"""What the families on 0, ..., K - 1 have in common."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.distributions import constraints
from ppl.distributions.arrays import Shape
from ppl.distributions.base import Distribution
from ppl.distributions.special import Tails, log_sum_exp


class Finite(Distribution):
    """A subclass gives the table of log probabilities."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of values."""

    @abstractmethod
    def log_probs(self) -> Array:
        """The log probability of each value, along a last axis."""

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.size - 1)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        totals = jnp.cumsum(jnp.exp(self.log_probs()), axis=-1)
        level = jax.random.uniform(key, (*self._draw_shape(sample_shape), 1)) * totals[..., -1:]
        return (totals[..., :-1] <= level).sum(-1, dtype=int)

    @property
    def mean(self) -> Array:
        return (jnp.exp(self.log_probs()) * np.arange(self.size)).sum(-1)

    @property
    def variance(self) -> Array:
        return (jnp.exp(self.log_probs()) * (np.arange(self.size) - self.mean[..., None]) ** 2).sum(-1)

    def _log_tails(self, x: Array) -> Tails:
        table, reached = self.log_probs(), np.arange(self.size) <= x[..., None]
        return log_sum_exp(jnp.where(reached, table, -jnp.inf)), log_sum_exp(
            jnp.where(reached, -jnp.inf, table)
        )


def pick(table: Array, positions: Array) -> Array:
    """The entries at `positions` along the last axis of `table`; the other axes broadcast."""
    rank = max(table.ndim, positions.ndim + 1)
    table, positions = (
        array.reshape((1,) * (rank - array.ndim) + array.shape) for array in (table, positions[..., None])
    )
    return jnp.take_along_axis(table, positions.astype(int), axis=-1, mode="clip")[..., 0]


def state_names(family: str, states: Iterable[Hashable], size: int | None = None) -> tuple[Hashable, ...]:
    """The states as a tuple of plain values, checked to be `size` in number and distinct as text."""
    if isinstance(states, str | set | frozenset) or not isinstance(states, Iterable):
        raise ModelError(f"{family}'s states must be a list of names, in order, not {states!r}.")
    names = tuple(state.item() if isinstance(state, np.generic) else state for state in states)
    if repeated := [text for text, count in Counter(map(str, names)).items() if count > 1]:
        raise ModelError(f"{family}'s states must be distinct, but repeat {listing(repeated)}.")
    if not names:
        raise ModelError(f"{family} needs at least one state.")
    if size is not None and len(names) != size:
        raise ModelError(f"{family} has {size} values but {len(names)} states: {listing(names)}.")
    return names
