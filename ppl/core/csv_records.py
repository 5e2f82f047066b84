"""UTF-8 CSV as coded columns, a block at a time, so that a cell that repeats is kept once."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, cycle, islice
from operator import getitem
from typing import Any

import numpy as np

from ppl.core.coded import Coded, numbering

_CELLS_AT_ONCE = 2**15
_BYTES_AT_ONCE, _BYTES_A_COLUMN = 2**17, 2**11  # of a grid: the more of the two
_WIDEST_CELL = 64  # bytes, in a grid
_LINE_END = re.compile(rb"\r\n?|\n|\Z")
_WHOLE_CELL = re.compile(r'[^"]*| *"(?:[^"]|"")*"')
_MASKS = {  # for each size of word, by the width of a cell with its separator
    size: np.array([0, *[256**length - 1 for length in range(size + 1)]], f"<u{size}") for size in (4, 8)
}
_SLOT_BITS = 8
_MIXER = np.uint64(0x9E3779B97F4A7C15)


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

    As long as the lines are a grid, NumPy splits them, which makes no object for each cell.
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
            end = next(_LINE_END.finditer(content, start + size)).end()
            if (codes := self._from_grid(_padded(content, start, end))) is None:
                yield from self._irregular(reader(lines_of(content, start), self._delimiter))
                return
            yield codes
            start = end

    def _irregular(self, rest: Iterator[list[str]]) -> Iterator[np.ndarray]:
        while records := list(islice(rest, 1 + _CELLS_AT_ONCE // self._width)):
            if {*map(len, records)} != {self._width}:
                for at, cells in enumerate(records):
                    if len(cells) != self._width:
                        records[at], self.odd_lengths[self.count + at] = [""] * self._width, len(cells)
                        self.misfits += [self.count + at] * any(map(str.strip, cells))
            yield np.fromiter(map(getitem, cycle(self._numberings), chain.from_iterable(records)), np.int32)

    def _from_grid(self, text: bytes) -> np.ndarray | None:
        """None unless each line has `width` short cells, and quotation marks only enclose whole cells."""
        ends = _ends(text, self._delimiter, self._width)
        if ends is None or (words := _words(text, ends)) is None:
            return None
        slots, tables, misplaced = _hashed(words, self._width)
        taken = (~tables[0]).astype(bool).nonzero()[0]
        spelt = np.empty((len(taken) + len(misplaced), len(words)), words[0].dtype)
        for at, (word, table) in enumerate(zip(words, tables, strict=True)):
            spelt[:, at] = np.concatenate([table[taken], word[misplaced]])
        cells = list(map(bytes.decode, spelt.view(f"S{spelt.strides[0]}").ravel().tolist()))
        if '"' in "".join(cells):
            if not all(map(_WHOLE_CELL.fullmatch, cells)):
                return None
            cells = [cell.lstrip()[1:-1].replace('""', '"') if '"' in cell else cell for cell in cells]
        columns = np.concatenate([taken, slots[misplaced]]) >> _SLOT_BITS
        found = list(map(getitem, map(self._numberings.__getitem__, columns.tolist()), cells))
        by_slot = np.empty(len(tables[0]), self._code_type())
        by_slot[taken] = found[: len(taken)]
        codes = by_slot.take(slots)
        codes[misplaced] = found[len(taken) :]
        return codes


def _padded(content: bytes, start: int, end: int) -> bytes:
    """Whole lines, each between two line feeds, and then room to read the widest cell."""
    text = content[start:end]
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    text = text.rstrip(b"\n") if end == len(content) else text[:-1]  # blank lines at the end mean nothing
    return b"".join([b"\n", text, b"\n", bytes(_WIDEST_CELL + 8)])


def _ends(text: bytes, delimiter: str, width: int) -> np.ndarray | None:
    """Where the line feeds and separators of padded lines are, if each line has `width` cells."""
    chars = np.frombuffer(text, np.uint8)
    is_break, is_mark = chars == ord("\n"), chars == ord(delimiter)
    count = (np.count_nonzero(is_break) - 1) * width + 1
    ends = (is_break | is_mark).nonzero()[0]
    if len(ends) > count:  # perhaps some are quoted
        ends = (is_break | (is_mark > np.logical_xor.accumulate(chars == ord('"')))).nonzero()[0]
    is_grid = len(ends) == count and is_break[ends[::width]].all() and (width > 1 or b"\n\n" not in text)
    return ends if is_grid and text.index(0) > ends[-1] else None


def _words(text: bytes, ends: np.ndarray) -> list[np.ndarray] | None:
    """The first few bytes of every cell as an integer, then the next few and so on, padded with zeros."""
    # One allocation that outweighs the others makes malloc keep them all, where it would fault them in anew.
    room, spare = np.empty((2, len(text) - 8), np.intp)
    widths = np.subtract(ends[1:], ends[:-1], out=spare[: len(ends) - 1])
    if (longest := int(widths.max()) - 1) > _WIDEST_CELL:
        return None
    masks = _MASKS[size := 4 if longest <= 4 else 8]
    runs = room.view(masks.dtype)[: len(room)]
    runs[:] = np.ndarray(len(runs), masks.dtype, text, 1, (1,))  # aligned, they are gathered faster
    words = [runs[at:].take(ends[:-1]) for at in range(0, max(longest, 1), size)]
    for number, word in enumerate(words):
        word &= masks.take(widths - size * number if number else widths, mode="clip", out=runs[: len(word)])
    return words


def _hashed(words: Sequence[np.ndarray], width: int) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """Puts the cells in a hash table for each column, where the last to come keeps a slot.

    Gives each cell's slot, the words in the slots, and the cells whose slot went to a different one.
    A vacant slot has all its bits set, as no UTF-8 has.
    """
    hashes = words[0] * _MIXER
    for word in words[1:]:
        hashes ^= word
        hashes *= _MIXER
    hashes >>= 64 - _SLOT_BITS
    slots = hashes.view(np.int64)
    by_row = slots.reshape(-1, width)
    by_row += np.arange(0, width << _SLOT_BITS, 1 << _SLOT_BITS)
    tables, differs = [], np.zeros(len(slots), bool)
    for word in words:
        tables.append(table := ~np.zeros(width << _SLOT_BITS, word.dtype))
        table[slots] = word
        differs |= table.take(slots) != word
    return slots, tables, differs.nonzero()[0]
