"""Completing new data for a prediction from the data that a model was fitted to."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.core.errors import DataError, Error
from ppl.core.names import listing
from ppl.inference.arguments import read_data, require_complete
from ppl.inference.prediction.crosstalk import gathered
from ppl.inference.prediction.replays import observations
from ppl.inference.problem import Problem
from ppl.results import Posterior


def renewed_arguments(fitted: Problem, posterior: Posterior, data: Any) -> dict[str, Any]:
    """Of what `data` omits, an outcome becomes unseen, a column is an error, and a setting is kept."""
    new = read_data(fitted.model, data)
    omitted = {name: value for name, value in fitted.data.items() if name not in new and value is not None}
    seen = observations(fitted, posterior)
    row_counts = {_length(each) for each in gathered(seen).values()}
    resized = {
        _length(fitted.data.get(name)): _length(value) for name, value in new.items() if _length(value)
    }
    arguments = {**fitted.data, **new}
    stale = []
    for name, value in omitted.items():
        needs_array = _needs_array(fitted, posterior, seen, name)
        if needs_array is not None:
            rows = resized.get(_length(value), _length(value))
            arguments[name] = np.full((rows, *np.shape(value)[1:]), np.nan) if needs_array and rows else None
        elif _length(value) in row_counts and _length(value) in resized:
            stale.append(name)
    if stale:
        raise DataError(f"The new data has new rows but lacks {listing(stale)}. Give every covariate again.")
    require_complete(fitted.model, arguments)
    return arguments


def _needs_array(
    fitted: Problem, posterior: Posterior, seen: dict[str, np.ndarray], name: str
) -> bool | None:
    """For an outcome, whether the model needs an array of gaps in its place. None for any other argument."""
    value = fitted.data[name]
    if not (_length(value) or np.isscalar(value)):
        return None
    with suppress(Error, TypeError, AttributeError, ValueError):  # however the model trips over None
        unseen = replace(fitted, data={**fitted.data, name: None})
        return False if len(observations(unseen, posterior)) < len(seen) else None
    if np.asarray(value).dtype.kind not in "biuf":
        return name in seen or None
    return any(np.array_equal(value, each, True) for each in (seen | gathered(seen)).values()) or None


def _length(value: Any) -> int:
    return len(value) if getattr(value, "ndim", 0) else 0
