"""Pieces of a file that know where they stand, and the numbers and quoted strings in them."""

import re
from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from ppl.core.errors import ParseError

STRING = r'"(?:[^"\\]++|\\[\s\S])*+"'

_FEW_NUMBERS = 128  # which are read sooner than NumPy's reader starts
_SEPARATORS = str.maketrans(",()", "   ")
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t", "\0": "\\0"}
_UNESCAPES = {escape: character for character, escape in _ESCAPES.items()}


class Span(NamedTuple):
    """Some text, which lies at `offset` in the `whole` that starts at `line` and `column`.

    Lines are counted only for a message.
    """

    value: str
    line: int = 1
    column: int = 1
    whole: str = ""
    offset: int = 0

    @classmethod
    def of(cls, token: Any) -> "Span":
        return cls(token.value, token.line, token.column)

    @classmethod
    def group(cls, match: re.Match[str], name: str) -> "Span":
        return tuple.__new__(cls, (match[name], 1, 1, match.string, match.start(name)))

    @property
    def position(self) -> tuple[int, int]:
        """The line and column at which the text itself starts."""
        _, line, column, whole, offset = self
        lines = whole.count("\n", 0, offset)
        return line + lines, offset - whole.rfind("\n", 0, offset) if lines else column + offset

    def part(self, start: int, end: int | None = None) -> "Span":
        value, line, column, whole, offset = self
        return Span(value[start:end], line, column, whole or value, offset + start)

    def words(self) -> Iterator[re.Match[str]]:
        return re.finditer(r"[^\s,()]+", self.value)

    def word(self, index: int) -> "Span":
        """The word of that number, or the end of the text if there are too few."""
        match = next(islice(self.words(), index, None), None)
        return self.part(*match.span()) if match else self.part(len(self.value.rstrip()))

    def error(self, message: str) -> ParseError:
        return ParseError(message, None, *self.position)

    def numbers(self, count: int | None = None, owner: str = "") -> np.ndarray:
        """The finite numbers that it lists, between spaces, commas or parentheses: `count` for `owner`."""
        values = to_numbers(self.value, self.value.translate(_SEPARATORS).split())
        if values is None:
            bad = next(word for word in self.words() if to_numbers(word[0], [word[0]]) is None)
            raise self.part(bad.start()).error(f"Expected a finite number, but found {bad[0][:30]!r}.")
        if count is not None and len(values) != count:
            raise self.word(count).error(f"Expected {count} numbers for {owner}, but found {len(values)}.")
        return values


def to_numbers(text: str, words: list[Any]) -> np.ndarray | None:
    """The words of `text`, perhaps in rows, as an array, or None unless all are finite numbers."""
    try:
        values = np.array(words, dtype=float)
    except ValueError:
        return None
    # Python would read 1_0 as ten.
    return values if "_" not in text and np.isfinite(values).all() else None


def to_matrix(rows: list[str], width: int) -> np.ndarray | None:
    """The numbers of some rows, or None unless each lists `width` finite ones between spaces or commas."""
    if len(rows) * width <= _FEW_NUMBERS:
        values = to_numbers("".join(rows), [row.replace(",", " ").split() for row in rows])
        return values if values is not None and values.shape == (len(rows), width) else None
    # Real tables repeat their rows, and converting a number costs more than looking one up.
    distinct = dict(zip(dict.fromkeys(rows), count()))
    lines = [row.replace(",", " ").replace("\n", " ") for row in distinct]
    if not lines or not lines[0].strip():
        return None
    try:
        values = np.loadtxt(lines, comments=None, ndmin=2)
    except ValueError:
        return None
    if values.shape != (len(lines), width) or not np.isfinite(values).all():
        return None
    return values.take(np.fromiter(map(distinct.__getitem__, rows), np.intp, len(rows)), axis=0)


def without_comments(text: str, openers: tuple[str, ...], comment: str) -> str:
    """`text` with spaces for the comments outside its strings, so that the rest keeps its place."""
    if not any(map(text.__contains__, openers)):
        return text
    # A string that is never closed matches too: trying it again from each later quote would be quadratic.
    return re.sub(
        f"{STRING}?|{comment}", lambda found: found[0] if found[0][0] == '"' else blank(found[0]), text
    )


def blank(text: str) -> str:
    return "\n".join(" " * len(line) for line in text.split("\n"))


def quote(text: str) -> str:
    return '"' + "".join(_ESCAPES.get(character, character) for character in text) + '"'


def unquote(word: str) -> str:
    """The text of a quoted string. A bare word stays as it is."""
    if not word.startswith('"'):
        return word
    return re.sub(r"\\.", lambda escape: _UNESCAPES.get(escape[0], escape[0]), word[1:-1])


def number_rows(values: np.ndarray, separator: str = " ") -> list[str]:
    """Each row along the last axis, in the fewest digits that read back as the same float64."""
    rows = values.reshape(-1, values.shape[-1] if values.ndim else 1)
    return [separator.join(map(repr, row)) for row in rows.tolist()]
