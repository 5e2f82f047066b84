"""The one table reader: a data frame, a mapping of columns or a CSV file, as NumPy columns."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np

from ppl.core.coded import Coded, as_coded, numbered
from ppl.core.errors import DataError
from ppl.core.names import listing


def is_frame(value: object) -> bool:
    """Whether `value` is a data frame of pandas, Polars or the like."""
    if not hasattr(type(value), "columns"):
        return False
    if _is_pandas(value):
        return True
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
        from ppl.core import csv_cells, csv_files, csv_numbers

        if as_text:
            coded = csv_files.read_csv(table, only, "keep", lambda _, text, __: csv_cells.as_text(text))
        else:
            coded = csv_files.read_csv(table, only, "refuse", lambda _, *read: csv_numbers.as_values(*read))
        return {name: column.cells() for name, column in coded.items()}
    columns = {name: _column(name, values, as_text) for name, values in _named(table, only)}
    _check_lengths(columns)
    return columns


def read_coded(
    table: Any, declared: Mapping[str, Collection[object]], only: Collection[str] | None = None
) -> dict[str, Coded]:
    """Columns that may hold states, by name. A categorical or enum column keeps the order of its states.

    A file's cells stay as written where they name `declared` states, and its empty rows are left out.
    """
    if isinstance(table, str | PathLike):
        from ppl.core import csv_cells, csv_files

        return csv_files.read_csv(table, only, "drop", csv_cells.states_reader(declared))
    columns = {name: _coded(name, values) for name, values in _named(table, only)}
    _check_lengths({name: column.codes for name, column in columns.items()})
    return columns


def _named(table: Any, only: Collection[str] | None) -> Iterator[tuple[str, Any]]:
    for name, values in table.items() if isinstance(table, Mapping) else _frame_columns(table):
        if only is None or str(name) in only:
            yield str(name), values


def _check_lengths(columns: Mapping[str, np.ndarray]) -> None:
    names_by_length = {len(column): name for name, column in columns.items()}
    if len(names_by_length) > 1:
        lengths = ", ".join(f"{name!r} has {length} rows" for length, name in names_by_length.items())
        raise DataError(f"The columns of a table must be equally long, but {lengths}.")


def _coded(name: str, values: Any) -> Coded:
    """pandas has codes at hand, or finds them fastest. Its -1 for an empty cell picks the last value."""
    if isinstance(values, Coded):
        return values
    held = getattr(values, "array", values)
    dtype = getattr(held, "dtype", None)
    if getattr(dtype, "kind", "") == "O" and hasattr(held, "factorize"):
        declared = hasattr(held, "categories")
        codes, distinct = (held.codes, held.categories) if declared else _factorised(held)
        listed = np.asarray(distinct, object).tolist()
        cells, is_text = np.fromiter([*listed, None], object), {*map(type, listed)} <= {str} and all(listed)
        return Coded(cells if is_text else _from_objects(cells, as_text=True), codes, declared)
    if type(dtype).__name__ == "Enum":
        states = [*values.dtype.categories, None]
        codes = values.to_physical().cast(int).fill_null(-1).to_numpy()
        return Coded(np.array(states, dtype=object), codes, declared=True)
    if type(values) is np.ndarray and values.dtype.kind in "OUT" and values.ndim == 1:
        distinct, codes, _ = as_coded(values.astype(object))
        return Coded(_from_objects(distinct, as_text=True), codes)
    return as_coded(_column(name, values, as_text=True))


def _factorised(array: Any) -> tuple[np.ndarray, Any]:
    """Python's own objects are numbered faster by a `dict`, which leaves pandas only the distinct ones."""
    import pandas as pd

    if not isinstance(array, pd.arrays.NumpyExtensionArray):
        return array.factorize()
    met, codes = numbered(np.asarray(array).tolist())
    merged, distinct = pd.factorize(np.fromiter(met, object, len(met)))
    return (codes if len(distinct) == len(met) else merged.take(codes)), distinct


def _frame_columns(frame: Any) -> Iterable[tuple[Any, Any]]:
    if _is_pandas(frame):
        if not frame.columns.is_unique:
            repeated = frame.columns[frame.columns.duplicated()].unique()
            raise DataError(f"The table has several columns named {listing(repeated)}. Rename them.")
        return list(frame.items())
    if not is_frame(frame):
        raise DataError(
            f"A {type(frame).__name__} is not a table. "
            "Give a pandas or Polars frame, a mapping of columns, or the path of a CSV file."
        )
    import narwhals as nw

    table = nw.from_native(frame)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    return ((column.name, column.to_native()) for column in table.iter_columns())


def _is_pandas(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ()))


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
    if isinstance(getattr(series, "dtype", None), np.dtype) and series.dtype != object:
        return series.to_numpy()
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
