"""Matching data to a model's arguments."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ppl.core.errors import DataError, ModelError
from ppl.core.names import listing, require_known


def parameters(model: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The arguments that can be given by name."""
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return {name: each for name, each in inspect.signature(model).parameters.items() if each.kind in named}


def read_data(model: Callable[..., Any], data: Any) -> dict[str, Any]:
    """`data` by argument, with lists and columns as arrays of their own."""
    if data is None:
        return {}
    if not isinstance(data, Mapping):
        from ppl.core.tables import is_frame

        if not (is_frame(data) or isinstance(data, str) or hasattr(data, "__fspath__")):
            raise DataError(
                f"The data is a {type(data).__name__}. Give a data frame, or a mapping from the model's "
                f"arguments ({listing(parameters(model))}) to their values."
            )
        return _from_table(model, data)
    if not takes_any(model):
        require_known(data, parameters(model), "argument of the model", DataError)
    return {name: _as_data(name, value) for name, value in data.items()}


def require_complete(model: Callable[..., Any], data: Mapping[str, Any]) -> None:
    needed = [
        name for name, each in parameters(model).items() if each.default is each.empty and name not in data
    ]
    if needed:
        raise DataError(f"The model needs {listing(needed)}, which the data lacks. Add it, by that name.")


def require_assignments(**options: Any) -> None:
    for name, values in options.items():
        if not (values is None or type(values) is dict or isinstance(values, Mapping)):
            raise ModelError(f"`{name}` must map names to values, as in {{'rain': 1}}, not {values!r}.")


def require_no_data(data: Any) -> None:
    if not (data is None or (isinstance(data, Mapping) and not data)):
        raise DataError(
            "A network takes no data. Give its evidence as `given=`, or a table to `ppl.infer_rows`."
        )


def takes_any(model: Callable[..., Any]) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in inspect.signature(model).parameters.values())


def _from_table(model: Callable[..., Any], table: Any) -> dict[str, Any]:
    """A column that differs from an argument only in case would leave it silently at its default."""
    from ppl.core.tables import read_columns

    wanted = parameters(model)
    if takes_any(model):
        return {name: _as_data(name, column) for name, column in read_columns(table).items()}
    folded = {name.casefold(): name for name in wanted}
    columns = read_columns(table, only=_Folded(folded))
    for name in columns:
        if name not in wanted and folded[name.casefold()] not in columns:
            raise DataError(
                f"The table has the column {name!r}, but the argument is {folded[name.casefold()]!r}. "
                "Rename one of them."
            )
    return {name: _as_data(name, column) for name, column in columns.items() if name in wanted}


class _Folded(dict[str, str]):
    def __contains__(self, name: object) -> bool:
        return super().__contains__(str(name).casefold())


def _as_data(name: str, value: Any) -> Any:
    """Arrays are copied: predictions and lazy draws run the model again, after the caller may change them."""
    from ppl.core.gaps import watched

    if type(value).__name__ == "Series":
        from ppl.core.tables import read_columns

        value = read_columns({name: value})[name]
    elif type(value) is dict:
        return {key: _as_data(name, item) for key, item in value.items()}
    elif isinstance(value, list | range) or type(value).__name__.endswith("Index"):
        with suppress(ValueError, TypeError):  # a ragged or mixed list is the model's own business
            value = _from_cells(value)
    return watched(name, value.copy()) if type(value) is np.ndarray else value


def _from_cells(value: Any) -> np.ndarray:
    array = np.array(value)
    if array.dtype.kind in "biufM":
        return array
    cells = np.array(value, dtype=object)
    return cells if any(isinstance(cell, str) for cell in cells.flat) else cells.astype(float)
