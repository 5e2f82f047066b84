"""Conditional tables as the means of Dirichlet posteriors: by counting, or by EM where cells are empty."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppl.core.counting import spread
from ppl.learning.dataset import Dataset
from ppl.learning.parameters.em import EM, Ascent
from ppl.learning.parameters.layout import Layout, joined, log_likelihood


class Estimate(NamedTuple):
    """For each variable, its table and its counts, which with empty cells are expected counts."""

    tables: list[np.ndarray]
    counts: list[np.ndarray]
    log_likelihood: float
    ascent: Ascent


def estimate_tables(data: Dataset, layout: Layout, prior: np.ndarray, em: EM, from_prior: bool) -> Estimate:
    """EM maximises the log likelihood plus that of the `prior` counts. `from_prior` makes it start there."""
    counts = _seen_counts(data, layout)
    if not data.gappy:
        probs = layout.normalised(counts + prior)
        return Estimate(
            layout.split(probs), layout.split(counts), log_likelihood(counts, probs), Ascent(probs)
        )
    from ppl.learning.parameters.expectation import Expectation  # which loads the exact engine

    probs = layout.normalised(counts + prior + (1e-6 if from_prior else 1))
    expectation = Expectation(data, layout)

    def step(point: np.ndarray) -> tuple[float, np.ndarray]:
        point = layout.normalised(point)
        total, expected = expectation(point)
        return total + log_likelihood(prior, point), layout.normalised(expected + prior)

    hidden = set() if from_prior else set(data.hidden)
    starts = _starts(layout, probs, hidden, em)
    ascent = em.run(step, lambda point: bool(point.min() >= 0), starts, data.total)
    probs = layout.normalised(ascent.point)
    total, counts = expectation(probs)
    return Estimate(layout.split(probs), layout.split(counts), total, ascent)


def _seen_counts(data: Dataset, layout: Layout) -> np.ndarray:
    """For each family, from the rows in which all of it is seen."""
    sample = data.sample()

    def count(child: int) -> np.ndarray:
        rows = data.natural(child).sample() if child in data.forced else sample
        return rows.table(layout.families[child])[tuple(map(slice, layout.shapes[child]))]

    return joined(spread(count, range(len(data.names)), data.values.size))


def _starts(layout: Layout, seen: np.ndarray, hidden: set[int], em: EM) -> Iterator[np.ndarray]:
    """The tables of the cells that were seen, but random ones below a hidden variable; then all random."""
    generator = np.random.default_rng(em.seed)
    for number in range(em.starts(bool(hidden))):
        start = seen.copy()
        for table, family in zip(layout.split(start), layout.families, strict=True):
            if not hidden.isdisjoint(family[:-1]) or (number and not hidden):
                table[...] = generator.gamma(2.0, size=table.shape)
        yield layout.normalised(start)
