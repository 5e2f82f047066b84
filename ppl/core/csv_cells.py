"""What the text in a column of a CSV file means. Each distinct cell is read once."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import cache

import numpy as np

from ppl.core.coded import Coded

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}  # among numbers; elsewhere they are text
BOOLEANS = {"true": 1, "false": 0}

_NOT_TEXT = {*MISSING, *BOOLEANS}
_TRUTHS = {"TRUE", "FALSE"}, {"True", "False"}, {"true", "false"}
_NONE: frozenset[str] = frozenset()
_WORD = re.compile(r"$|(?![Ii][Nn][Ff])[A-Za-z]")  # no kind of number
_CODE = re.compile(r"0|-?[1-9][0-9]{0,14}")


class DoubtfulCell(Exception):
    """A row of the column, and what is wrong with its cell."""


def as_text(column: Coded) -> Coded:
    cells = column.values.tolist()
    return (
        column._replace(values=np.array([cell or None for cell in cells], object)) if "" in cells else column
    )


def states_reader(declared: Mapping[str, Collection[object]]) -> Callable[[str, Coded, str], Coded]:
    """Gives the states in a column, from its name, its text and the file's delimiter."""
    plain = cache(_plain_states)  # many columns have the same cells, as yes and no

    def read(name: str, column: Coded, delimiter: str) -> Coded:
        names = frozenset(map(str, declared[name])) if name in declared else _NONE
        if (states := plain(names, *column.values.tolist())) is not None:
            return Coded(states, column.codes)
        from ppl.core.csv_numbers import as_numbered_states

        return as_numbered_states(column, delimiter, names)

    return read


def _plain_states(declared: frozenset[str], *cells: str) -> np.ndarray | None:
    """Words stay as written, and plain codes become integers. Anything else takes a closer look."""
    are_words = all(map(_WORD.match, cells)) and not _NOT_TEXT.issuperset(map(str.lower, cells))
    if are_words or any(map(({*cells} - {""}).issubset, [declared] if declared else _TRUTHS)):
        return np.array([cell or None for cell in cells], object)
    return np.array(list(map(int, cells))) if all(map(_CODE.fullmatch, cells)) else None
