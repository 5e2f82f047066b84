"""What makes states, tables and arcs valid. Networks built in code and read from files share these rules."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import accumulate, filterfalse, pairwise
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing

States = tuple[Hashable, ...]

_EPSILON = float(np.finfo(float).eps)


class NodeError(ModelError):
    """A fault in one node, and perhaps in one row of its table, which a reader can trace to a line."""

    def __init__(self, message: str, node: str = "", row: int | None = None) -> None:
        super().__init__(message)
        self.node, self.row = node, row


def as_states(states: Iterable[Hashable]) -> States:
    if type(states) is tuple:
        return states
    if isinstance(states, str) or not isinstance(states, Iterable):
        raise ModelError(f"The states are given as {states!r}. List them, as in ['no', 'yes'] or range(3).")
    return tuple(states.tolist() if isinstance(states, np.ndarray) else states)


def as_names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def frozen(values: Any) -> np.ndarray:
    """A read-only copy in float64."""
    try:
        array = np.array(values, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise ModelError(f"A table must be a rectangular array of numbers: {error}") from None
    array.setflags(write=False)
    return array


def check_states(name: str, states: States) -> None:
    if not isinstance(name, str):
        raise NodeError(f"A variable is named {name!r}. Name it with a string.")
    if not states:
        raise NodeError(f"{name!r} has no states. Give it at least one.", name)
    if not len(states) == len(set(states)) == len(set(map(str, states))):
        raise NodeError(f"{name!r} repeats a state among {listing(states)}. Give each its own name.", name)


def check_shape(name: str, values: np.ndarray, axes: Sequence[tuple[str, States]]) -> None:
    shape = tuple([len(states) for _, states in axes])
    if values.shape != shape:
        raise NodeError(
            f"The table of {name!r} has shape {values.shape}, but needs {shape}: "
            f"an axis for each of {listing(axis for axis, _ in axes) or 'no variables'}, in that order.",
            name,
        )


def faulty_rows(rows: np.ndarray) -> np.ndarray:
    """Which rows of a matrix are not distributions, even allowing for rounding.

    A row may miss 1 by 0.001, or by up to 0.02 where rounding to two or three decimals accounts for it.
    """
    miss = np.abs(rows.sum(1) - 1).round(12)
    excused = miss <= 0.001
    for decimals in (2, 3):
        reach = np.count_nonzero(rows, axis=1) / (2 * 10**decimals)
        excused |= (rows == rows.round(decimals)).all(1) & (miss < reach) & (miss <= 0.02)
    return ~(excused & (rows >= 0).all(1))


def sums_to_one(probs: np.ndarray) -> bool:
    """Whether every row does, as nearly as float64 can."""
    return bool(np.abs(probs.sum(-1) - 1).max() <= probs.shape[-1] * _EPSILON)


def _without_rounding(rows: np.ndarray) -> np.ndarray | None:
    """Rows that sum to one, of which those that already did keep every bit. None if any is faulty."""
    if rows.min() >= 0 and rows.max() <= 2:
        sums = rows.sum(1, keepdims=True)
        miss = np.abs(sums - 1)
        worst, exact = miss.max(), rows.shape[1] * _EPSILON
        if worst <= exact:
            return rows
        if worst <= 0.001 or not faulty_rows(rows).any():
            return rows / np.where(miss <= exact, 1, sums)
    return None


def normalised_together(tables: Sequence[np.ndarray]) -> Sequence[np.ndarray] | None:
    """Like `normalised` for each of some tables of one width, in a few calls. None if any is faulty."""
    width = tables[0].shape[-1]
    rows = np.concatenate(tables, axis=None).reshape(-1, width)
    mended = _without_rounding(rows)
    if mended is None or mended is rows:
        return None if mended is None else tables
    starts = [0, *accumulate([table.size for table in tables])]
    changes = np.logical_or.reduceat((mended != rows).ravel(), starts[:-1]).tolist()
    entries = mended.ravel()
    return [
        entries[start:end].reshape(table.shape) if has_changed else table
        for table, has_changed, (start, end) in zip(tables, changes, pairwise(starts), strict=True)
    ]


def normalised(name: str, probs: np.ndarray, parents: Sequence[tuple[str, States]]) -> np.ndarray:
    """`probs` with its rounding removed. Rows that already sum to one keep every bit."""
    rows = probs.reshape(-1, probs.shape[-1])
    if (mended := _without_rounding(rows)) is not None:
        return probs if mended is rows else frozen(mended.reshape(probs.shape))
    with np.errstate(all="ignore"):
        row = int(faulty_rows(rows).argmax())
        total = rows[row].sum()
    codes = np.unravel_index(row, probs.shape[:-1]) if parents else ()
    given = ", ".join(
        f"{parent!r} = {states[i]!r}" for (parent, states), i in zip(parents, codes, strict=True)
    )
    raise NodeError(
        f"The probabilities of {name!r}{given and ' given '}{given} are {listing(rows[row].tolist())}, "
        f"which sum to {total:.6g}. They must be finite, not negative, and sum to 1.",
        name,
        row,
    )


def topological_order(parents: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """The names with parents first, and otherwise as given. A cycle is an error that spells it out."""
    done: dict[str, None] = {}
    for start, listed in parents.items():
        if all(map(done.__contains__, listed)):
            done[start] = None
            continue
        path = {start: iter(listed)}
        while path:
            name, pending = path.popitem()
            parent = next(filterfalse(done.__contains__, pending), None)
            if parent is None:
                done[name] = None
                continue
            path[name] = pending
            if parent in path:
                names = list(path)
                cycle = [parent, *reversed(names[names.index(parent) :])]
                shown = " -> ".join(map(repr, cycle[:20])) + " -> ..." * (len(cycle) > 20)
                raise NodeError(f"The arcs {shown} form a cycle. Remove or reverse one of them.", parent)
            path[parent] = iter(parents[parent])
    return tuple(done)
