"""The two ways to eliminate many variables at once: side by side, and along chains.

A step adds up the tables that mention its own variables, and leaves a batch over their `outer` neighbours.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.inference.rewrites.summing.tables import Layout
from ppl.sequences import markov

_UNROLLED = 16  # cases up to which slices are quicker than XLA's reduction over a leading axis


@dataclass(frozen=True)
class Step(ABC):
    """The layout's first columns are the outer ones, and its last `width` hold the step's own variables."""

    layout: Layout
    outer: np.ndarray
    width: int
    sizes: np.ndarray  # of all the variables
    manner: ClassVar[str]

    @property
    def cases(self) -> int:
        return math.prod(self.layout.shape)

    @property
    def entries(self) -> int:
        return self.cases * len(self.layout.scopes)

    @property
    def own(self) -> np.ndarray:
        return self.layout.scopes[:, -self.width :]

    @abstractmethod
    def eliminate(self, tables: Sequence[Any], maximise: bool) -> Array:
        """The log of the total weight, or of the greatest, for each case of the outer variables."""

    @abstractmethod
    def choose(self, tables: Sequence[Any], codes: Array, key: Array | None) -> Array:
        """Codes for `own`, given those of the outer variables: a draw, or with no key the likeliest."""

    @property
    def _outer_shape(self) -> tuple[int, ...]:
        return self.layout.shape[: self.outer.shape[1]]

    def _parts(self, tables: Sequence[Any]) -> list[Any]:
        columns = len(self.layout.shape)
        return self.layout.parts(tables) + self.layout.masks(self.sizes, range(columns - self.width, columns))

    def _given(self, table: Array, codes: Array) -> Array:
        """From axes (outer case, row, ...) to (row, ...), at each row's own case."""
        if len(table) == 1:
            return table[0]
        strides = np.cumprod([1, *self._outer_shape[::-1]])[-2::-1]
        return table[(codes[self.outer] * strides).sum(-1), np.arange(len(self.outer))]


class SideBySide(Step):
    """Variables of which no two share a term: a scalar, or the rows of a plate."""

    manner = "element by element"

    def eliminate(self, tables: Sequence[Any], maximise: bool) -> Array:
        joint = jnp.moveaxis(self.layout.total(self._parts(tables)), -2, 0)
        return joint.max(0) if maximise else log_total(joint)

    def choose(self, tables: Sequence[Any], codes: Array, key: Array | None) -> Array:
        joint = self.layout.total(self._parts(tables))
        scores = self._given(joint.reshape(-1, *joint.shape[-2:]).mT, codes).T
        if key is None:
            return scores.argmax(0)[:, None]
        running = jnp.cumsum(jnp.exp(scores - _fold(jnp.maximum, scores)), 0)
        return (running[:-1] <= jax.random.uniform(key, running.shape[1:]) * running[-1]).sum(0)[:, None]


class AlongChains(Step):
    """A chain for each row of `outer`. A row of the layout is one move: the state before, then its own."""

    manner = "by the forward algorithm"

    def eliminate(self, tables: Sequence[Any], maximise: bool) -> Array:
        total = (lambda chain: markov.viterbi(chain)[1]) if maximise else markov.log_likelihood
        chains = jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:]), self._chains(tables))
        return _each(total, chains).reshape(*self._outer_shape, len(self.outer))

    def choose(self, tables: Sequence[Any], codes: Array, key: Array | None) -> Array:
        chains = jax.tree.map(lambda part: self._given(part, codes), self._chains(tables))
        if key is None:
            paths = _each(lambda chain: markov.viterbi(chain)[0], chains)
        else:
            keys = jax.random.split(key, len(self.outer))
            paths = _each(lambda key, chain: markov.sample_paths(key, chain, 1)[0], keys, chains)
        return jnp.stack(jnp.unravel_index(paths.ravel(), self.layout.shape[-self.width :]), -1)

    def _chains(self, tables: Sequence[Any]) -> markov.Chain:
        """With leading axes for the outer case and the chain."""
        outer, state = self._outer_shape, self.layout.shape[-self.width :]
        size, before = math.prod(state), slice(len(outer), len(outer) + self.width)
        moves, stays = [], []
        for part in self._parts(tables):
            (moves if math.prod(part.shape[before]) > 1 else stays).append(part)

        def arranged(table: Array, sizes: tuple[int, ...]) -> Array:
            table = table.reshape(math.prod(outer), *sizes, len(self.outer), -1)
            return jnp.moveaxis(table, (-2, -1), (1, 2))

        transition = arranged(self.layout.total(moves), (size, size))
        emission = arranged(self.layout.total(stays, (*outer, *[1] * self.width, *state)), (size,))
        return markov.Chain(transition[:, :, 0, 0], transition[:, :, 1:], emission)


def _each(function: Any, *batches: Any) -> Array:
    if len(jax.tree.leaves(batches)[0]) == 1:
        return function(*jax.tree.map(lambda part: part[0], batches))[None]
    return jax.lax.map(lambda row: function(*row), batches)


def _fold(operation: Any, terms: Array) -> Array:
    if len(terms) <= _UNROLLED:
        return reduce(operation, terms)
    return terms.sum(0) if operation is jnp.add else terms.max(0)


def _normalised(terms: Array) -> tuple[Array, Array]:
    peak = _fold(jnp.maximum, terms)
    peak = jnp.where(peak == -jnp.inf, 0, peak)
    weights = jnp.exp(terms - peak)
    total = _fold(jnp.add, weights)
    return jnp.log(total) + peak, weights / jnp.where(total == 0, 1, total)


@jax.custom_jvp
def log_total(terms: Array) -> Array:
    """`logsumexp` over the first axis, with a derivative of zero where every term is -inf."""
    return _normalised(terms)[0]


@log_total.defjvp
def _log_total_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    total, shares = _normalised(*primals)
    return total, (shares * tangents[0]).sum(0)
