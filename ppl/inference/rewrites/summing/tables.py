"""Batches of small tables, and adding them into others.

A batch is one array, with an axis for each column of its scopes and a last axis for its rows. Each row has
variables of its own, or `NONE` where it does not change along that axis. An axis may be longer than the range
of a row's variable: the entries beyond it mean nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.core.grouping import distinct_rows
from ppl.program.elements import NONE

_MOST_PATTERNS = 3  # ways for the rows' axes to lie, beyond which one gather is cheaper than a choice


class Rows(NamedTuple):
    """Some rows of the batch numbered `source`, and their scopes."""

    source: int
    positions: np.ndarray
    scopes: np.ndarray

    def where(self, kept: np.ndarray) -> "Rows":
        return Rows(self.source, self.positions[kept], self.scopes[kept])

    def of(self, tables: Sequence[Any]) -> Any:
        table = tables[self.source]
        is_whole = np.array_equal(self.positions, np.arange(table.shape[-1]))
        return table if is_whole else _take(table, self.positions)


@dataclass(frozen=True)
class Layout:
    """A batch with the given `scopes` and `shape`: the sum of the rows that are sent to each of its own."""

    scopes: np.ndarray
    shape: tuple[int, ...]
    arrivals: Sequence[tuple[Rows, np.ndarray]]

    def parts(self, tables: Sequence[Any]) -> list[Any]:
        """The arrays to be added. Each has size one along the axes that it does not read."""
        return [
            _gathered_up(self._aligned(rows.of(tables), rows.scopes, targets), targets, len(self.scopes))
            for rows, targets in self.arrivals
        ]

    def masks(self, sizes: np.ndarray, columns: range) -> list[Any]:
        """More parts, which rule out the codes beyond the ranges of the variables in those columns."""
        found = []
        for column in columns:
            codes, own = self._codes(column), sizes[self.scopes[:, column]]
            if (own < self.shape[column]).any():
                found.append(jnp.where(jnp.asarray(codes) < own, 0.0, -jnp.inf))
        return found

    def total(self, parts: Sequence[Any], shape: tuple[int, ...] | None = None) -> Any:
        whole = reduce(jnp.add, sorted(parts, key=np.size)) if parts else jnp.zeros(())
        return jnp.broadcast_to(whole, (*(self.shape if shape is None else shape), len(self.scopes)))

    def _codes(self, column: int) -> np.ndarray:
        others = [axis for axis in range(len(self.shape) + 1) if axis != column]
        return np.expand_dims(np.arange(self.shape[column]), others)

    def _aligned(self, table: Any, scopes: np.ndarray, targets: np.ndarray) -> Any:
        """The rows with their axes in this layout's order."""
        same = (scopes[:, :, None] == self.scopes[targets][:, None, :]) & (scopes != NONE)[:, :, None]
        places = np.where(same.any(-1), same.argmax(-1), NONE)
        patterns, choice = _patterns(places)
        if len(patterns) > _MOST_PATTERNS:
            return self._looked_up(table, places)
        result = self._transposed(table, patterns[0])
        for number, pattern in enumerate(patterns[1:], 1):
            result = jnp.where(choice == number, self._transposed(table, pattern), result)
        return result

    def _transposed(self, table: Any, places: np.ndarray) -> Any:
        wanted = [1 if place == NONE else self.shape[place] for place in places]
        table = table[tuple(map(slice, wanted))]
        if any(growth := [want - size for want, size in zip(wanted, table.shape, strict=False)]):
            table = jnp.pad(table, [(0, more) for more in (*growth, 0)])
        shape = [size if column in places else 1 for column, size in enumerate(self.shape)]
        return table.transpose(*np.argsort(places), len(places)).reshape(*shape, -1)

    def _looked_up(self, table: Any, places: np.ndarray) -> Any:
        *sizes, count = table.shape
        strides = np.cumprod([count, *sizes[::-1]])[-2::-1]
        index: Any = jnp.arange(count)
        for column in np.unique(places[places != NONE]):
            here = places == column
            index += jnp.minimum(self._codes(column), here @ (np.array(sizes) - 1)) * (here @ strides)
        return _take(table.ravel(), index)


def _patterns(places: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """A few rows of `places` that serve for all, and which serves each. An unread axis may go anywhere."""
    distinct, kinds = distinct_rows(places)
    patterns: list[np.ndarray] = []
    choice = np.zeros(len(distinct), int)
    for kind in np.argsort((distinct == NONE).sum(-1), kind="stable"):
        row = distinct[kind]
        fitting = (number for number, each in enumerate(patterns) if ((row == each) | (row == NONE)).all())
        choice[kind] = next(fitting, len(patterns))
        if choice[kind] == len(patterns):
            patterns.append(row)
        if len(patterns) > _MOST_PATTERNS:
            break
    return patterns, choice[kinds]


def _gathered_up(table: Any, targets: np.ndarray, count: int) -> Any:
    """The total of the rows sent to each of `count` targets."""
    if np.array_equal(targets, np.arange(count)):
        return table
    if count == 1:
        return table.sum(-1, keepdims=True)
    zeros = jnp.zeros((*table.shape[:-1], count))
    return zeros.at[..., targets].add(table, mode="promise_in_bounds", wrap_negative_indices=False)


def _take(table: Any, positions: Any) -> jax.Array:
    return jnp.asarray(table).at[..., positions].get(mode="promise_in_bounds", wrap_negative_indices=False)
