"""UTF-8 lines of CSV as coded columns, a block at a time, so that a cell that repeats is kept once."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, cycle, islice
from operator import getitem
from typing import Any

import numpy as np

from ppl.core.coded import Coded, numbering

_CELLS_AT_ONCE = 2**15
_WIDEST_CELL = 64  # bytes, in a grid
_PLAIN_CELL = re.compile(r'[^"]*| *"[^"]*"')
_MASKS = np.array([256**length - 1 for length in range(9)], "<u8")
_SLOT_BITS = 8
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def reader(lines: Iterable[bytes], delimiter: str) -> Any:
    return csv.reader(map(bytes.decode, lines), delimiter=delimiter, skipinitialspace=True, strict=True)


class Records:
    """`lengths` counts each record's cells. One of another length than `width` stands as blanks in
    `columns`, and is among the `misfits` if it held anything. Raises `csv.Error`.

    As long as the lines are a grid, NumPy splits them, which makes no object for each cell.
    """

    def __init__(self, lines: Collection[bytes], delimiter: str, width: int) -> None:
        self.misfits: list[int] = []
        self._delimiter, self._width, self._lengths = delimiter, width, list[int]()
        self._numberings = [numbering() for _ in range(width)]
        rows = max(64, min(_CELLS_AT_ONCE // width, len(lines) // 4))  # later blocks reuse the first's memory
        blocks = [
            codes.reshape(-1, width).T.astype(np.min_scalar_type(codes.max()), order="C")
            for codes in self._blocks(iter(lines), rows)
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
        if (words := _words(lines, self._delimiter, self._width)) is None:
            return None
        twins = _twins(words, self._width)
        firsts = np.flatnonzero(twins == np.arange(len(twins)))
        spelt = np.column_stack([word.take(firsts) for word in words]).view(f"S{8 * len(words)}")
        cells = list(map(bytes.decode, spelt.ravel().tolist()))
        if '"' in "".join(cells):
            if not all(map(_PLAIN_CELL.fullmatch, cells)):
                return None
            cells = [cell.replace('"', "") for cell in cells]
        numberings = map(self._numberings.__getitem__, (firsts % self._width).tolist())
        codes = np.empty(len(twins), np.int32)
        codes[firsts] = np.fromiter(map(getitem, numberings, cells), np.int32, len(cells))
        return codes.take(twins)


def _words(lines: Sequence[bytes], delimiter: str, width: int) -> list[np.ndarray] | None:
    """The first eight bytes of every cell as an integer, then the next eight and so on, padded with zeros."""
    text = b"".join(lines)
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in text:
        return None
    text = text.removesuffix(b"\n") + b"\n" + bytes(_WIDEST_CELL + 8)
    chars = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero((chars == ord(delimiter)) | (chars == ord("\n")))
    if len(ends) != len(lines) * width or (chars[ends[width - 1 :: width]] != ord("\n")).any():
        return None
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends - starts
    if (longest := lengths.max()) > _WIDEST_CELL or (width == 1 and not lengths.all()):
        return None
    return [
        np.ndarray(len(text) - _WIDEST_CELL, "<u8", text, at, (1,))[starts]
        & _MASKS.take(lengths - at if at else lengths, mode="clip")
        for at in range(0, max(longest, 1), 8)
    ]


def _twins(words: Sequence[np.ndarray], width: int) -> np.ndarray:
    """For each cell, an equal one of its column that is its own twin. Most equal cells get the same."""
    hashes = words[0] * _MIXER
    for word in words[1:]:
        hashes = (hashes ^ word) * _MIXER
    slots = (hashes >> 64 - _SLOT_BITS).view(np.int64).reshape(-1, width)
    slots += np.arange(width) << _SLOT_BITS
    holders, places = np.empty(width << _SLOT_BITS, np.intp), np.arange(slots.size)
    holders[slots.ravel()] = places
    twins = holders.take(slots.ravel())
    for word in words:
        np.copyto(twins, places, where=word.take(twins) != word)
    return twins
