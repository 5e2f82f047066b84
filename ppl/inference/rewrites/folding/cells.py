"""Grouping the rows that agree in some columns."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ppl.inference.rewrites.folding.rows import is_uniform


class Cells(NamedTuple):
    """The cell of each row, and a row of each cell. Some cells are empty, so that similar data share code."""

    of_row: np.ndarray
    examples: np.ndarray

    def total(self, column: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(self.of_row, column, len(self.examples))


def find_cells(columns: Iterable[np.ndarray], rows: int, most: float) -> Cells | None:
    """None if there would be more than `most`."""
    codes, count = np.zeros(rows, int), 1
    for column in columns:
        if is_uniform(column):
            continue
        levels, own = np.unique(column, return_inverse=True)
        if len(levels) > most:
            return None
        found, codes = np.unique(codes * len(levels) + own, return_inverse=True)
        if (count := len(found)) > most:
            return None
    unit = 1 << max(count.bit_length() - 2, 0)
    examples = np.zeros(-(-count // unit) * unit, int)
    examples[codes] = np.arange(rows)
    return Cells(codes, examples)
