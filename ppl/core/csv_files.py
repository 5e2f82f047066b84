"""CSV files as spreadsheets save them. What could be read in two ways is refused, with its line."""

import csv
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from os import PathLike
from typing import Any, Literal

import numpy as np

from ppl.core.coded import Coded
from ppl.core.csv_cells import DoubtfulCell
from ppl.core.csv_records import Records, lines_of, reader
from ppl.core.errors import DataError
from ppl.core.garbage import collector_paused
from ppl.core.names import listing

EmptyRows = Literal["keep", "drop", "refuse"]  # those that hold only separators

_DELIMITERS = ",;\t|"
_TOTALS = {f"{kind}total{end}" for kind in ("", "sub", "grand ") for end in ("", "s", ":", "s:")}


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
        content = _checked(_content(path))
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from None
    except (OSError, EOFError) as error:
        raise DataError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    try:
        with collector_paused():
            return _Sheet(content).read(only, empty_rows, interpret)
    except _Refusal as refusal:
        raise DataError("{}, line {}: {}".format(path, *refusal.args)) from None


def _content(path: str | PathLike[str]) -> bytes:
    if str(path).endswith(".gz"):
        import gzip
        import zlib

        try:
            with gzip.open(path) as packed:
                return packed.read()
        except zlib.error as error:
            raise OSError(error) from None
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _checked(content: bytes) -> bytes:
    """UTF-8 with no byte order mark."""
    return content if content.isascii() else content.decode("utf-8-sig").encode()


def _delimiter(content: bytes) -> str:
    """The one that splits the header most. The next line breaks a tie, so that a title line is noticed."""
    first = [line[:10_000] for line in islice(filter(str.strip, lines_of(content)), 2)]
    marks = [mark for mark in _DELIMITERS if mark == "," or mark in "".join(first)]
    if len(marks) == 1:
        return ","
    return max(marks, key=lambda mark: [len(cells) for cells in csv.reader(first, delimiter=mark)])


def _are_numbers(cells: list[str]) -> bool:
    if any(cell[:1].isalpha() and not cell.startswith("inf") for cell in cells):
        return False
    from ppl.core.csv_numbers import NUMBER

    return all(map(NUMBER.fullmatch, cells))


class _Sheet:
    """A header and its records."""

    def __init__(self, content: bytes) -> None:
        self.content, self.delimiter = content, _delimiter(content)
        header = next((each for each in self._located(0) if any(map(str.strip, each[2]))), None)
        if header is None:
            raise _Refusal(1, "The file is empty. It needs a line of column names, then a line for each row.")
        self.first, self.last, self.names = header[0], header[1], list(map(str.strip, header[2]))
        start = len("".join(islice(lines_of(content), self.last)).encode())
        try:
            records = Records(content, start, self.delimiter, len(self.names))
        except csv.Error:
            deque(self._located(self.last), maxlen=0)  # meets the fault again, and knows its line
        self.columns, self.count = records.columns, records.count
        self.odd_lengths, self.misfits = records.odd_lengths, records.misfits

    def read(
        self,
        only: Collection[str] | None,
        empty_rows: EmptyRows,
        interpret: Callable[[str, Coded, str], Coded],
    ) -> dict[str, Coded]:
        self._check_names()
        dropped = self._blanks(empty_rows)
        records = np.delete(np.arange(self.count), dropped) if dropped else np.arange(self.count)
        columns = {}
        for name, column in zip(self.names, self.columns, strict=True):
            if name and (only is None or name in only):
                if dropped:
                    column = column.take(records)
                try:
                    columns[name] = interpret(name, column, self.delimiter)
                except DoubtfulCell as doubt:
                    row, fault = doubt.args
                    cell = column.values[column.codes[row]]
                    raise self._refusal(records[row], f"{cell!r} in the column {name!r} {fault}") from None
        return columns

    def _located(self, skipped: int) -> Iterator[tuple[int, int, list[str]]]:
        """The first line, the last line and the cells of each record after some lines."""
        records, line = reader(islice(lines_of(self.content), skipped, None), self.delimiter), skipped + 1
        try:
            for cells in records:
                yield line, skipped + records.line_num, cells
                line = skipped + records.line_num + 1
        except csv.Error as error:
            raise _Refusal(line, f"This is not valid CSV ({error}). Check its quotation marks.") from None

    def _refusal(self, record: Any, message: str) -> _Refusal:
        lines = (line for line, _, cells in self._located(self.last) if cells or len(self.names) == 1)
        return _Refusal(next(islice(lines, record, None)), message)

    def _equal(self, record: list[str]) -> list[int]:
        """The records with just these cells."""
        equal: Any = True
        for cell, column in zip(record, self.columns, strict=True):
            if cell not in column.values.tolist():
                return []
            if not (equal := equal & (column.values == cell).take(column.codes)).any():
                return []
        return equal.nonzero()[0].tolist()

    def _blanks(self, empty_rows: EmptyRows) -> list[int]:
        """The empty records that are not rows of the table. Any other oddity is refused."""
        width, lengths = len(self.names), self.odd_lengths
        empty = set(self._equal([""] * width)).difference(self.misfits)
        end = self.count
        while end - 1 in empty and (end - 1 in lengths or empty_rows != "keep"):
            end -= 1
        blanks = {  # in a lone column, a blank line is how a spreadsheet saves an empty cell
            record
            for record in empty
            if record >= end or empty_rows == "drop" or lengths.get(record, width) < 2 <= width
        }
        for record, length in lengths.items():
            if record not in blanks and max(length, 1) != width:
                raise self._refusal(
                    record,
                    f"This row has {length} cells, but the header on line {self.first} has {width}. "
                    "Remove any title or note around the table, and quote cells that hold the separator.",
                )
        if width > 1 and (wrong := self._equal(self.names)) and not _are_numbers(self.names):
            raise self._refusal(wrong[0], "The header is repeated here. Remove this line.")
        if width > 1 and empty_rows == "refuse" and empty - blanks:
            raise self._refusal(
                min(empty - blanks),
                "This row is empty. Remove it, or write NA in it if its values are missing.",
            )
        labels, codes, _ = self.columns[0]
        if end and empty_rows != "keep":
            label = labels[codes[end - 1]]
            if label.lower() in _TOTALS and (labels == label)[codes].sum() == 1:
                raise self._refusal(end - 1, "The last row is a total, not an observation. Remove it.")
        return list(blanks)

    def _check_names(self) -> None:
        """A first column with no name holds the row numbers of R or pandas, and is left out."""
        line, names = self.first, self.names
        for at, name in enumerate(names):
            if not name and at and any(self.columns[at].values):
                raise _Refusal(line, f"Column {at + 1} has no name. Name it, or remove any title above it.")
        if len({*names} - {""}) + names.count("") < len(names):
            repeated = [name for name, count in Counter(names).items() if count > 1 and name]
            raise _Refusal(line, f"Several columns are named {listing(repeated)}. Give each its own name.")
        if _are_numbers(names) and not all(name.lstrip("+-").isdigit() for name in names):
            raise _Refusal(line, "The first line holds numbers. Add a line of column names above it.")
