"""CSV files as spreadsheets save them. What could be read in two ways is refused, with its line."""

import csv
import gzip
import re
import zlib
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice
from os import PathLike
from typing import Any, Literal

import numpy as np

from ppl.core.coded import Coded, numbered
from ppl.core.csv_cells import INTEGER, NUMBER, DoubtfulCell
from ppl.core.csv_records import Records, reader
from ppl.core.errors import DataError
from ppl.core.garbage import collector_paused
from ppl.core.names import listing

EmptyRows = Literal["keep", "drop", "refuse"]  # those that hold only separators

_DELIMITERS = ",;\t|"
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?", re.IGNORECASE)


class _Refusal(Exception):
    """A line of the file, and what is wrong there."""


def read_csv(
    path: str | PathLike[str],
    only: Collection[str] | None,
    empty_rows: EmptyRows,
    interpret: Callable[[str, Coded, str], Coded],
) -> dict[str, Coded]:
    """The columns, each as `interpret` makes it from its name, its text and the file's delimiter."""
    try:
        with (gzip.open if str(path).endswith(".gz") else open)(path, "rb") as file:
            lines = _checked(file.read()).splitlines(keepends=True)
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    try:
        with collector_paused():
            return _Sheet(lines).read(only, empty_rows, interpret)
    except _Refusal as refusal:
        raise DataError("{}, line {}: {}".format(path, *refusal.args)) from None


def _checked(content: bytes) -> bytes:
    """UTF-8 with no byte order mark."""
    return content if content.isascii() else content.decode("utf-8-sig").encode()


def _delimiter(lines: list[bytes]) -> str:
    """The one that splits the header most. The next line breaks a tie, so that a title line is noticed."""
    first = [line[:10_000] for line in islice(filter(str.strip, map(bytes.decode, lines)), 2)]
    return max(_DELIMITERS, key=lambda mark: [len(cells) for cells in csv.reader(first, delimiter=mark)])


class _Sheet:
    """A header and its records. Equal lines are parsed once: record i is row `kinds[i]` of `columns`."""

    def __init__(self, lines: list[bytes]) -> None:
        self.lines, self.delimiter = lines, _delimiter(lines)
        header = next((each for each in self._located(0) if any(map(str.strip, each[2]))), None)
        if header is None:
            raise _Refusal(1, "The file is empty. It needs a line of column names, then a line for each row.")
        self.first, self.last, self.names = header[0], header[1], list(map(str.strip, header[2]))
        records, self.kinds = self._parse(lines[self.last :])
        self.columns, self.lengths = records.columns, records.lengths
        self.empty = self._equal([""] * len(self.names))
        self.empty[records.misfits] = False

    def read(
        self,
        only: Collection[str] | None,
        empty_rows: EmptyRows,
        interpret: Callable[[str, Coded, str], Coded],
    ) -> dict[str, Coded]:
        self._check_names()
        records = self._rows(empty_rows)
        kinds = self.kinds[records]
        used = np.flatnonzero(np.bincount(kinds))
        columns = {}
        for name, (cells, codes, _) in zip(self.names, self.columns, strict=True):
            if name and (only is None or name in only):
                if len(used) < len(codes):
                    kept = np.bincount(codes[used], minlength=len(cells)) > 0
                    cells, codes = cells[kept], (kept.cumsum() - 1).astype(codes.dtype).take(codes)
                column = Coded(cells, codes.take(kinds))
                try:
                    columns[name] = interpret(name, column, self.delimiter)
                except DoubtfulCell as doubt:
                    row, fault = doubt.args
                    cell = column.values[column.codes[row]]
                    raise self._refusal(records[row], f"{cell!r} in the column {name!r} {fault}") from None
        return columns

    def _located(self, skipped: int) -> Iterator[tuple[int, int, list[str]]]:
        """The first line, the last line and the cells of each record after some lines."""
        records, line = reader(islice(self.lines, skipped, None), self.delimiter), skipped + 1
        try:
            for cells in records:
                yield line, skipped + records.line_num, cells
                line = skipped + records.line_num + 1
        except csv.Error as error:
            raise _Refusal(line, f"This is not valid CSV ({error}). Check its quotation marks.") from None

    def _refusal(self, record: Any, message: str) -> _Refusal:
        return _Refusal(next(islice(self._located(self.last), record, None))[0], message)

    def _parse(self, body: list[bytes]) -> tuple[Records, np.ndarray]:
        distinct, kinds = numbered(body)
        with suppress(csv.Error):
            if len((records := Records(distinct, self.delimiter, len(self.names))).lengths) == len(distinct):
                return records, kinds
        try:  # a quoted cell goes on over several lines
            records = Records(body, self.delimiter, len(self.names))
        except csv.Error:
            deque(self._located(self.last), maxlen=0)  # meets the fault again, and knows its line
        return records, np.arange(len(records.lengths))

    def _equal(self, record: list[str]) -> np.ndarray:
        equal = np.ones(len(self.columns[0].codes), bool)
        for cell, column in zip(record, self.columns, strict=True):
            if not (equal := equal & (column.values == cell)[column.codes]).any():
                break
        return equal

    def _rows(self, empty_rows: EmptyRows) -> np.ndarray:
        """The records that are rows of the table."""
        width, lengths, empty = len(self.names), self.lengths[self.kinds], self.empty[self.kinds]
        solid = np.flatnonzero(~empty | ((lengths == width) & (empty_rows == "keep")))
        rows = np.arange(solid[-1] + 1 if len(solid) else 0)
        if empty_rows == "drop":
            rows = solid
        elif width > 1:  # in a lone column, a blank line is how a spreadsheet saves an empty cell
            rows = rows[~empty[rows] | (lengths[rows] > 1)]
        if len(wrong := rows[np.maximum(lengths[rows], 1) != width]):
            raise self._refusal(
                wrong[0],
                f"This row has {lengths[wrong[0]]} cells, but the header on line {self.first} has {width}. "
                "Remove any title or note around the table, and quote cells that hold the separator.",
            )
        worded = width > 1 and not all(map(NUMBER.fullmatch, self.names))
        if worded and len(wrong := np.flatnonzero(self._equal(self.names)[self.kinds])):
            raise self._refusal(wrong[0], "The header is repeated here. Remove this line.")
        if width > 1 and empty_rows == "refuse" and len(wrong := rows[empty[rows]]):
            raise self._refusal(
                wrong[0], "This row is empty. Remove it, or write NA in it if its values are missing."
            )
        labels, codes, _ = self.columns[0]
        if len(rows) and empty_rows != "keep":
            label = labels[codes[self.kinds[rows[-1]]]]
            if _TOTAL.fullmatch(label) and (labels == label)[codes[self.kinds]].sum() == 1:
                raise self._refusal(rows[-1], "The last row is a total, not an observation. Remove it.")
        return rows

    def _check_names(self) -> None:
        """A first column with no name holds the row numbers of R or pandas, and is left out."""
        line, names = self.first, self.names
        for at, (name, column) in enumerate(zip(names, self.columns, strict=True)):
            if at and not name and any(column.values):
                raise _Refusal(line, f"Column {at + 1} has no name. Name it, or remove any title above it.")
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise _Refusal(line, f"Several columns are named {listing(repeated)}. Give each its own name.")
        if all(map(NUMBER.fullmatch, names)) and not all(map(INTEGER.fullmatch, names)):
            raise _Refusal(line, "The first line holds numbers. Add a line of column names above it.")
