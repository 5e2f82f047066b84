"""A Gaussian likelihood from a few rows that have the same sum of squared residuals as all of them.

Rows are rotated, within each cell that shares its group effects and then all together. Sums of squares and
cross-products would do the same, but lose twice the digits.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.inference.rewrites.folding.cells import Cells, find_cells
from ppl.inference.rewrites.folding.rows import Pick, Sum, Term, coefficients, sources_of
from ppl.inference.rewrites.folding.total import Known, Total
from ppl.program.evaluation import lifted


def gaussian_total(name: str, seen: np.ndarray, mean: Sum, scale: Sum) -> Total | None:
    """It takes a scale that is a column times one shared unknown, and columns that are all finite."""
    (spread, *others), rows = scale, len(seen)
    if others or not (spread.is_shared and (spread.column > 0).all()):
        return None
    grouped = [term for term in mean if not term.is_shared]
    shared = [term for term in mean if term.picks and term.is_shared]
    indices = [pick.index for term in grouped for pick in term.picks]
    cells = find_cells(indices, rows, (rows / 2 - len(shared)) / max(len(grouped), 1))
    if cells is None or 2 * len(shared) > rows:
        return None
    if indices and all(np.array_equal(each, indices[0]) for each in indices):
        size = min(pick.source.size for term in grouped for pick in term.picks)
        cells = Cells(indices[0], np.arange(size))  # the groups themselves, which need no gather
        grouped_at = [[Pick(source, cells.examples) for source, _ in term.picks] for term in grouped]
    else:
        grouped_at = [
            [Pick(source, index[cells.examples]) for source, index in term.picks] for term in grouped
        ]
    response = seen.astype(float) - sum(term.column.astype(float) for term in mean if not term.picks)
    columns = np.stack([*(term.column for term in (*grouped, *shared)), -response]) / spread.column
    within = [_rotate_out(columns[first:], cells) for first in range(len(grouped))]
    pooled = np.linalg.qr(columns[len(grouped) :].T, "r")
    constant = -np.log(spread.column, dtype=float).sum() - 0.5 * rows * math.log(2 * math.pi)

    def compute(known: Known) -> Any:
        beta = jnp.append(coefficients(shared, known), 1.0) if shared else jnp.ones(1)
        effects = [Term(np.ones(()), tuple(picks)).factor(known) for picks in grouped_at]
        squares = jnp.square(pooled @ beta).sum()
        for first, block in enumerate(within):
            own = zip(block, effects[first:], strict=False)
            squares += jnp.square(
                sum((row * effect for row, effect in own), beta @ block[-len(beta) :])
            ).sum()
        sigma = jnp.asarray(spread.shared_factor(known), float)
        return (
            lifted(np.asarray(constant))
            - lifted(np.asarray(1.0 * rows)) * jnp.log(sigma)
            - 0.5 * squares / sigma**2
        )

    kept = len(pooled) + len(within) * len(cells.examples)
    return Total(sources_of(mean, scale), compute, f"The {rows} rows of {name!r} were folded into {kept}.")


def _rotate_out(columns: np.ndarray, cells: Cells) -> np.ndarray:
    """One step of Gram-Schmidt in every cell. Gives the parts along the first column, and leaves the rest."""
    length = np.sqrt(cells.total(np.square(columns[0])))
    direction = columns[0] / np.where(length > 0, length, 1)[cells.of_row]
    parts = np.stack([cells.total(direction * column) for column in columns])
    columns -= parts[:, cells.of_row] * direction
    return parts
