"""The one table reader: a data frame, a mapping of columns or a CSV file, as NumPy columns."""

from collections.abc import Collection, Mapping
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np

from ppl.core.errors import DataError
from ppl.core.names import listing


def is_frame(value: object) -> bool:
    """Whether `value` is a data frame of pandas, Polars or the like."""
    if not hasattr(type(value), "columns"):
        return False
    import narwhals as nw

    return isinstance(nw.from_native(value, pass_through=True), nw.DataFrame | nw.LazyFrame)  # type: ignore[call-overload]


def read_columns(
    table: Any, *, as_text: bool = False, only: Collection[str] | None = None
) -> dict[str, np.ndarray]:
    """The columns of a table by name, all of one length. `only` picks some; others are then not checked.

    Text comes as objects, with None for an empty cell. Numbers come as integers or Booleans, or as floats
    with NaN for an empty cell. `as_text` is for tables of states: a file's cells then stay as written.
    """
    if isinstance(table, str | PathLike):
        from ppl.core.csv_files import read_csv

        return read_csv(table, as_text, only)
    if not isinstance(table, Mapping):
        table = _frame_columns(table)
    columns = {
        str(name): _column(str(name), values, as_text)
        for name, values in table.items()
        if only is None or str(name) in only
    }
    names_by_length = {len(column): name for name, column in columns.items()}
    if len(names_by_length) > 1:
        lengths = ", ".join(f"{name!r} has {length} rows" for length, name in names_by_length.items())
        raise DataError(f"The columns of a table must be equally long, but {lengths}.")
    return columns


def _frame_columns(frame: Any) -> dict[str, Any]:
    import narwhals as nw

    try:
        if not is_frame(frame):
            raise DataError(
                f"A {type(frame).__name__} is not a table. "
                "Give a pandas or Polars frame, a mapping of columns, or the path of a CSV file."
            )
    except nw.exceptions.DuplicateError:
        names = list(frame.columns)
        repeated = dict.fromkeys(name for name in names if names.count(name) > 1)
        raise DataError(f"The table has several columns named {listing(repeated)}. Rename them.") from None
    table = nw.from_native(frame)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    return {column.name: column for column in table.iter_columns()}


def _column(name: str, values: Any, as_text: bool) -> np.ndarray:
    if hasattr(values, "to_numpy"):
        values = _series_values(values)
    if np.ma.is_masked(values):
        values = values.tolist()
    # Left to itself, NumPy would turn the NaN in ["a", nan] into text.
    column = np.asarray(values, dtype=None if hasattr(values, "dtype") else object)
    if column.ndim != 1:
        raise DataError(f"The column {name!r} has shape {column.shape}. Give one value for each row.")
    if column.dtype.kind in "OUT":
        return _from_objects(column.astype(object), as_text)
    if column.dtype.kind in "iuf" and column.itemsize < 8:
        return column.astype(float if column.dtype.kind == "f" else np.int64)
    return column


def _series_values(series: Any) -> np.ndarray:
    """Each library has its own marker of a missing value."""
    import narwhals as nw

    series = nw.from_native(series, series_only=True, pass_through=True)
    values = series.to_numpy()
    if isinstance(series, nw.Series) and values.dtype == object:
        values = values.copy()
        values[series.is_null().to_numpy()] = None
    return values


def _from_objects(cells: np.ndarray, as_text: bool) -> np.ndarray:
    from decimal import Decimal

    empty = np.equal(cells, None) | (cells != cells) | (cells == "")  # type: ignore[call-overload]
    kinds = set(map(type, cells[~empty]))
    cells[empty] = None
    boolean = bool(kinds) and kinds <= {bool, np.bool_}
    if boolean and not empty.any():
        return cells.astype(bool)
    if (boolean and as_text) or not all(issubclass(kind, Real | Decimal | np.bool_) for kind in kinds):
        return cells
    whole = not empty.any() and all(issubclass(kind, Integral) for kind in kinds)
    try:
        return cells.astype(np.int64 if whole else float)
    except OverflowError:  # such long integers are labels
        return cells
