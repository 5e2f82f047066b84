"""The columns of a table, as causal questions use them: complete, and coded where they are discrete."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from ppl.core.coded import as_coded, has_fractions
from ppl.core.errors import DataError
from ppl.core.gaps import gaps_in
from ppl.core.names import require_known, state_position

Columns = Mapping[str, np.ndarray]
States = tuple[Hashable, ...]

FEW = 12  # a column of numbers with more distinct values than this is continuous
MISSING_REMEDY = 'Fill them in, or if you accept that, give missing="drop".'


def complete(columns: Columns, names: Collection[str], drop: bool, remedy: str) -> dict[str, np.ndarray]:
    """Some columns, checked. An empty cell in any of them is an error, unless told to `drop` its row."""
    require_known(names, columns, "column", DataError)
    chosen = {name: columns[name] for name in names}
    empty = {name: found for name, column in chosen.items() if (found := gaps_in(column)).any()}
    if empty and not drop:
        counts = ", ".join(
            f"{name!r} in {found.sum():,} of {len(found):,} rows" for name, found in empty.items()
        )
        raise DataError(f"Cells are missing: {counts}. Leaving those rows out can bias the answer. {remedy}")
    if empty:
        kept = ~np.logical_or.reduce(list(empty.values()))
        chosen = {name: column[kept] for name, column in chosen.items()}
    for name, column in chosen.items():
        if not len(column):
            raise DataError(f"The table has no {'complete ' * bool(empty)}rows. Give it some.")
        if column.dtype.kind not in "biufO":
            raise DataError(
                f"The column {name!r} holds {column.dtype} values. Turn them into numbers or text."
            )
        if column.dtype.kind == "f" and np.isinf(column).any():
            row = np.isinf(columns[name]).argmax()
            raise DataError(f"The column {name!r} is infinite at position {row}. Correct that cell.")
    return chosen


def is_discrete(column: np.ndarray) -> bool:
    """Whether it holds text, or few numbers. A glance at its head settles most continuous ones."""
    if column.dtype.kind in "Ob":
        return True
    return len(set(column[: 8 * FEW].tolist())) <= FEW and len(coded(column)[0]) <= FEW


def coded(column: np.ndarray) -> tuple[States, np.ndarray]:
    """The distinct values in order, and each row's position among them."""
    if has_fractions(column):
        distinct, codes = np.unique(column, return_inverse=True)
        return tuple(distinct.tolist()), codes
    held = as_coded(column)
    states = held.states()
    return states, held.positions("", states).astype(np.intp)


def position(name: str, states: Sequence[Hashable], value: object) -> int:
    """Where `value` stands among the states. Numbers and Booleans match by value, as 1, 1.0 and True do."""
    with suppress(TypeError, ValueError):
        return states.index(value if value in states else float(value))  # type: ignore[arg-type]
    return state_position(name, states, value)
