"""Numbers in a column of a CSV file, and what only looks like them. Each distinct cell is read once."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

import numpy as np

from ppl.core.coded import Coded, has_fractions
from ppl.core.csv_cells import BOOLEANS, MISSING, DoubtfulCell, as_text

_INTEGER = re.compile(r"[+-]?[0-9]+")
NUMBER = re.compile(r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)")

_PLAIN_FRACTIONS = re.compile(r"[-+0-9eE]*\.[-+0-9eE.]*")
_ZERO_PADDED = re.compile(r"0[0-9]+")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+(?:,[0-9]+)?(?:e[+-]?[0-9]+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_DRESSED_NUMBER = re.compile(r"[-+−($€£\s]*[0-9](?:[0-9.,'’]|\s(?=[0-9]))*(?:e[+-]?[0-9]+)?[-)%$€£\s]*")
_DRESSING = re.compile(r"[,'’−%$€£(]|\d\s\d{3}\b|-$")
_PLACEHOLDER = re.compile(r"\W+|#.*")  # as in ?, - and #DIV/0!


def as_numbered_states(column: Coded, delimiter: str, names: Collection[str]) -> Coded:
    """Like `as_values`, but what may name a state stays as written: TRUE, 007, or None beside codes."""
    cells, typed = column.values.tolist(), as_values(column, delimiter)
    if typed.values.dtype == object or (not names and has_fractions(typed.values)):
        return typed
    spellings = {cell.lower(): cell for cell in (*sorted(cells), *sorted(names)) if cell.lower() in BOOLEANS}
    states = typed.values.astype(object)
    for code, cell in enumerate(cells):
        if cell and (cell in names or cell.lower() == "none" or _ZERO_PADDED.fullmatch(cell)):
            states[code] = cell
        elif cell.lower() in spellings:
            states[code] = spellings[cell.lower()]
    return typed._replace(values=states) if any(isinstance(state, str) for state in states) else typed


def as_values(column: Coded, delimiter: str) -> Coded:
    """Numbers or Booleans if every cell that is not missing is one, and otherwise text."""
    cells = column.values.tolist()
    if delimiter != ";" and _PLAIN_FRACTIONS.fullmatch("".join(cells)):
        with suppress(ValueError):  # an empty cell, or a date
            return column._replace(values=column.values.astype(float))
    folded = list(map(str.lower, cells))
    present = set(folded) - MISSING
    complete = MISSING.isdisjoint(folded)
    if not present and any(cells):
        return as_text(column)
    if present and present <= BOOLEANS.keys():
        truths = [BOOLEANS.get(cell, np.nan) for cell in folded]
        return column._replace(values=np.array(truths, dtype=bool if complete else float))
    if all(map(_INTEGER.fullmatch, present)):
        if max(map(len, present), default=0) > (18 if complete else 15):  # labels, which rounding would merge
            return as_text(column)
        if complete:
            return column._replace(values=np.array(list(map(int, cells)), dtype=np.int64))
    commas = delimiter != "," and all(map(_DECIMAL_COMMA.fullmatch, present))
    numeric = commas or all(map(NUMBER.fullmatch, present))
    if numeric:
        suspects = _thousands(present) if commas or delimiter == ";" else set()
        fault = "may be a fraction or a count of thousands. Drop the separator, or add a decimal place."
    else:
        suspects = _spoilt_numbers(folded, column.codes, present)
        fault = "is not a plain number like -1234.5. Correct it, empty the cell, or remove a row of units."
    if suspects:
        raise DoubtfulCell(_first_row(folded, column.codes, suspects), fault)
    if not numeric:
        return as_text(column)
    numbers = [np.nan if cell in MISSING else float(cell.replace(",", ".")) for cell in folded]
    return column._replace(values=np.array(numbers))


def _first_row(cells: list[str], codes: np.ndarray, wanted: set[str]) -> int:
    return int(np.array([cell in wanted for cell in cells])[codes].argmax())


def _thousands(numbers: set[str]) -> set[str]:
    """Numbers such as 1.500 and 1,500, unless another in their column shows that they are fractions."""
    marked = {number for number in numbers if not _INTEGER.fullmatch(number)}
    return marked if all(map(_THOUSANDS.fullmatch, marked)) else set()


def _spoilt_numbers(cells: list[str], codes: np.ndarray, present: set[str]) -> set[str]:
    """The cells that keep a column of numbers from being read as one. Labels such as 1, 2, 3+ have none."""
    numbers = set(filter(NUMBER.fullmatch, present))
    others = present - numbers
    if all(map(_DRESSED_NUMBER.fullmatch, others)):
        return set(filter(_DRESSING.search, others))
    if not numbers:
        return set()
    uses: Counter[str] = Counter()
    for cell, rows in zip(cells, np.bincount(codes).tolist(), strict=True):
        uses[cell] += rows
    strays = sum(uses[cell] for cell in others)
    if sum(uses[cell] for cell in numbers) <= strays:
        return set()
    measured = not all(map(_INTEGER.fullmatch, numbers))
    units = strays == 1 and cells[codes[_first_row(cells, codes, present)]] in others
    return others if measured or units else set(filter(_PLACEHOLDER.fullmatch, others))
