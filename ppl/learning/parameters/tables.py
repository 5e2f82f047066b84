"""Conditional tables as the means of Dirichlet posteriors: by counting, or by EM where cells are empty."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from ppl.core.errors import DataError
from ppl.learning.dataset import Dataset
from ppl.learning.parameters.em import EM, Ascent
from ppl.learning.parameters.layout import Layout, joined, log_likelihood


class Estimate(NamedTuple):
    """The tables and their counts, end to end. With empty cells the counts are expected ones."""

    probs: np.ndarray
    counts: np.ndarray
    log_likelihood: float
    ascent: Ascent


def estimate_tables(data: Dataset, layout: Layout, prior: np.ndarray, em: EM, from_prior: bool) -> Estimate:
    """EM maximises the log likelihood plus that of the `prior` counts. `from_prior` makes it start there."""
    counts = _seen_counts(data, layout)
    if not data.total + float(prior.max()) * layout.size < np.inf:
        raise DataError("The weights and the prior counts are too large to add up. Scale them down.")
    if not data.gappy:
        probs = layout.normalised(counts + prior)
        return Estimate(probs, counts, log_likelihood(counts, probs), Ascent(probs))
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
    return Estimate(probs, counts, total, ascent)


def _seen_counts(data: Dataset, layout: Layout) -> np.ndarray:
    """For each family, from the rows in which all of it is seen."""
    sample = data.sample()
    counts = sample.joined_tables(layout.families)
    if not (data.gappy or data.forced):
        return counts
    tables, end = [], 0
    for child, family in enumerate(layout.families):
        shape = [sample.sizes[variable] for variable in family]
        table = counts[end : (end := end + prod(shape))].reshape(shape)
        if child in data.forced:
            table = sample.take(~data.forced[child]).table(family)
        tables.append(table[tuple(map(slice, layout.shapes[child]))])
    return joined(tables)


def _starts(layout: Layout, seen: np.ndarray, hidden: set[int], em: EM) -> Iterator[np.ndarray]:
    """The tables of the cells that were seen, but random ones below a hidden variable; then all random."""
    generator = np.random.default_rng(em.seed)
    for number in range(em.starts(bool(hidden))):
        start = seen.copy()
        for table, family in zip(layout.split(start), layout.families, strict=True):
            if not hidden.isdisjoint(family[:-1]) or (number and not hidden):
                table[...] = generator.gamma(2.0, size=table.shape)
        yield layout.normalised(start)
