"""Columns held as their distinct cells and a code for each row, so that each cell is looked at once."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from itertools import count
from numbers import Real
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ppl.core.errors import DataError
from ppl.core.names import state_position

_DENSE_RANGE = 2**12


class Coded(NamedTuple):
    """The column `values[codes]`. None and NaN are empty, and a value may be listed twice.

    If the column's type has `declared` its states, the values are those, in order, used or not.
    """

    values: np.ndarray
    codes: np.ndarray
    declared: bool = False

    def cells(self) -> np.ndarray:
        return self.values.take(self.codes)

    def take(self, rows: np.ndarray) -> "Coded":
        """Some rows, with only the values that they hold."""
        codes = self.codes.take(rows)
        kept = np.bincount(codes, minlength=len(self.values)) > 0
        return Coded(self.values[kept], (kept.cumsum() - 1).astype(codes.dtype).take(codes))

    def states(self) -> tuple[Hashable, ...]:
        """In their declared order, and otherwise sorted. Integers stay integers beside empty cells."""
        present = dict.fromkeys(values := self.values.tolist())
        present.pop(None, None)
        if self.values.dtype.kind in "iub" or {*map(type, present)} == {str}:
            return tuple(present if self.declared else sorted(present))
        states = [_as_state(value) for value in values if value is not None and value == value]
        distinct = {str(state): state for state in states}.values()
        return tuple(distinct if self.declared else sorted(distinct, key=_numbers_then_text))

    def positions(self, name: str, states: Sequence[Hashable]) -> np.ndarray:
        """Where each row's cell stands among `states`, and the number of states for an empty one."""
        return recoded([self.codes], [self.checked(name, states, self.places(states))], len(states))[0]

    def places(self, states: Sequence[Hashable]) -> list[Any]:
        """Like `positions`, but of the values, and with None for one that is no state."""
        known, empty = {str(state): position for position, state in enumerate(states)}, len(states)
        return [
            empty
            if v is None or v != v
            else known.get(text if (text := str(v)) in known else str(_as_state(v)))
            for v in self.values.tolist()
        ]

    def checked(self, name: str, states: Sequence[Hashable], places: list[Any]) -> list[int]:
        """The `places`, in which only a value that no row holds may be unknown."""
        if None not in places:
            return places
        if (strange := np.array([at is None for at in places]).take(self.codes)).any():
            try:
                state_position(name, states, _as_state(self.values.item(self.codes[row := strange.argmax()])))
            except DataError as error:
                raise DataError(f"In row {row} of the table, counting from 0: {error}") from None
        return [at or 0 for at in places]


def recoded(columns: Sequence[np.ndarray], lookups: Sequence[list[int]], most: int) -> np.ndarray:
    """`lookup[codes]` for each column, as the rows of the narrowest array that holds `most`."""
    kind, joined = np.min_scalar_type(most), bytearray()
    for codes, lookup in zip(columns, lookups, strict=True):
        if codes.itemsize == 1 and len(lookup) < 128 and most < 256:  # `take` would widen the codes first
            table = bytes(lookup)
            joined += codes.tobytes().translate(table + table.rjust(256 - len(table)))  # -1 is the last
        else:
            joined += np.array(lookup, kind).take(codes).data
    return np.frombuffer(joined, kind).reshape(len(columns), -1)


def numbering() -> defaultdict[Any, int]:
    """A mapping that numbers its keys in the order in which they are first looked up."""
    return defaultdict(count().__next__)


def numbered(keys: Sequence[Hashable]) -> tuple[Collection[Any], np.ndarray]:
    """The distinct keys, and each key's place among them."""
    numbers = numbering()
    codes = itemgetter(*keys)(numbers) if len(keys) > 1 else [numbers[key] for key in keys]  # beats `map`
    if len(numbers) < 128:
        return numbers, np.frombuffer(bytearray(codes), np.int8)
    return numbers, np.array(codes, np.intp)


def as_coded(column: np.ndarray) -> Coded:
    """Measurements seldom repeat, so a column with fractions is not searched for its distinct values."""
    if column.dtype == object:
        distinct, codes = numbered(column.tolist())
        return Coded(np.fromiter(distinct, object, len(distinct)), codes)
    if column.dtype.kind == "f" and has_fractions(column):
        return Coded(column, np.arange(len(column)))
    if column.dtype.kind in "iuf" and len(column):
        low, high = np.fmin.reduce(column), np.fmax.reduce(column)
        if float(high) - float(low) < _DENSE_RANGE:
            gap = int(high) - int(low) + 1
            wide = np.intp if column.dtype.kind == "i" else None  # a narrow type may not hold the range
            offsets = np.subtract(column, low, dtype=wide) if low else column
            offsets = (np.fmin(offsets, gap) if column.dtype.kind == "f" else offsets).astype(
                np.intp, copy=False
            )
            used = np.flatnonzero(np.bincount(offsets))
            values = used.astype(column.dtype) + low
            if used[-1] == gap:
                values[-1] = np.nan
            return Coded(values, offsets if used[-1] < len(used) else used.searchsorted(offsets))
    return Coded(*np.unique(column, return_inverse=True))


def has_fractions(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and any((np.floor(part) < part).any() for part in (values[:64], values))


def _as_state(value: Any) -> Hashable:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _numbers_then_text(state: Hashable) -> tuple[int, Any]:
    return (1, str(state)) if isinstance(state, str) or not isinstance(state, Real) else (0, state)
