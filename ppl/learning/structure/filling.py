"""Filling empty cells for a search, by stochastic structural EM."""

from collections.abc import Callable

import numpy as np

from ppl.learning.dataset import Dataset
from ppl.learning.graphs import Parents
from ppl.learning.parameters.layout import Layout, joined

_ROUNDS = 4
_SWEEPS = 6
_MOST_COPIES = 64


def filled(data: Dataset, search: Callable[[Dataset], Parents], generator: np.random.Generator) -> Dataset:
    """Take turns to search for a graph, and to draw the empty cells given the rest of their rows under it."""
    if data.weights is not None:  # a heavy row stands for many, which must not all get the same draw
        copies = np.where(data.empty.any(axis=0), np.minimum(np.ceil(data.weights), _MOST_COPIES), 1).astype(
            int
        )
        data = data.holding(data.values, data.weights / copies).take(np.arange(len(copies)).repeat(copies))
    gaps = {variable: np.flatnonzero(data.empty[variable]) for variable in data.gappy}
    values = data.values.copy()
    for variable, rows in gaps.items():
        values[variable, rows] = generator.choice(np.delete(values[variable], rows), len(rows))
    complete = data.holding(values, data.weights)
    for _ in range(_ROUNDS):
        layout = Layout(complete, search(complete))
        for _ in range(_SWEEPS):
            counts = joined(
                [complete.natural(family[-1]).sample().table(family) for family in layout.families]
            )
            tables = layout.split(np.log(layout.normalised(counts + 0.1)))
            for variable, rows in gaps.items():
                logs = generator.gumbel(size=(len(rows), data.sizes[variable]))
                for family, table in zip(layout.families, tables, strict=True):
                    if variable in family:
                        others = tuple(values[other, rows] for other in family if other != variable)
                        natural = ~data.forced[family[-1]][rows, None] if family[-1] in data.forced else 1
                        logs += np.moveaxis(table, family.index(variable), -1)[others] * natural
                values[variable, rows] = logs.argmax(axis=1)
    return complete
