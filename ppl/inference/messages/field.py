"""A factor graph as the approximate engines see it: its evidence absorbed, its factors stacked by shape."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.core.factors import NONE, Batch, Factor

# The log weight that stands for zero. Being finite it makes no NaN, and its multiples count broken
# constraints, so a sampler that starts on an impossible state works its way towards a possible one.
BARRED = -(2.0**100)
WIDEST_RANGE = 600.0  # of logarithms, within which plain numbers neither overflow nor underflow


def is_barred(logs: Any) -> Any:
    return logs < BARRED / 2**20


class Stack(NamedTuple):
    """Factors of one shape, along the last axis of each array.

    `scopes` has a row for each other axis of `logs`. A factor that is a conditional distribution has a child.
    """

    scopes: np.ndarray
    logs: np.ndarray
    children: np.ndarray

    @property
    def length(self) -> int:
        return len(self.children)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.logs.shape[:-1]

    @property
    def tables(self) -> np.ndarray:
        """The logs, but only one table if all the factors share it, as in most grids."""
        return self.logs if self.logs.strides[-1] else self.logs[..., :1]

    def each(self, reduce: Callable[..., np.ndarray]) -> np.ndarray:
        """A reduction such as `np.min` of each factor's table."""
        return np.broadcast_to(reduce(self.tables, tuple(range(len(self.shape)))), self.length)

    def part(self, which: np.ndarray) -> "Stack":
        """The factors at some positions."""
        logs = self.logs.take(which, -1) if self.logs.strides[-1] else _repeated(self.tables, len(which))
        return Stack(self.scopes.take(which, -1), logs, self.children[which])

    def factors(self) -> Iterator[Factor]:
        return Batch(self.scopes.T, self.logs, np.full(self.length, NONE), log=True).factors()


@dataclass(frozen=True, eq=False)
class Field:
    """The distribution whose log weight is `constant`, plus a `unary` term for each variable, plus `stacks`.

    A cell is one state of one variable, and arrays over cells hold each variable's in a run. An observed
    variable is in no stack, and all its cells but one are barred.
    """

    sizes: np.ndarray
    unary: np.ndarray
    stacks: Sequence[Stack]
    constant: float
    is_weighted: np.ndarray  # for each variable, whether the model itself gives it a unary term

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def degrees(self) -> np.ndarray:
        """The number of factors of each variable."""
        counts = (np.bincount(stack.scopes.ravel(), minlength=len(self)) for stack in self.stacks)
        return sum(counts, np.zeros(len(self), int))

    @cached_property
    def zeros(self) -> list[Stack]:
        """The factors that rule something out."""
        return self.select(lambda stack: is_barred(stack.each(np.min)))

    @property
    def scopes(self) -> list[np.ndarray]:
        """For each stack, a row for each factor."""
        return [stack.scopes.T for stack in self.stacks]

    def select(self, test: Callable[[Stack], np.ndarray]) -> list[Stack]:
        parts = (stack.part(np.flatnonzero(test(stack))) for stack in self.stacks)
        return [part for part in parts if part.length]

    def cells(self, variables: np.ndarray, size: int) -> np.ndarray:
        """The cells of some variables of one size, with a first axis for the states."""
        return np.add.outer(np.arange(size), self.starts[variables])

    def cells_of(self, stack: Stack) -> list[np.ndarray]:
        return list(map(self.cells, stack.scopes, stack.shape))

    def totals(self, values: np.ndarray) -> np.ndarray:
        """From cells to variables."""
        return np.add.reduceat(values, self.starts)

    def normalised(self, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Log probabilities for the cells, and each variable's log total."""
        peaks = np.maximum.reduceat(logs, self.starts)
        logs = logs - peaks.repeat(self.sizes)
        totals = np.log(self.totals(np.exp(logs)))
        return logs - totals.repeat(self.sizes), peaks + totals

    def best(self, logs: np.ndarray) -> np.ndarray:
        """The code of each variable's greatest cell."""
        is_peak = logs == np.maximum.reduceat(logs, self.starts).repeat(self.sizes)
        return np.maximum.reduceat(is_peak * np.arange(len(logs)), self.starts) - self.starts

    def log_weights(self, codes: np.ndarray) -> np.ndarray:
        """Of each column of the codes."""
        terms = [self.unary[self.starts[:, None] + codes], *(at(stack, codes) for stack in self.stacks)]
        totals = self.constant + sum(each.sum(0) for each in terms)
        return np.where(is_barred(totals), -np.inf, totals)

    def log_weight(self, codes: np.ndarray) -> float:
        return float(self.log_weights(codes[:, None])[0])

    def involved(self, stacks: Iterable[Stack]) -> np.ndarray:
        """The variables of some factors."""
        is_read = np.zeros(len(self), bool)
        for stack in stacks:
            is_read[stack.scopes] = True
        return np.flatnonzero(is_read)

    def clamped(self, variables: np.ndarray | int, codes: np.ndarray | int) -> "Field":
        is_out = np.isin(np.arange(len(self)), variables).repeat(self.sizes)
        is_out[self.starts[variables] + codes] = False
        return replace(self, unary=np.where(is_out, BARRED, self.unary))

    def consistent(self) -> "Field | None":
        """With every cell barred that some factor gives no support to. None if a variable has none left."""
        dead = is_barred(self.unary)
        zeros = [(self.cells_of(stack), ~is_barred(stack.logs)) for stack in self.zeros]
        fresh = np.ones(len(dead), bool)
        while fresh.any():
            before = dead.copy()
            for every, allowed in zeros:
                if len(which := np.flatnonzero(sum(fresh[own].any(0) for own in every))):
                    cells, live = [own[:, which] for own in every], allowed[..., which]
                    for axis, own in enumerate(cells):
                        live &= along(~dead[own], axis, len(cells))
                    for axis, own in enumerate(cells):
                        dead[own[~live.any(others(axis, len(cells)))]] = True
            fresh = dead & ~before
        if is_barred(self.constant) or np.logical_and.reduceat(dead, self.starts).any():
            return None
        return replace(self, unary=np.where(dead, BARRED, self.unary))

    def without_leaves(self) -> tuple["Field", list[list[Stack]]]:
        """The loops, and the factors of the trees that hang from them, in rounds from the leaves inwards."""
        if all((self.degrees[stack.scopes] > 1).all() for stack in self.stacks):
            return self, []
        return self._peeled(lambda scopes, _, degrees: (degrees[scopes] > 1).sum(1) <= 1)

    def without_barren(self, kept: Iterable[int] = ()) -> tuple["Field", list[list[Stack]]]:
        """What the evidence bears on, and the other conditionals in rounds from the children upwards."""
        is_unseen = np.append(~self.is_weighted, False)
        is_unseen[list(kept)] = False
        return self._peeled(lambda _, children, degrees: is_unseen[children] & (degrees[children] == 1))

    def _peeled(self, is_ready: Callable[..., np.ndarray]) -> tuple["Field", list[list[Stack]]]:
        """Take factors off for as long as any is ready, looking only beside those that were taken last."""
        if not self.stacks:
            return self, []
        ends = np.cumsum([0, *(stack.length for stack in self.stacks)])
        scopes = np.full((ends[-1], max(len(stack.shape) for stack in self.stacks)), NONE)
        for stack, start in zip(self.stacks, ends, strict=False):
            scopes[start : start + stack.length, : len(stack.shape)] = stack.scopes.T
        children = np.concatenate([stack.children for stack in self.stacks])
        (numbers, slots), degrees = np.nonzero(scopes != NONE), np.append(self.degrees, 0)
        # The total of the numbers of a variable's factors names the last one that is left.
        holders = np.bincount(scopes[numbers, slots], numbers, len(self) + 1).astype(int)

        def parts(numbers: np.ndarray) -> list[Stack]:
            cuts = np.searchsorted(numbers, ends)
            return [
                self.stacks[at].part(numbers[cuts[at] : cuts[at + 1]] - ends[at])
                for at in np.flatnonzero(np.diff(cuts)).tolist()
            ]

        rounds, is_left, near = [], np.ones(len(scopes), bool), np.arange(len(scopes))
        while len(ready := near[is_ready(scopes[near], children[near], degrees)]):
            rounds.append(parts(ready))
            is_left[ready], touched = False, scopes[ready]
            np.subtract.at(degrees, touched, 1)
            np.subtract.at(holders, touched, ready[:, None])
            near = np.unique(holders[touched[degrees[touched] == 1]])
        return replace(self, stacks=parts(np.flatnonzero(is_left))) if rounds else self, rounds


def at(stack: Stack, codes: np.ndarray) -> np.ndarray:
    """Each factor's log weight in each column of the codes."""
    return stack.logs[(*codes[stack.scopes], np.arange(stack.length)[:, None])]


def along(array: np.ndarray, axis: int, rank: int) -> np.ndarray:
    """An array of (state, factor), laid along one of the `rank` axes of a stack's tables."""
    return array.reshape(*(1,) * axis, len(array), *(1,) * (rank - axis - 1), -1)


def others(axis: int, rank: int) -> tuple[int, ...]:
    return (*range(axis), *range(axis + 1, rank))


def averaged(tables: np.ndarray, weights: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """The tables summed against the weights (state, factor) of every axis but one, whose own are not read."""
    labels, rest = list(range(tables.ndim)), list(others(axis, len(weights)))
    if tables.shape[-1] == 1 and rest:  # one table for all, which makes the first sum a matrix product
        last = rest.pop()
        tables = tables.transpose(*others(last, len(weights)), last, -1)[..., 0] @ weights[last]
        del labels[last]
    for other in reversed(rest):
        left = [label for label in labels if label != other]
        tables, labels = np.einsum(tables, labels, weights[other], [other, labels[-1]], left), left
    return tables


def joined(stacks: Sequence[Stack]) -> Stack:
    def end_to_end(arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.ascontiguousarray(np.concatenate(arrays, -1))

    scopes, logs, children = zip(*stacks, strict=True)
    first, count = logs[0][..., :1], sum(map(len, children))
    is_shared = all((each == first).all() for each in logs)
    return Stack(
        end_to_end(scopes), _repeated(first, count) if is_shared else end_to_end(logs), end_to_end(children)
    )


def _repeated(table: np.ndarray, count: int) -> np.ndarray:
    return np.broadcast_to(table.copy(), (*table.shape[:-1], count))
