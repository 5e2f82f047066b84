"""UTF-8 lines of CSV as coded columns, a block at a time, so that a cell that repeats is kept once."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, cycle, islice
from operator import getitem
from typing import Any

import numpy as np

from ppl.core.coded import Coded, numbering

_CELLS_AT_ONCE = 2**15
_WIDEST_CELL = 64  # bytes, in a grid
_PLAIN_CELL = re.compile(r'[^"]*| *"[^"]*"')
_SLOT_BITS = 8
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def reader(lines: Iterable[bytes], delimiter: str) -> Any:
    return csv.reader(map(bytes.decode, lines), delimiter=delimiter, skipinitialspace=True, strict=True)


class Records:
    """`lengths` counts each record's cells. One of another length than `width` stands as blanks in
    `columns`, and is among the `misfits` if it held anything. Raises `csv.Error`.

    As long as the lines are a grid, NumPy splits them, which makes no object for each cell.
    """

    def __init__(self, lines: Iterable[bytes], delimiter: str, width: int) -> None:
        self.misfits: list[int] = []
        self._delimiter, self._width, self._lengths = delimiter, width, list[int]()
        self._numberings, self._cell_bytes = [numbering() for _ in range(width)], 8
        blocks = [
            codes.reshape(-1, width).T.astype(np.min_scalar_type(codes.max()), order="C")
            for codes in self._blocks(iter(lines), max(64, _CELLS_AT_ONCE // width))
        ]
        self.lengths = np.array(self._lengths, dtype=int)
        self.columns = [
            Coded(np.fromiter(map(str.strip, cells), object, len(cells)), codes)
            for cells, codes in zip(
                self._numberings, np.hstack([np.empty((width, 0), np.uint8), *blocks]), strict=True
            )
        ]

    def _blocks(self, lines: Iterator[bytes], rows: int) -> Iterator[np.ndarray]:
        while (block := list(islice(lines, rows))) and (codes := self._from_grid(block)) is not None:
            self._lengths += [self._width] * len(block)
            yield codes
        rest = reader(chain(block, lines), self._delimiter)
        while records := list(islice(rest, rows)):
            yield self._from_records(records)

    def _from_records(self, records: list[list[str]]) -> np.ndarray:
        counted = list(map(len, records))
        if counted.count(self._width) < len(records):
            for at, cells in enumerate(records):
                if len(cells) != self._width:
                    records[at] = [""] * self._width
                    self.misfits += [len(self._lengths) + at] * any(map(str.strip, cells))
        self._lengths += counted
        return np.fromiter(map(getitem, cycle(self._numberings), chain.from_iterable(records)), np.int32)

    def _from_grid(self, lines: Sequence[bytes]) -> np.ndarray | None:
        """None unless each line has `width` short cells, and quotation marks only enclose whole cells."""
        if (grid := self._grid(lines)) is None:
            return None
        twins = _twins(grid)
        firsts = np.flatnonzero(twins == np.arange(grid.size))
        cells = list(map(bytes.decode, grid.take(firsts).tolist()))
        if '"' in "".join(cells):
            if not all(map(_PLAIN_CELL.fullmatch, cells)):
                return None
            cells = [cell.replace('"', "") for cell in cells]
        numberings = map(self._numberings.__getitem__, (firsts % self._width).tolist())
        codes = np.empty(grid.size, np.int32)
        codes[firsts] = np.fromiter(map(getitem, numberings, cells), np.int32, len(cells))
        return codes.take(twins)

    def _grid(self, lines: Sequence[bytes]) -> np.ndarray | None:
        """The cells as UTF-8, which Latin-1 passes through unchanged."""
        while self._cell_bytes <= _WIDEST_CELL and lines[0].strip():
            size = self._cell_bytes
            try:
                grid = np.loadtxt(lines, f"S{size}", None, self._delimiter, ndmin=2, encoding="latin-1")
            except ValueError:
                break
            if grid.shape != (len(lines), self._width):
                break
            if not grid.view(np.uint8)[:, size - 1 :: size].any():
                return grid
            self._cell_bytes *= 2  # since some cell may have been cut short
        return None


def _twins(grid: np.ndarray) -> np.ndarray:
    """For each cell, an equal one of its column that is its own twin. Most equal cells get the same."""
    first, *others = grid.view(np.uint64).reshape(grid.size, -1).T
    hashes = first * _MIXER
    for word in others:
        hashes = (hashes ^ word) * _MIXER
    slots = (hashes >> 64 - _SLOT_BITS).view(np.int64).reshape(grid.shape)
    slots += np.arange(grid.shape[1]) << _SLOT_BITS
    holders, places = np.empty(grid.shape[1] << _SLOT_BITS, np.intp), np.arange(grid.size)
    holders[slots.ravel()] = places
    twins = holders.take(slots.ravel())
    for word in first, *others:
        np.copyto(twins, places, where=word.take(twins) != word)
    return twins
