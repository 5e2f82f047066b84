"""Completing new data for a prediction from the data that a model was fitted to."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.core.errors import DataError, Error
from ppl.core.names import listing
from ppl.inference.arguments import read_data, require_complete
from ppl.inference.problem import Problem


def renewed_arguments(fitted: Problem, data: Any) -> dict[str, Any]:
    """Of what `data` omits, an outcome becomes unseen, a column is an error, and a setting is kept."""
    new = read_data(fitted.model, data)
    omitted = {name: value for name, value in fitted.data.items() if name not in new and value is not None}
    row_counts = {len(seen) for seen in _observations(fitted) if seen.ndim}
    resized = {
        _length(fitted.data.get(name)): _length(value) for name, value in new.items() if _length(value)
    }
    arguments = {**fitted.data, **new}
    stale = []
    for name, value in omitted.items():
        needs_array = _needs_array(fitted, name) if _length(value) or np.isscalar(value) else None
        if needs_array is not None:
            rows = resized.get(_length(value), _length(value))
            arguments[name] = np.full((rows, *np.shape(value)[1:]), np.nan) if needs_array and rows else None
        elif _length(value) in row_counts and _length(value) in resized:
            stale.append(name)
    if stale:
        raise DataError(f"The new data has new rows but lacks {listing(stale)}. Give every covariate again.")
    require_complete(fitted.model, arguments)
    return arguments


def _needs_array(fitted: Problem, name: str) -> bool | None:
    """For an outcome, whether the model needs an array of gaps in its place. None for any other argument."""
    seen, value = _observations(fitted), fitted.data[name]
    with suppress(Error, TypeError, AttributeError, ValueError):  # however the model trips over None
        return (
            False
            if len(_observations(replace(fitted, data={**fitted.data, name: None}))) < len(seen)
            else None
        )
    is_numeric = np.asarray(value).dtype.kind in "biuf"
    is_seen = name in fitted.program.nodes and fitted.program.nodes[name].observation is not None
    matches = (np.array_equal(value, each, True) if is_numeric else is_seen for each in seen)
    return True if any(matches) else None


def _observations(problem: Problem) -> list[np.ndarray]:
    return [node.observation for node in problem.program.nodes.values() if node.observation is not None]


def _length(value: Any) -> int:
    return len(value) if getattr(value, "ndim", 0) else 0
