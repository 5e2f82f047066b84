"""The E step for scattered empty cells, at a cost that follows the cells and not the size of the network.

Empty cells of a row that are joined by families form a hole. Given the cells around it, a hole is independent
of the rest of its row, so all rows that have the same hole and the same surroundings share one answer.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import prod

import numpy as np

from ppl.core.counting import Sample

Scope = tuple[int, ...]

_MOST_CASES = 2**8  # the joint states of a hole, which are all listed
_OVERHEAD = 2**13  # of answering a kind of hole, in table entries
_FLOPS = 32  # the terms of a matrix product that cost as much as one entry
_BLOCK = 2**15
_LOG_ZERO = -1e200  # finite, so that a matrix product can leave it out


class Hole:
    """Some variables, and the weighted distinct surroundings in which they are all empty.

    A part is a family with one joint state of its empty variables. `_fits` says which parts each case has.
    """

    def __init__(
        self, empty: Scope, around: Sequence[int], rows: Sample, families: Mapping[Scope, np.ndarray]
    ) -> None:
        sizes = {
            v: size for family, cells in families.items() for v, size in zip(family, cells.shape, strict=True)
        }
        cases = np.indices([sizes[variable] for variable in empty]).reshape(len(empty), -1)
        strides = np.zeros((len(families), len(empty) + len(around)))
        columns = {variable: column for column, variable in enumerate((*empty, *around))}
        for at, (family, cells) in enumerate(families.items()):
            strides[at, [columns[variable] for variable in family]] = cells.strides
        strides /= np.intp().itemsize
        starts = np.array([cells.flat[0] for cells in families.values()])[:, None]
        places = (starts + strides[:, : len(empty)] @ cases).astype(np.intp)  # (family, case)
        self._parts, firsts = np.unique(places, return_index=True)
        self._owners = firsts // cases.shape[1]
        self._fits = (places[self._owners] == self._parts[:, None]).astype(float)
        self._shifts = (strides[:, len(empty) :] @ rows.codes).astype(np.int32)  # (family, row)
        self._weights = np.asarray(rows.weights)

    def add_to(self, counts: np.ndarray, logs: np.ndarray) -> float:
        """Add the expected counts, and give the log likelihood of the families that the hole touches."""
        total, step = 0.0, max(16, _BLOCK // max(self._fits.shape))
        for at in range(0, len(self._weights), step):
            weights = self._weights[at : at + step]
            cells = self._shifts[self._owners, at : at + step] + self._parts[:, None]
            joint = self._fits.T @ logs.take(cells)
            peaks = joint.max(axis=0)
            joint = np.exp(joint - peaks)
            sums = joint.sum(axis=0)
            total += (np.log(sums) + peaks) @ weights
            np.add.at(counts, cells.ravel(), (self._fits @ joint * (weights / sums)).ravel())
        return total


def finite_logs(probs: np.ndarray) -> np.ndarray:
    return np.log(probs, out=np.full(len(probs), _LOG_ZERO), where=probs > 0)


def find_holes(rows: Sample, families: Mapping[Scope, np.ndarray]) -> tuple[list[Hole], np.ndarray]:
    """The holes, and a mask of the rows that are left out because one of theirs is too large or too rare.

    A variable's last code is empty. `families` gives the place of each entry of a table among the counts.
    """
    finder, holes = _Finder(rows, families), []
    found = list(finder.closed())
    for empty, _, members in reversed(found):  # a row that is left out makes its other holes rarer
        finder.worthwhile(empty, members)
    for empty, around, members in found:
        if len(members := members[~finder.left[members]]):
            codes = rows.codes.take(np.array(around, np.intp)[:, None] * rows.rows + members)
            sizes, weights = [finder.sizes[each] for each in around], np.asarray(rows.weights)[members]
            touched = {family: families[family] for family in finder.touched(empty)}
            holes.append(Hole(empty, around, Sample(codes, sizes, weights).merged, touched))
    return holes, finder.left


class _Finder:
    def __init__(self, rows: Sample, families: Mapping[Scope, np.ndarray]) -> None:
        self.codes, self.sizes = rows.codes, [size - 1 for size in rows.sizes]
        self.left = np.zeros(rows.rows, bool)
        self._gappy = dict.fromkeys(np.flatnonzero(self.codes.max(axis=1) == self.sizes).tolist())
        self._families = defaultdict(list)
        for family in families:
            for variable in family:
                self._families[variable].append(family)
        self._usual = self._parts(tuple(self._gappy))  # what the exact engine writes out for each row

    def touched(self, empty: Scope) -> list[Scope]:
        return list(dict.fromkeys(family for variable in empty for family in self._families[variable]))

    def closed(self) -> Iterator[tuple[Scope, list[int], np.ndarray]]:
        """Each hole, its surroundings and its rows. It grows from its least variable, by one at a time."""
        waiting: dict[Scope, list[np.ndarray]] = {
            (variable,): [np.flatnonzero(self.codes[variable] == self.sizes[variable])]
            for variable in self._gappy
        }
        while waiting:
            grown = defaultdict(list)
            for empty, parts in waiting.items():
                if len(rows := self.worthwhile(empty, np.concatenate(parts))):
                    around = sorted(set().union(*self.touched(empty)).difference(empty))
                    for variable in filter(self._gappy.__contains__, around):
                        is_empty = self.codes[variable].take(rows) == self.sizes[variable]
                        if variable > empty[0] and len(further := rows[is_empty]):
                            grown[tuple(sorted((*empty, variable)))].append(further)
                        rows = rows[~is_empty]
                    yield empty, around, rows
            waiting = grown

    def worthwhile(self, empty: Scope, rows: np.ndarray) -> np.ndarray:
        """Those of a hole's rows that are not left out. All are, unless the hole saves work."""
        rows, cases = rows[~self.left[rows]], prod(self.sizes[variable] for variable in empty)
        saving = self._usual - self._parts(empty) * (1 + cases // _FLOPS)
        if cases <= _MOST_CASES and len(rows) * saving >= _OVERHEAD:
            return rows
        self.left[rows] = True
        return rows[:0]

    def _parts(self, empty: Scope) -> int:
        sizes = {variable: self.sizes[variable] for variable in empty}
        return sum(prod(sizes.get(variable, 1) for variable in family) for family in self.touched(empty))
