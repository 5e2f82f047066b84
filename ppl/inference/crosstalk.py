"""Finding rows whose distribution depends on the other rows' data, as when a model standardises a column.

Such a model would scale new rows by their own mean, and predict wrongly. NumPy does the arithmetic before any
trace sees it, so the last row is disturbed, and the first half must not notice.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.inference.problem import Problem
from ppl.program import Program
from ppl.program.compilation import run_once
from ppl.results import Posterior

_FEWEST_ROWS = 2


def require_separate_rows(
    fitted: Problem, posterior: Posterior, arguments: Mapping[str, Any], drawn: Collection[str]
) -> None:
    """Raise if the sites `drawn` would read the new `arguments` across rows."""
    program = fitted.program
    counts = {size for node in program.nodes.values() if node.observation is not None for size in node.shape}
    columns = [
        name
        for name, value in fitted.data.items()
        if np.ndim(value) and len(value) in counts and len(value) >= _FEWEST_ROWS
        if np.asarray(value).dtype.kind in "iuf" and _is_new_covariate(value, arguments.get(name))
    ]
    watched = [name for name in drawn if name in program.nodes and program.nodes[name].shape]
    if not (columns and watched):
        return
    inputs = {each for name in watched for each in program.inputs_of(program.nodes[name])}
    point = {name: posterior.values(name)[0, 0] for name in program.nodes if name in inputs}
    usual = _terms(program, point, watched)
    for column in columns:
        count = len(fitted.data[column])
        for value in _disturbed(np.asarray(fitted.data[column])):
            moved = []
            with suppress(Exception):  # however the model refuses the value, or changes its shape for it
                terms = _terms(replace(fitted, data={**fitted.data, column: value}).program, point, watched)
                moved = [name for name in watched if _early_rows_differ(usual[name], terms[name], count)]
            if moved:
                raise ModelError(
                    f"Each row of {listing(moved)} depends on the other rows of {column!r}, as when the "
                    "model centres or scales it, so new rows would be predicted wrongly. Transform the data "
                    "before `ppl.infer`, or pass the fitted mean and scale to the model as arguments."
                )


def _is_new_covariate(old: Any, new: Any) -> bool:
    """Gaps alone stand for an outcome that is to be predicted."""
    if new is None or np.asarray(new).dtype.kind not in "iuf":
        return False
    return not (np.isnan(new).all() or np.array_equal(old, new, equal_nan=True))


def _disturbed(column: np.ndarray) -> Iterator[np.ndarray]:
    """The last row above and below the range, which moves its extremes, and at the far end of it."""
    low, high = np.nanmin(column, 0), np.nanmax(column, 0)
    ends = [high + 1, low - 1]
    if column.dtype.kind != "f":  # an index would be refused outside the range
        ends.append(np.where(column[-1] == high, low, high))
    for end in ends:
        changed = column.copy()
        changed[-1] = end
        yield changed


def _terms(program: Program, point: Mapping[str, Any], names: list[str]) -> dict[str, np.ndarray]:
    block = program.block(
        list(point), [program.nodes[name].log_prob or program.nodes[name].value for name in names]
    )
    return dict(zip(names, run_once(block, list(point.values())), strict=True))


def _early_rows_differ(before: np.ndarray, after: np.ndarray, count: int) -> bool:
    if before.shape != after.shape or count not in before.shape:
        return False
    early = [np.take(each, range(count // 2), before.shape.index(count)) for each in (before, after)]
    return not np.allclose(early[0], early[1], 1e3 * np.finfo(before.dtype).eps, 0, equal_nan=True)
