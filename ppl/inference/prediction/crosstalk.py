"""Finding rows whose distribution depends on the other rows' data, as when a model standardises a column.

Such a model would scale new rows by their own mean, and predict wrongly. NumPy does the arithmetic before any
trace sees it, so some rows are disturbed, and the others must not notice.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.inference.pointwise import first_terms
from ppl.inference.problem import Problem
from ppl.results import Posterior

_FEWEST_ROWS = 2
_TEXT = "OU"
_SCALING = (
    "centres or scales it",
    "Transform the data before `ppl.infer`, or pass the fitted mean and scale to the model as arguments.",
)
_NUMBERING = "numbers its labels", "Give the column to `ppl.plate`, and look it up with `ppl.index`."
_CLEARED: WeakKeyDictionary[Problem, set[tuple[str, ...]]] = WeakKeyDictionary()  # a column, and the sites

Disturbance = tuple[np.ndarray, np.ndarray]  # a changed column, and the rows that must not notice
Disturbances = Iterator[Disturbance]


def require_separate_rows(
    fitted: Problem, posterior: Posterior, arguments: Mapping[str, Any], drawn: Collection[str]
) -> None:
    """Raise if the sites `drawn` would read the new `arguments` across rows."""
    cleared, own, loops = _CLEARED.setdefault(fitted, set()), set(drawn), set(map(_unnumbered, drawn))
    watched = [
        name
        for name, variable in posterior.variables.items()
        if name in own or (not variable.shape and _unnumbered(name) in loops)
    ]
    columns = {
        name: np.asarray(value)
        for name, value in fitted.data.items()
        if getattr(value, "ndim", 0) and len(value) >= _FEWEST_ROWS and (name, *watched) not in cleared
        if _is_new_covariate(np.asarray(value), arguments.get(name), posterior)
    }
    if not (columns and watched):
        return
    usual = gathered(first_terms(fitted, posterior, watched))
    timed = {name for name in watched if any(axis.is_time for axis in posterior.variable(name).axes)}

    def check(changes: Mapping[str, Disturbance]) -> None:
        """Columns share a trace, and are tried apart only if the model refuses them or some row moves."""
        (column, (_, steady)), *others = changes.items()
        is_text, moved = columns[column].dtype.kind in _TEXT, None
        with suppress(Exception):  # however the model refuses a value, or changes its shape for it
            data = {**fitted.data, **{name: value for name, (value, _) in changes.items()}}
            terms = gathered(first_terms(replace(fitted, data=data), posterior, watched))
            # The past may bear on later steps, and text is disturbed in its first rows.
            sites = [name for name in usual if not (is_text and name in timed)]
            moved = [name for name in sites if _rows_differ(usual[name], terms[name], steady)]
        if others and moved != []:
            for half in others[::2], [(column, changes[column]), *others[1::2]]:
                check(dict(half))
        elif moved:
            habit, remedy = _NUMBERING if is_text else _SCALING
            raise ModelError(
                f"Each row of {listing(moved)} depends on the other rows of {column!r}, as when the "
                f"model {habit}, so new rows would be predicted wrongly. {remedy}"
            )

    groups: dict[Any, dict[str, Disturbances]] = {}
    for name, old in columns.items():
        if any(len(old) in terms.shape for terms in usual.values()):
            is_text = old.dtype.kind in _TEXT
            group = groups.setdefault(name if is_text else (len(old), old.dtype.kind == "f"), {})
            group[name] = (_relabelled if is_text else _disturbed)(old)
    for group in groups.values():
        for changes in zip(*group.values(), strict=True):
            check(dict(zip(group, changes, strict=True)))
    cleared.update((name, *watched) for name in columns)


def gathered(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays, but scalars that a Python loop has numbered, as `y0` and `y1`, become one column."""
    loops: dict[str, list[np.ndarray]] = {}
    for name, array in arrays.items():
        if not array.ndim:
            loops.setdefault(_unnumbered(name), []).append(array)
    columns = {name: np.array(rows) for name, rows in loops.items() if len(rows) >= _FEWEST_ROWS}
    return {name: array for name, array in arrays.items() if array.ndim} | columns


def _unnumbered(name: str) -> str:
    return re.sub(r"\d+", "*", name)


def _is_new_covariate(old: np.ndarray, new: Any, posterior: Posterior) -> bool:
    """Gaps alone stand for an outcome that is to be predicted. A plate's labels are matched by name."""
    if new is not None and old.dtype.kind in _TEXT and old.ndim == 1:
        labels = set(map(str, old))
        axes = {axis for variable in posterior.variables.values() for axis in variable.axes if axis.labels}
        return not (
            np.array_equal(old, new) or any(labels <= set(map(str, each.labels or ())) for each in axes)
        )
    if new is None or not {old.dtype.kind, np.asarray(new).dtype.kind} <= set("iuf"):
        return False
    return not (np.isnan(new).all() or np.array_equal(old, new, equal_nan=True))


def _disturbed(column: np.ndarray) -> Disturbances:
    """The last row above and below the range, which moves its extremes, and at the far end of it."""
    low, high = np.nanmin(column, 0), np.nanmax(column, 0)
    ends = [high + 1, low - 1]
    if column.dtype.kind != "f":  # an index would be refused outside the range
        ends.append(np.where(column[-1] == high, low, high))
    for end in ends:
        changed = column.copy()
        changed[-1] = end
        yield changed, np.arange(len(column)) < len(column) // 2


def _relabelled(column: np.ndarray) -> Disturbances:
    """Another label appears first, and the label that sorts first vanishes: either moves any numbering."""
    text = column.astype(str)
    firsts = np.unique(text, return_index=True)[1]
    for rows, source in ((np.arange(len(text)) == 0, firsts.max()), (text == text[firsts[0]], firsts[-1])):
        yield np.where(rows, column[source], column), ~rows


def _rows_differ(before: np.ndarray, after: np.ndarray, rows: np.ndarray) -> bool:
    if before.shape != after.shape or len(rows) not in before.shape:
        return False
    old, new = (np.compress(rows, each, before.shape.index(len(rows))) for each in (before, after))
    return not np.allclose(old, new, 1e3 * np.finfo(before.dtype).eps, 0, equal_nan=True)
