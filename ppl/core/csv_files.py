"""CSV files as spreadsheets save them. What could be read in two ways is refused, with its line."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from os import PathLike
from typing import NamedTuple

import numpy as np

from ppl.core.errors import DataError
from ppl.core.names import listing

_DELIMITERS = ",;\t|"
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}  # among numbers; elsewhere they are text
_BOOLEANS = {"true": 1, "false": 0}
_INTEGER = re.compile(r"[+-]?[0-9]+")
_NUMBER = re.compile(r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+(?:,[0-9]+)?(?:e[+-]?[0-9]+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_DRESSED_NUMBER = re.compile(r"[-+−($€£\s]*[0-9](?:[0-9.,'’]|\s(?=[0-9]))*(?:e[+-]?[0-9]+)?[-)%$€£\s]*")
_DRESSING = re.compile(r"[,'’−%$€£(]|\d\s\d{3}\b|-$")
_PLACEHOLDER = re.compile(r"\W+|#.*")  # as in ?, - and #DIV/0!
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?", re.IGNORECASE)


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _Refusal(Exception):
    """A line of the file, and what is wrong there."""


def read_csv(path: str | PathLike[str], as_text: bool, only: Collection[str] | None) -> dict[str, np.ndarray]:
    try:
        with (gzip.open if str(path).endswith(".gz") else open)(
            path, "rt", encoding="utf-8-sig", newline=""
        ) as file:
            lines = file.readlines()
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    try:
        delimiter = _delimiter(lines)
        header, rows = _split_header(_rows(lines, delimiter), keep_empty=as_text)
        numbers = [row.line for row in rows]
        columns = zip(*(row.cells for row in rows), strict=True) if rows else [()] * len(header.cells)
        return {
            name: _text(cells) if as_text else _typed(name, cells, numbers, delimiter)
            for name, cells in zip(header.cells, columns, strict=True)
            if name and (only is None or name in only)
        }
    except _Refusal as refusal:
        raise DataError("{}, line {}: {}".format(path, *refusal.args)) from None


def _delimiter(lines: list[str]) -> str:
    """The one that splits the header most. The next line breaks a tie, so that a title line is noticed."""
    first = [line[:10_000] for line in islice(filter(str.strip, lines), 2)]
    return max(_DELIMITERS, key=lambda mark: [len(cells) for cells in csv.reader(first, delimiter=mark)])


def _rows(lines: list[str], delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield _Row(line, list(map(str.strip, cells)))
            line = reader.line_num + 1
    except csv.Error as error:
        raise _Refusal(line, f"This is not valid CSV ({error}). Check its quotation marks.") from None


def _split_header(source: Iterator[_Row], keep_empty: bool) -> tuple[_Row, list[_Row]]:
    header = next((row for row in source if any(row.cells)), None)
    if header is None:
        raise _Refusal(1, "The file is empty. It needs a line of column names, then a line for each row.")
    width, rows = len(header.cells), list(source)
    _check_names(header, rows)
    while rows and not (any(rows[-1].cells) or (keep_empty and len(rows[-1].cells) == width)):
        rows.pop()
    if width == 1:  # a blank line is how a spreadsheet saves an empty cell here
        rows = [_Row(line, cells or [""]) for line, cells in rows]
    else:
        rows = [row for row in rows if row.cells not in ([], [""])]
    worded = not all(map(_NUMBER.fullmatch, header.cells))
    for line, cells in rows:
        if len(cells) != width:
            raise _Refusal(
                line,
                f"This row has {len(cells)} cells, but the header on line {header.line} has {width}. "
                "Remove any title or note around the table, and quote cells that hold the separator.",
            )
        if width > 1 and worded and cells == header.cells:
            raise _Refusal(line, "The header is repeated here. Remove this line.")
        if width > 1 and not keep_empty and not any(cells):
            raise _Refusal(line, "This row is empty. Remove it, or write NA in it if its values are missing.")
    if rows and not keep_empty and _is_total(rows):
        raise _Refusal(rows[-1].line, "The last row is a total, not an observation. Remove it.")
    return header, rows


def _is_total(rows: list[_Row]) -> bool:
    label = rows[-1].cells[0]
    return bool(_TOTAL.fullmatch(label)) and all(row.cells[0] != label for row in rows[:-1])


def _check_names(header: _Row, rows: list[_Row]) -> None:
    """A first column with no name holds the row numbers of R or pandas, and is left out."""
    line, names = header
    for column, name in enumerate(names):
        if column and not name and any(any(row.cells[column : column + 1]) for row in rows):
            raise _Refusal(line, f"Column {column + 1} has no name. Name it, or remove any title above it.")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise _Refusal(line, f"Several columns are named {listing(repeated)}. Give each its own name.")
    if all(map(_NUMBER.fullmatch, names)) and not all(map(_INTEGER.fullmatch, names)):
        raise _Refusal(line, "The first line holds numbers. Add a line of column names above it.")


def _text(cells: Sequence[str]) -> np.ndarray:
    return np.array([cell or None for cell in cells], dtype=object)


def _typed(name: str, cells: Sequence[str], lines: list[int], delimiter: str) -> np.ndarray:
    """Numbers or Booleans if every cell that is not missing is one, and otherwise text."""
    folded = list(map(str.lower, cells))
    present = set(folded) - _MISSING
    complete = _MISSING.isdisjoint(folded)
    if not present and any(cells):
        return _text(cells)
    if present and present <= _BOOLEANS.keys():
        return np.array([_BOOLEANS.get(cell, np.nan) for cell in folded], dtype=bool if complete else float)
    if all(map(_INTEGER.fullmatch, present)):
        if max(map(len, present), default=0) > (18 if complete else 15):  # labels, which rounding would merge
            return _text(cells)
        if complete:
            return np.array(list(map(int, cells)), dtype=np.int64)
    commas = delimiter != "," and all(map(_DECIMAL_COMMA.fullmatch, present))
    numeric = commas or all(map(_NUMBER.fullmatch, present))
    if numeric:
        suspects = _thousands(present) if commas or delimiter == ";" else set()
        fault = "may be a fraction or a count of thousands. Drop the separator, or add a decimal place."
    else:
        suspects = _spoilt_numbers([cell for cell in folded if cell in present])
        fault = "is not a plain number like -1234.5. Correct it, empty the cell, or remove a row of units."
    if suspects:
        row = next(row for row, cell in enumerate(folded) if cell in suspects)
        raise _Refusal(lines[row], f"{cells[row]!r} in the column {name!r} {fault}")
    if not numeric:
        return _text(cells)
    return np.array([np.nan if cell in _MISSING else float(cell.replace(",", ".")) for cell in folded])


def _thousands(numbers: set[str]) -> set[str]:
    """Numbers such as 1.500 and 1,500, unless another in their column shows that they are fractions."""
    marked = {number for number in numbers if not _INTEGER.fullmatch(number)}
    return marked if all(map(_THOUSANDS.fullmatch, marked)) else set()


def _spoilt_numbers(cells: list[str]) -> set[str]:
    """The cells that keep a column of numbers from being read as one. Labels such as 1, 2, 3+ have none."""
    numbers = list(filter(_NUMBER.fullmatch, cells))
    others = set(cells).difference(numbers)
    if all(map(_DRESSED_NUMBER.fullmatch, others)):
        return set(filter(_DRESSING.search, others))
    if 2 * len(numbers) <= len(cells):
        return set()
    measured = not all(map(_INTEGER.fullmatch, numbers))
    return others if measured or cells[1:] == numbers else set(filter(_PLACEHOLDER.fullmatch, others))
