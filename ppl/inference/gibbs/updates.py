"""Drawing many variables at once, each given its own Markov blanket, whatever the shapes of their factors."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ppl.core.grouping import grouped, ranks_of
from ppl.inference.exact.assignments import choose
from ppl.inference.messages.field import WIDEST_RANGE, Field, Stack, is_barred, others

_CHUNK = 2**16  # table entries that one update reads for a chain


class Update(NamedTuple):
    """Variables of one size that share no factor. Codes are (variable, chain).

    Each variable has the same number of factors, and each factor of neighbours, once they are padded. A
    factor's log weights for its variable are the column of `columns` at `offsets + Σ strides * codes`.
    """

    variables: np.ndarray
    cells: np.ndarray  # (state, variable)
    unary: np.ndarray  # (state, variable, 1)
    neighbours: np.ndarray  # (neighbour, factor, variable)
    strides: np.ndarray  # (neighbour, factor, variable, 1)
    offsets: np.ndarray  # (factor, variable, 1)
    columns: np.ndarray
    plain: tuple[np.ndarray, np.ndarray] | None  # `columns` and `unary` as weights, if their products fit

    def apply(self, codes: np.ndarray, generator: np.random.Generator, totals: np.ndarray | None) -> None:
        """Redraw the variables, and add the probabilities with which they were drawn to any `totals`.

        Without `totals` the codes may be impossible, and then only logarithms show the way out.
        """
        if self.plain and totals is not None:
            weights = self._joined(codes, np.multiply, *self.plain)
        else:
            logs = self._joined(codes, np.add, self.columns, self.unary)
            logs -= logs.max(0)
            weights = np.exp(logs, out=logs)
        codes[self.variables] = choose(weights, generator.random((len(self.variables), codes.shape[1])))
        if totals is not None:
            weights /= weights.sum(0)
            totals += weights

    def climb(self, codes: np.ndarray) -> None:
        """Give each variable its likeliest state."""
        codes[self.variables] = self._joined(codes, np.add, self.columns, self.unary).argmax(0)

    def _joined(
        self, codes: np.ndarray, join: np.ufunc, columns: np.ndarray, unary: np.ndarray
    ) -> np.ndarray:
        index = self.offsets
        for neighbours, strides in zip(self.neighbours, self.strides, strict=True):
            index = index + codes.take(neighbours, 0, mode="clip") * strides
        return join(join.reduce(columns.take(index, 1, mode="clip"), 1), unary)


class _Links(NamedTuple):
    """Pairs of a variable and one of its factors, along the last axis."""

    variables: np.ndarray
    neighbours: np.ndarray
    strides: np.ndarray
    offsets: np.ndarray


def plan_updates(field: Field, reads: Iterable[tuple[Stack, int]], turns: np.ndarray) -> list[Update]:
    """Updates for all variables, in the order of their `turns`. The variables on each axis read its stack."""
    by_size = defaultdict(list)
    for stack, axis in reads:
        by_size[stack.shape[axis]].append((stack, axis))
    updates = [
        update
        for size in np.unique(field.sizes).tolist()
        for update in _of_size(field, size, by_size[size], turns)
    ]
    return sorted(updates, key=lambda update: turns[update.variables[0]])


def _of_size(field: Field, size: int, reads: list[tuple[Stack, int]], turns: np.ndarray) -> Iterator[Update]:
    links, columns = _links(size, reads)
    weights, depth = _as_weights(columns)
    variables = np.flatnonzero(field.sizes == size)
    degrees = np.bincount(links.variables[1:], minlength=len(field))
    starts, order = degrees.cumsum() - degrees, 1 + np.argsort(links.variables[1:], kind="stable")
    likeness = np.ceil(np.log2(degrees[variables] + 0.5) / 2.5).astype(int)  # which bounds the padding
    for members in grouped(ranks_of(turns[variables], likeness)):
        ranks = np.arange(degrees[variables[members]].max())[:, None]
        step = max(1, _CHUNK // (size * max(len(ranks), 1)))
        for own in np.split(variables[members], range(step, len(members), step)):
            slots = np.where(ranks < degrees[own], order.take(starts[own] + ranks, mode="clip"), 0)
            strides, cells = links.strides.take(slots, 1), field.cells(own, size)
            width = int(strides.any((1, 2)).sum())
            unary = field.unary[cells][..., None]
            own_weights, own_depth = _as_weights(unary)
            yield Update(
                own,
                cells,
                unary,
                links.neighbours[:width].take(slots, 1),
                strides[:width, ..., None],
                links.offsets[slots][..., None],
                columns,
                (weights, own_weights) if depth * len(ranks) + own_depth < WIDEST_RANGE else None,
            )


def _as_weights(logs: np.ndarray) -> tuple[np.ndarray, float]:
    """Weights whose greatest along the first axis is one, and minus the logarithm of the least but zero."""
    logs = logs - logs.max(0)
    return np.exp(logs), -logs.min(where=~is_barred(logs), initial=0)


def _links(size: int, reads: list[tuple[Stack, int]]) -> tuple[_Links, np.ndarray]:
    """The links, after one that pads and reads only zeros, and all their tables as columns."""
    count = 1 + sum(stack.length for stack, _ in reads)
    width = max((len(stack.shape) - 1 for stack, _ in reads), default=0)
    links = _Links(*(np.zeros(shape, np.intp) for shape in (count, (width, count), (width, count), count)))
    columns, link, column = [np.zeros((size, 1))], 1, 1
    for stack, axis in reads:
        rest, own = others(axis, len(stack.shape)), slice(link, link + stack.length)
        *strides, entries = np.cumprod([1, *(stack.shape[other] for other in rest)])
        tables = stack.tables
        links.variables[own] = stack.scopes[axis]
        links.neighbours[: len(rest), own] = stack.scopes[list(rest)]
        links.strides[: len(rest), own] = np.array(strides)[:, None]
        links.offsets[own] = column + entries * np.arange(tables.shape[-1])
        columns.append(tables.transpose(axis, -1, *reversed(rest)).reshape(size, -1))
        link, column = link + stack.length, column + columns[-1].shape[1]
    return links, np.ascontiguousarray(np.hstack(columns))
