"""The range of an expectation over all the mechanisms that some probability tables allow.

A table gives the distribution of a site's response to each row of parents, but not their joint. For one
table the expectation is linear in that joint, so a linear program gives its exact range. With several, each
joint may also depend on what the earlier tables did, which keeps the program linear and the range valid.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ppl.core.errors import ImpossibleEvidence, TooLarge
from ppl.core.records import Bounds

_MOST_RESPONSES = 4096  # of rows that share one joint
_MOST_UNKNOWNS = 50_000

Rows = tuple[int, ...]


class Family(NamedTuple):
    """A table, by row and state, and for each case and each copy of its site the row and the state."""

    probs: np.ndarray
    rows: np.ndarray
    states: np.ndarray

    def allows(self) -> np.ndarray:
        """The cases in which every state is possible, and copies with the same parents agree."""
        clash = (self.rows[:, None] == self.rows[..., None]) & (
            self.states[:, None] != self.states[..., None]
        )
        return (self.probs[self.rows, self.states] > 0).all(1) & ~clash.any((1, 2))


class Couplings:
    """A case has the probability `weights` times, for each family, that of its states given its rows."""

    def __init__(self, families: Sequence[Family], weights: np.ndarray) -> None:
        self.allowed = np.all([family.allows() for family in families], axis=0)
        self.weights = weights[self.allowed] / weights.max()
        self.entries: list[tuple[int, int, float]] = []  # of equations whose right side is 0
        self.equations, self.count = 0, 1  # unknown 0 scales all the others, so that a ratio is linear too
        self.unknowns = np.zeros(len(self.weights), int)  # the one that stands for each case
        for probs, rows, states in families:
            self._extend(probs, rows[self.allowed], states[self.allowed])

    def range(self, values: np.ndarray, kept: np.ndarray) -> Bounds:
        """Of the mean of `values` over the cases that are `kept`."""
        from scipy.optimize import linprog
        from scipy.sparse import coo_array, vstack

        kept = kept[self.allowed]
        values, weights = np.where(kept, values[self.allowed], 0), self.weights * kept
        if np.isnan(values).any():
            return Bounds(np.nan, np.nan)
        mass, cost = (np.bincount(self.unknowns, each, self.count) for each in (weights, weights * values))
        equations, unknowns, entries = zip(*self.entries, strict=True)
        matrix = vstack(
            [coo_array((entries, (equations, unknowns)), (self.equations, self.count)), mass[None]]
        )
        right = np.eye(1, self.equations + 1, self.equations)[0]
        options = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
        low, high = (linprog(sign * cost, A_eq=matrix, b_eq=right, options=options) for sign in (1, -1))
        if not mass.any() or low.status == high.status == 2:
            raise ImpossibleEvidence("The condition is impossible under every mechanism. Drop a part of it.")
        if not (low.success and high.success):
            raise TooLarge(
                "The tables hold probabilities too small for a linear program to bound the answer."
            )
        ends = np.clip(sorted([low.fun, -high.fun]), values[kept].min(), values[kept].max()) + 0.0
        return Bounds(*ends.tolist())

    def _extend(self, probs: np.ndarray, rows: np.ndarray, states: np.ndarray) -> None:
        distinct, inverse = np.unique(
            np.column_stack([self.unknowns, rows, states]), axis=0, return_inverse=True
        )
        width, supports = rows.shape[1], [np.flatnonzero(row).tolist() for row in probs]
        by_history = defaultdict(list)
        for case, (history, *rest) in enumerate(distinct.tolist()):
            by_history[history].append((self.count + case, tuple(rest[:width]), rest[width:]))
        self.unknowns = self.count + inverse.ravel()
        self.count += len(distinct)
        for history, cases in by_history.items():
            blocks = _blocks({own for _, own, _ in cases}, supports)
            joints = {block: self._joint(history, block, probs, supports) for block in set(blocks.values())}
            for unknown, own, taken in cases:
                ids, responses = joints[blocks[own]]
                self._equate(ids[(responses[:, [*map(blocks[own].index, own)]] == taken).all(1)], unknown, 1)

    def _joint(
        self, history: int, block: Rows, probs: np.ndarray, supports: Sequence[list[int]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """An unknown for each joint response to these rows, and the equations for their marginals."""
        count = prod(len(supports[row]) for row in block)
        if self.count + count > _MOST_UNKNOWNS:
            raise TooLarge(f"The bounds need a linear program of over {_MOST_UNKNOWNS:,} unknowns.")
        ids = np.arange(self.count, self.count + count)
        responses = np.array(list(product(*(supports[row] for row in block))))
        self.count += count
        for place, row in enumerate(block):
            for state in supports[row][:-1]:
                self._equate(ids[responses[:, place] == state], history, probs[row, state])
        self._equate(ids, history, 1)
        return ids, responses

    def _equate(self, summed: np.ndarray, unknown: int, factor: float) -> None:
        self.entries += [(self.equations, each, 1.0) for each in summed.tolist()]
        self.entries.append((self.equations, unknown, -factor))
        self.equations += 1


def _blocks(met: Iterable[Rows], supports: Sequence[list[int]]) -> dict[Rows, Rows]:
    """For rows that copies take together, all the rows so connected with them, unless those are too many."""
    connected: dict[int, set[int]] = {}
    for rows in (met := list(met)):
        merged = set(rows).union(*(connected.get(row, ()) for row in rows))
        connected.update(dict.fromkeys(merged, merged))
    blocks = {}
    for rows in met:
        is_small = prod(len(supports[row]) for row in connected[rows[0]]) <= _MOST_RESPONSES
        blocks[rows] = tuple(sorted(connected[rows[0]] if is_small else set(rows)))
    return blocks


def highest_mean(values: np.ndarray, caps: np.ndarray) -> Any:
    """Fréchet's bound: over all distributions along the first axis with no mass above `caps`."""
    values, caps = np.broadcast_arrays(values, caps)
    order = np.argsort(-values, axis=0)
    masses = np.diff(np.minimum(np.take_along_axis(caps, order, 0).cumsum(0), 1), axis=0, prepend=0)
    return (masses * np.where(masses > 0, np.take_along_axis(values, order, 0), 0)).sum(0) / masses.sum(0)
