"""The two ways to eliminate many variables at once: side by side, and along chains.

A step adds up the tables that mention its own variables, and leaves a batch over their `outer` neighbours.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.inference.rewrites.summing.tables import Layout
from ppl.inference.rewrites.summing.variables import MOST_CASES, MOST_ENTRIES
from ppl.inference.rewrites.summing.weights import draw, log_total
from ppl.sequences import markov

_LONG = 2**13  # entries of a chain's tables, above which the rescaled kernels repay their compilation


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
    def fits(self) -> bool:
        return self.cases <= MOST_CASES and self.entries <= MOST_ENTRIES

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
        chosen = scores.argmax(0) if key is None else draw(scores, jax.random.uniform(key, scores.shape[1:]))
        return chosen[:, None]


class AlongChains(Step):
    """A chain for each row of `outer`. A row of the layout is one move: the state before, then its own."""

    manner = "by the forward algorithm"

    def eliminate(self, tables: Sequence[Any], maximise: bool) -> Array:
        def total(chain: markov.Chain) -> Array:
            if maximise:
                return markov.viterbi(chain)[1]
            return markov.log_likelihood(chain) if self.entries > _LONG else log_total(_forward(chain)[0])

        chains = jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:]), self._chains(tables))
        return _each(total, chains).reshape(*self._outer_shape, len(self.outer))

    def choose(self, tables: Sequence[Any], codes: Array, key: Array | None) -> Array:
        chains = jax.tree.map(lambda part: self._given(part, codes), self._chains(tables))
        if key is None:
            paths = _each(lambda chain: markov.viterbi(chain)[0], chains)
        else:
            paths = _each(_path, chains, jax.random.uniform(key, chains.log_emission.shape[:2]))
        return jnp.stack(jnp.unravel_index(paths.ravel(), self.layout.shape[-self.width :]), -1)

    def _chains(self, tables: Sequence[Any]) -> markov.Chain:
        """With leading axes for the outer case and the chain."""
        outer, state = self._outer_shape, self.layout.shape[-self.width :]
        size, before = math.prod(state), slice(len(outer), len(outer) + self.width)
        parts = self._parts(tables)
        moves = [part for part in parts if math.prod(part.shape[before]) > 1]
        stays = [part for part in parts if math.prod(part.shape[before]) == 1]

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


def _forward(chain: markov.Chain) -> tuple[Array, Array]:
    """The log weight of reaching each state at the last step, and at each one before. Quick to compile."""

    def advance(reached: Array, move: Array) -> tuple[Array, Array]:
        return log_total(reached[:, None] + move), reached

    moves = chain.log_transition + chain.log_emission[1:, None]
    return jax.lax.scan(advance, chain.log_initial + chain.log_emission[0], moves)


def _path(chain: markov.Chain, uniforms: Array) -> Array:
    def retreat(following: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        reached, move, uniform = inputs
        state = draw(reached + move[:, following], uniform)
        return state, state

    last, earlier = _forward(chain)
    end = draw(last, uniforms[-1])
    _, path = jax.lax.scan(retreat, end, (earlier, chain.log_transition, uniforms[:-1]), reverse=True)
    return jnp.append(path, end)
