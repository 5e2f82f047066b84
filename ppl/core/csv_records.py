"""UTF-8 CSV as coded columns, a block at a time, so that a cell that repeats is kept once."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, cycle, islice
from operator import getitem
from typing import Any

import numpy as np

from ppl.core.coded import Coded, numbering
from ppl.core.csv_grids import split

_CELLS_AT_ONCE = 2**15
_BYTES_AT_ONCE, _BYTES_A_COLUMN = 2**17, 2**11  # of a grid: the more of the two
_LINE_END = re.compile(rb"\r\n?|\n|\Z")
_WHOLE_CELL = r'[^"]*| *"(?:[^"]|"")*"'


def lines_of(content: bytes, start: int = 0) -> Iterator[str]:
    """Each with its ending as written."""
    stream = io.BytesIO(content)
    stream.seek(start)
    return io.TextIOWrapper(stream, "utf-8", newline="")


def reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


class Records:
    """The `count` records from the byte `start` on. One that has not `width` cells is in `odd_lengths`.
    It stands as blanks in `columns`, and is among the `misfits` if it held anything. Raises `csv.Error`.

    A blank line is a record only in a lone column.
    The `csv` module takes over from the first block of lines that is not a grid.
    """

    def __init__(self, content: bytes, start: int, delimiter: str, width: int) -> None:
        self.misfits: list[int] = []
        self._delimiter, self._width, self.count = delimiter, width, 0
        self.odd_lengths: dict[int, int] = {}
        self._numberings = [numbering() for _ in range(width)]
        blocks = []
        for codes in self._blocks(content, start):
            blocks.append(codes.reshape(-1, width).T.astype(self._code_type(), order="C"))
            self.count += len(codes) // width
        cells, end = np.fromiter(map(str.strip, chain.from_iterable(self._numberings)), object), 0
        self.columns = [
            Coded(cells[end : (end := end + len(distinct))], codes)
            for distinct, codes in zip(
                self._numberings, np.hstack(blocks or [np.empty((width, 0), np.uint8)]), strict=True
            )
        ]

    def _code_type(self) -> np.dtype:
        return np.min_scalar_type(max(map(len, self._numberings)))

    def _blocks(self, content: bytes, start: int) -> Iterator[np.ndarray]:
        size = max(_BYTES_AT_ONCE, _BYTES_A_COLUMN * self._width)
        while start < len(content):
            left = len(content) - start
            end = next(_LINE_END.finditer(content, start + left // max(round(left / size), 1))).end()
            lines = content[start:end]
            if b"\r" in lines:
                lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            lines = lines[:-1] if end < len(content) else lines.rstrip(b"\n")  # blank ones there mean nothing
            if (codes := self._from_grid(lines)) is None:
                yield from self._irregular(reader(lines_of(content, start), self._delimiter))
                return
            yield codes
            start = end

    def _irregular(self, rest: Iterator[list[str]]) -> Iterator[np.ndarray]:
        rest = filter(None, rest) if self._width > 1 else rest
        while records := list(islice(rest, 1 + _CELLS_AT_ONCE // self._width)):
            if {*map(len, records)} != {self._width}:
                for at, cells in enumerate(records):
                    if len(cells) != self._width:
                        records[at], self.odd_lengths[self.count + at] = [""] * self._width, len(cells)
                        self.misfits += [self.count + at] * any(map(str.strip, cells))
            yield np.fromiter(map(getitem, cycle(self._numberings), chain.from_iterable(records)), np.int32)

    def _from_grid(self, lines: bytes) -> np.ndarray | None:
        """None unless the lines are a grid, in which quotation marks only enclose whole cells."""
        if (grid := split(lines, self._delimiter, self._width)) is None:
            solid = b"\n".join(filter(None, lines.split(b"\n")))
            return self._from_grid(solid) if self._width > 1 and solid != lines else None
        cells = list(map(bytes.decode, grid.spellings))
        if b'"' in lines:
            if not all(map(re.compile(_WHOLE_CELL).fullmatch, cells)):
                return None
            cells = [cell.lstrip()[1:-1].replace('""', '"') if '"' in cell else cell for cell in cells]
        found = list(map(getitem, map(self._numberings.__getitem__, grid.columns), cells))
        by_slot = np.empty(grid.taken[-1] + 1, self._code_type())
        by_slot[grid.taken] = found
        return by_slot.take(grid.slots)
