"""What the text in a column of a CSV file means. Each distinct cell is read once."""

import re
from collections.abc import Collection

import numpy as np

from ppl.core.coded import Coded

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}  # among numbers; elsewhere they are text
BOOLEANS = {"true": 1, "false": 0}

_NOT_TEXT = {*MISSING, *BOOLEANS}
_TRUTHS = {"", "TRUE", "FALSE"}, {"", "True", "False"}, {"", "true", "false"}
_WORD = re.compile(r"$|(?![Ii][Nn][Ff])[A-Za-z]")  # no kind of number
_CODE = re.compile(r"0|-?[1-9][0-9]{0,14}")


class DoubtfulCell(Exception):
    """A row of the column, and what is wrong with its cell."""


def as_text(column: Coded) -> Coded:
    cells = column.values.tolist()
    return (
        column._replace(values=np.array([cell or None for cell in cells], object)) if "" in cells else column
    )


def as_states(column: Coded, delimiter: str, declared: Collection[object]) -> Coded:
    """Words stay as written and plain codes become integers. Anything else takes a closer look."""
    cells = column.values.tolist()
    if all(map(_WORD.match, cells)) and not _NOT_TEXT.issuperset(map(str.lower, cells)):
        return as_text(column)
    names = {"", *map(str, declared)}
    if any(spelt.issuperset(cells) for spelt in ([names] if declared else _TRUTHS)):
        return as_text(column)
    if all(map(_CODE.fullmatch, cells)):
        return Coded(np.array(list(map(int, cells))), column.codes)
    from ppl.core.csv_numbers import as_numbered_states

    return as_numbered_states(column, delimiter, names)
