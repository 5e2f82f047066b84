"""The expected counts of every family: from small holes, and otherwise on the batched exact engine."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod

import numpy as np

from ppl.core.counting import Sample, distinct_rows, joint_codes, spread
from ppl.core.factors import Factor, FactorGraph
from ppl.inference.exact.batches import sensed
from ppl.inference.exact.limits import default_max_bytes
from ppl.inference.exact.structure import Structure
from ppl.learning.dataset import Dataset
from ppl.learning.parameters.holes import Hole, find_holes, finite_logs
from ppl.learning.parameters.layout import Layout, log_likelihood

Family = tuple[int, ...]  # the parents, then the child


class Expectation:
    """The E step for one dataset, planned once.

    Families that share no unseen variable are independent given the rest of a row, so each block of them is
    answered apart, for the distinct rows of its own columns that have gaps. What is seen is counted once.
    """

    def __init__(self, data: Dataset, layout: Layout) -> None:
        self.layout, self.probs, self.known = layout, np.ones(layout.size), np.zeros(layout.size)
        self.blocks: list[_Block] = []
        self.holes: list[Hole] = []
        self._last: tuple[float, np.ndarray] | None = None
        tables, known, places = map(layout.split, (self.probs, self.known, np.arange(layout.size)))
        for regime, forced in _regimes(data):
            sample, gappy = regime.sample(), set(regime.gappy)
            natural = [family for family in layout.families if family[-1] not in forced]
            for family in filter(gappy.isdisjoint, natural):
                known[family[-1]] += sample.table(family)
            for block in _blocks(natural, gappy):
                variables = sorted({variable for family in block for variable in family})
                sizes = [data.sizes[variable] for variable in variables]
                rows = Sample(sample.codes[variables], [size + 1 for size in sizes], sample.weights).merged
                scopes = {family[-1]: tuple(map(variables.index, family)) for family in block}
                holes, left = find_holes(rows, {scope: places[child] for child, scope in scopes.items()})
                self.holes += holes
                others = rows.take(~left)
                for child, scope in scopes.items():
                    known[child] += others.table(scope)[tuple(map(slice, layout.shapes[child]))]
                if left.any():
                    factors = {child: Factor(each, tables[child], each[-1]) for child, each in scopes.items()}
                    self.blocks.append(_Block(factors, sizes, rows.take(left)))

    def __call__(self, probs: np.ndarray) -> tuple[float, np.ndarray]:
        """The log likelihood of what was seen, and the expected counts."""
        if self._last is None or not np.array_equal(probs, self.probs):
            self.probs[:] = probs  # the plans read it in place
            counts, logs = self.known.copy(), finite_logs(probs)
            tables = self.layout.split(counts)
            total = sum(hole.add_to(counts, logs) for hole in self.holes)
            total += sum(block.add_to(tables) for block in self.blocks)
            self._last = float(total + log_likelihood(self.known, probs)), counts
        return self._last


def _regimes(data: Dataset) -> Iterator[tuple[Dataset, set[int]]]:
    """The rows, grouped by the variables that were set in them."""
    if not data.forced:
        yield data, set()
        return
    examples, kinds = distinct_rows(np.array(list(data.forced.values())), [2] * len(data.forced))
    for kind, row in enumerate(examples):
        yield data.take(kinds == kind), {variable for variable, mask in data.forced.items() if mask[row]}


def _blocks(families: Sequence[Family], gappy: set[int]) -> list[list[Family]]:
    blocks: list[tuple[set[int], list[Family]]] = []
    for family in families:
        if unseen := gappy.intersection(family):
            joined = [block for block in blocks if not unseen.isdisjoint(block[0])]
            blocks = [block for block in blocks if unseen.isdisjoint(block[0])]
            members = [member for _, others in joined for member in others]
            blocks.append((unseen.union(*[shared for shared, _ in joined]), [*members, family]))
    return [members for _, members in blocks]


class _Block:
    """Some families, by child, and weighted rows in each of which one of their variables is unseen."""

    def __init__(self, factors: Mapping[int, Factor], sizes: Sequence[int], rows: Sample) -> None:
        codes, weights = rows.codes, np.asarray(rows.weights)
        empty = codes == np.array(sizes)[:, None]
        seen, gappy = np.flatnonzero(~empty.all(axis=1)), empty.any(axis=1).tolist()
        structure = Structure(FactorGraph(sizes, list(factors.values())))
        planner = sensed(structure, tuple(seen.tolist()), tuple(gappy[variable] for variable in seen)).planner
        unseen = {child: tuple(v for v in factor.scope if gappy[v]) for child, factor in factors.items()}
        self.scopes = list(dict.fromkeys(unseen.values()))
        self.plan = planner.plan_rows(self.scopes, len(weights), default_max_bytes())
        self.codes, self.weights = codes[seen], weights
        # For each family: its part of the answers, and where in its table each case and each row falls.
        self.places = []
        for child, factor in factors.items():
            order = sorted(range(len(factor.scope)), key=lambda axis: not gappy[factor.scope[axis]])
            held = [variable for variable in factor.scope if not gappy[variable]]
            cases, start = prod(sizes[v] for v in unseen[child]), self.plan.starts[unseen[child]]
            cells = (
                np.arange(factor.table.size).reshape(factor.table.shape).transpose(order).reshape(cases, -1)
            )
            offsets = (
                cells[0, joint_codes(codes[held], [sizes[v] for v in held], len(weights))] if held else None
            )
            self.places.append((child, slice(start, start + cases), cells[:, 0], offsets))

    def add_to(self, counts: list[np.ndarray]) -> float:
        """Add the expected counts under the present tables, and give the log likelihood of the rows."""
        sums, total = self.plan.sums, 0.0
        for plan in sums.plans:
            plan.reload()
        starts = range(0, len(self.weights), self.plan.batch)
        for at in range(0, len(starts), 64):  # which bounds the answers that wait to be added
            for log_total, parts in spread(
                self._answer, starts[at : at + 64], sums.cost * (len(starts) - 1) / 4
            ):
                total += log_total
                for (child, *_), (cells, expected) in zip(self.places, parts, strict=True):
                    counts[child].reshape(-1)[cells] += expected
        return total

    def _answer(self, start: int) -> tuple[float, list[tuple[np.ndarray | slice, np.ndarray]]]:
        rows = slice(start, start + self.plan.batch)
        weights = self.weights[rows]
        probs, logs = self.plan.sums.for_rows(self.codes[:, rows].astype(np.intp), None)
        parts: list[tuple[np.ndarray | slice, np.ndarray]] = []
        for _, answers, cells, offsets in self.places:
            if offsets is None:
                parts.append((cells, probs[answers] @ weights))
            else:
                expected = np.bincount(
                    (cells[:, None] + offsets[rows]).ravel(), (probs[answers] * weights).ravel()
                )
                parts.append((slice(len(expected)), expected))
        return float(logs[len(self.scopes) :].sum(axis=0) @ weights), parts
