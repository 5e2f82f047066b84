"""Arithmetic on all the tables of a network at once."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from ppl.core.errors import TooLarge
from ppl.core.names import listing
from ppl.learning.dataset import Dataset
from ppl.learning.graphs import Parents

_MOST_ENTRIES = 2**27


class Layout:
    """All the tables of a network, end to end in one vector."""

    def __init__(self, data: Dataset, parents: Parents) -> None:
        self.families = [(*others, child) for child, others in enumerate(parents)]
        self.shapes = [tuple(map(data.sizes.__getitem__, family)) for family in self.families]
        entries = list(map(prod, self.shapes))
        if sum(entries) > _MOST_ENTRIES:
            *others, child = (data.names[v] for v in self.families[entries.index(max(entries))])
            raise TooLarge(
                f"The table of {child!r} given {listing(others)} would have {max(entries):,} entries. "
                "Give it fewer parents, or give those fewer states."
            )
        self.size = sum(entries)
        self._bounds = list(pairwise([0, *accumulate(entries)]))
        sizes = np.array(data.sizes)
        self._widths = sizes.repeat(entries // sizes)
        self._starts = self._widths.cumsum() - self._widths

    def split(self, flat: np.ndarray) -> list[np.ndarray]:
        return [flat[a:b].reshape(shape) for (a, b), shape in zip(self._bounds, self.shapes, strict=True)]

    def normalised(self, flat: np.ndarray) -> np.ndarray:
        """A row of zeros becomes uniform."""
        totals = np.add.reduceat(flat, self._starts)
        empty = totals == 0
        return (flat + empty.repeat(self._widths)) / np.where(empty, self._widths, totals).repeat(
            self._widths
        )


def joined(tables: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(tables, axis=None)


def log_likelihood(counts: np.ndarray, probs: np.ndarray) -> float:
    with np.errstate(divide="ignore"):
        return float(counts @ np.log(np.where(counts > 0, probs, 1)))
