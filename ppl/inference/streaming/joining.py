"""Adding steps or rows to a problem's data and evidence."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from ppl.core.errors import DataError, ModelError
from ppl.core.gaps import watched
from ppl.inference.problem import Problem
from ppl.program import RandomControlFlow


class History:
    """An array that grows along its first axis, at a constant cost for each row. It never changes."""

    def __init__(self, array: np.ndarray, store: np.ndarray | None = None) -> None:
        self.array, self._store = array, array if store is None else store
        self._spare_rows = threading.Lock()  # taken for good by the first to grow into them

    def grown(self, rows: np.ndarray) -> History:
        start, stop, store = len(self.array), len(self.array) + len(rows), self._store
        dtype = np.result_type(store, rows)
        if stop > len(store) or dtype != store.dtype or not self._spare_rows.acquire(blocking=False):
            store = np.empty((2 * stop, *store.shape[1:]), dtype)
            store[:start] = self.array
        store[start:stop] = rows
        return History(store[:stop], store)


def joined(problem: Problem, data: Mapping[str, Any], given: Mapping[str, Any]) -> Problem:
    """The problem with more steps, or with more rows if it has no scan. `given` is about the new ones."""
    try:
        nodes = list(problem.program.nodes.values())
    except RandomControlFlow:
        sizes = {len(value) for value in problem.data.values() if getattr(value, "ndim", 0)}
        return join(problem, data, given, sizes, (), {})[0]
    stepped = {node.name: node.shape[0] for node in nodes if node.site.time_shape}
    rows = {node.name: node.shape[0] for node in nodes if node.observation is not None and node.shape}
    return join(problem, data, given, set((stepped or rows).values()), stepped or rows, {})[0]


def join(
    problem: Problem,
    data: Mapping[str, Any],
    given: Mapping[str, Any],
    sizes: Collection[int],
    growing: Collection[str],
    histories: Mapping[str, History],
) -> tuple[Problem, dict[str, History]]:
    """Arguments grow along their first axis of one of the `sizes`, and so does evidence on `growing`."""
    arguments, grown, counts = {**problem.data, **data}, {}, set()
    repeated = {name: problem.data[name] for name in data if problem.data.get(name) is not None}
    for name, old in repeated.items():
        was, now = np.shape(old), np.shape(data[name])
        axis = next((axis for axis, size in enumerate(was) if size in sizes), None)
        if axis is None:
            continue
        if len(was) != len(now) or np.delete(was, axis).tolist() != np.delete(now, axis).tolist():
            raise DataError(
                f"The new part of {name!r} has shape {now}, which does not continue the shape {was} along "
                f"axis {axis}. Give a single step as an array of length one."
            )
        history = histories.get(name) or History(np.moveaxis(np.asarray(old), axis, 0))
        grown[name] = history.grown(np.moveaxis(np.asarray(data[name]), axis, 0))
        arguments[name] = watched(name, np.moveaxis(grown[name].array, 0, axis))
        counts.add((was[axis], now[axis]))
    for name in repeated.keys() - grown.keys():
        old, new = repeated[name], data[name]
        if isinstance(old, Integral) and old in sizes and (not grown or (old, new) in counts):
            arguments[name] = old + new
            counts.add((old, new))
        elif not np.array_equal(old, new):
            raise ModelError(
                f"`update` adds steps or rows, but {name!r} has no entry for each, and differs from what "
                "was given before. To replace it, call `ppl.infer`."
            )
    evidence = {**problem.given, **given}
    for name in evidence.keys() & growing if counts else ():
        evidence[name] = _continued(problem.given.get(name), given.get(name), *min(counts))
    return replace(problem, data=arguments, given=evidence), grown


def _continued(old: Any, new: Any, before: int, added: int) -> np.ndarray:
    """Evidence on old steps and on new ones, with gaps where there is none."""
    like = np.asarray(new if old is None else old)
    dtype = float if like.dtype.kind in "biuf" else object
    return np.concatenate(
        [
            np.full((count, *like.shape[1:]), np.nan, dtype) if part is None else np.asarray(part, dtype)
            for part, count in ((old, before), (new, added))
        ]
    )
