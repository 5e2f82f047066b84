"""Grouping, ranking and graph searches on arrays of variables, with no loop over their elements."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ppl.core.factors import NONE

_FEW_VARIABLES = 256  # that are quicker to colour one by one


def distinct_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different rows in order, and each row's position among them. `np.unique` is far slower."""
    kinds = np.zeros(len(matrix), int)
    first = kinds[:1]
    for column in matrix.T:
        keys = kinds * (int(column.max(initial=0)) + 2) + column + 1
        _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
    return matrix[first], kinds


def ranks_of(*columns: np.ndarray) -> np.ndarray:
    return distinct_rows(np.column_stack(columns))[1]


def components(count: int, scopes: Sequence[np.ndarray]) -> np.ndarray:
    """For each of `count` variables, the least one that a path through the scopes reaches."""
    return _roots(count, *edges(scopes, count))


def _roots(count: int, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    roots = np.arange(count)
    while (roots[one] != roots[other]).any():
        np.minimum.at(roots, roots[one], roots[other])
        while (roots != (jumped := roots[roots])).any():
            roots = jumped
    return roots


def packed(rows: np.ndarray, items: np.ndarray, count: int, most: int) -> np.ndarray | None:
    """A matrix with the different items of each row in order, padded with `NONE`. None if it is too wide."""
    base = int(items.max(initial=0)) + 1
    rows, items = np.divmod(_ascending(rows * base + items), base)
    counts = np.bincount(rows, minlength=count)
    if counts.max(initial=0) > most:
        return None
    matrix = np.full((count, counts.max(initial=0)), NONE)
    matrix[rows, np.arange(len(rows)) - (counts.cumsum() - counts)[rows]] = items
    return matrix


def rank_within(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """How many smaller keys each one's group has."""
    ranks = ranks_of(groups, keys)
    first = np.full(groups.max(initial=0) + 1, len(ranks))
    np.minimum.at(first, groups, ranks)
    return ranks - first[groups]


def apart(open_: np.ndarray, one: np.ndarray, other: np.ndarray, lottery: np.ndarray) -> np.ndarray:
    """As many of the open variables as can be had with no edge among them (Luby, 1986)."""
    open_, chosen = open_.copy(), np.zeros_like(open_)
    while open_.any():
        winners = open_.copy()
        winners[one[open_[other] & (lottery[other] < lottery[one])]] = False
        chosen |= winners
        open_ &= ~winners
        open_[other[winners[one]]] = False
    return np.flatnonzero(chosen)


def colour_graph(count: int, scopes: Sequence[np.ndarray]) -> np.ndarray:
    """Few colours for `count` variables, such that no row of the scopes holds a colour twice."""
    one, other = edges(scopes, count)
    if count > _FEW_VARIABLES:
        # Two colours do if no path joins a variable to its copy, when every edge crosses between the copies.
        own, copied = _roots(2 * count, np.r_[one, other + count], np.r_[other + count, one]).reshape(2, -1)
        if (own != copied).all():
            return (own > copied).astype(int)
    ends = np.bincount(one[other < one], minlength=count).cumsum().tolist()
    earlier, colours = other[other < one].tolist(), [0] * count
    for variable, (start, end) in enumerate(pairwise([0, *ends])):
        taken = {colours[neighbour] for neighbour in earlier[start:end]}
        while colours[variable] in taken:
            colours[variable] += 1
    return np.array(colours, int)


def grouped(keys: np.ndarray) -> list[np.ndarray]:
    """The positions of each different key, in the keys' order."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


def edges(scopes: Sequence[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of variables that share a row, each way round."""
    keys = [np.empty(0, int)]
    for rows in scopes:
        one, other = rows[:, :, None], rows[:, None, :]
        keys.append((one * count + other)[(one != other) & (one != NONE) & (other != NONE)])
    return np.divmod(_ascending(np.concatenate(keys)), count)


def _ascending(keys: np.ndarray) -> np.ndarray:
    """The different keys. Sorting is many times quicker than the hashing of `np.unique`."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) != 0]
