"""Lines of CSV that form a grid, split by NumPy, which makes no object for a cell that repeats."""

from typing import NamedTuple

import numpy as np

_WIDEST_CELL = 64  # bytes
_MASKS = {  # for each size of word, by the width of a cell with its separator
    size: np.array([0, *[256**length - 1 for length in range(size + 1)]], f"<u{size}") for size in (4, 8)
}
_SLOT_BITS = 8
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Grid(NamedTuple):
    """Each cell's slot, row by row. Each slot that is `taken` has a column and a spelling."""

    slots: np.ndarray
    taken: np.ndarray
    columns: list[int]
    spellings: list[bytes]


class _Words(NamedTuple):
    """Cells as integers, padded with zeros: the first bytes of all, and the further ones of the `long`."""

    heads: np.ndarray
    long: np.ndarray
    tails: list[np.ndarray]


def split(lines: bytes, delimiter: str, width: int) -> Grid | None:
    """None unless each line has `width` short cells. Line feeds stand only between the lines."""
    text = b"".join([b"\n", lines, b"\n", bytes(_WIDEST_CELL + 8)])
    if b"\0" in lines or (width == 1 and b"\n\n" in text) or (ends := _ends(text, delimiter, width)) is None:
        return None
    return None if (words := _words(text, ends)) is None else _hashed(words, width)


def _ends(text: bytes, delimiter: str, width: int) -> np.ndarray | None:
    """Where the line feeds and the separators are."""
    chars = np.frombuffer(text, np.uint8)
    is_break, is_end = chars == ord("\n"), chars == ord(delimiter)
    count = (np.count_nonzero(is_break) - 1) * width + 1
    is_end |= is_break
    if len(ends := is_end.nonzero()[0]) > count:  # perhaps some are quoted
        ends = (is_break | (is_end > np.logical_xor.accumulate(chars == ord('"')))).nonzero()[0]
    return ends if len(ends) == count and is_break[ends[::width]].all() else None


def _words(text: bytes, ends: np.ndarray) -> _Words | None:
    # One allocation that outweighs the others makes malloc keep them all, where it would fault them in anew.
    room, spare = np.empty((2, len(text) - 8), np.intp)
    widths = np.subtract(ends[1:], ends[:-1], out=spare[: len(ends) - 1])
    if (longest := int(widths.max()) - 1) > _WIDEST_CELL:
        return None
    masks = _MASKS[size := 4 if longest <= 4 else 8]
    runs = room.view(masks.dtype)[: len(room)]
    runs[:] = np.ndarray(len(runs), masks.dtype, text, 1, (1,))  # aligned, they are gathered faster
    long = (widths > size + 1).nonzero()[0] if longest > size else ends[:0]
    starts, rest = ends.take(long), widths.take(long)
    tails = [runs[at:].take(starts) & masks.take(rest - at, mode="clip") for at in range(size, longest, size)]
    heads = runs.take(ends[:-1])
    heads &= masks.take(widths, mode="clip", out=runs[: len(heads)])
    return _Words(heads, long, tails)


def _hashed(words: _Words, width: int) -> Grid:
    """Each column has a hash table for its short cells and one for its long. The last to come keeps a slot.

    A cell whose slot went to a different one gets a slot of its own, after the tables.
    """
    heads, long, tails = words
    slots, size = _slots(words, width), (width << _SLOT_BITS) * (2 if tails else 1)
    table = ~np.zeros(size, heads.dtype)  # no UTF-8 has all its bits set
    table[slots] = heads
    differs = table.take(slots) != heads
    taken = (~table).astype(bool).nonzero()[0]
    spelt, theirs = [table.take(taken)], slots.take(long)
    for tail in tails:
        table = np.zeros(size, tail.dtype)
        table[theirs] = tail
        differs[long[table.take(theirs) != tail]] = True
        spelt.append(table.take(taken))
    columns = taken >> _SLOT_BITS
    if len(ousted := differs.nonzero()[0]):
        own = [heads.take(ousted)]
        for tail in tails:
            every = np.zeros_like(heads)
            every[long] = tail
            own.append(every.take(ousted))
        spelt = list(map(np.concatenate, zip(spelt, own, strict=True)))
        slots[ousted] = further = np.arange(size, size + len(ousted))
        taken, columns = np.concatenate([taken, further]), np.concatenate([columns, ousted])
    cells = np.array(spelt).T.copy().view(f"S{len(spelt) * heads.itemsize}")
    return Grid(slots, taken, (columns % width).tolist(), cells.ravel().tolist())


def _slots(words: _Words, width: int) -> np.ndarray:
    heads, long, tails = words
    hashes = heads * _MIXER
    mixed = hashes.take(long)
    for tail in tails:
        mixed ^= tail
        mixed *= _MIXER
    hashes >>= 64 - _SLOT_BITS
    if tails:
        hashes[long] = (mixed >> 64 - _SLOT_BITS) + (width << _SLOT_BITS)
    slots = hashes.view(np.int64).reshape(-1, width)
    slots += np.arange(0, width << _SLOT_BITS, 1 << _SLOT_BITS)
    return slots.ravel()
