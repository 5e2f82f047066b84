"""A Gaussian likelihood from a few rows that have the same sum of squared residuals as all of them.

Rows are rotated, within each cell that shares its group effects and then all together. Sums of squares and
cross-products would do the same, but lose twice the digits.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.inference.rewrites.folding.cells import Cells, find_cells
from ppl.inference.rewrites.folding.rows import Sum, coefficients, is_uniform, sources_of
from ppl.inference.rewrites.folding.total import Known, Total
from ppl.program.evaluation import lifted

_MOST_GROUPED = 32  # terms, since the operations to compile grow as their square


def gaussian_total(name: str, seen: np.ndarray, mean: Sum, scale: Sum, constant: float) -> Total | None:
    """The total plus `constant`, if the scale is a single term. The columns must be finite.

    A scale that differs by group lets nothing be pooled, so then each cell has the whole regression.
    """
    (spread, *others), rows = scale, len(seen)
    pools, unknown = spread.is_shared, [term for term in mean if term.picks]
    grouped = [term for term in unknown if not (pools and term.is_shared)]
    shared = [term for term in unknown if pools and term.is_shared]
    turns, by_cell = len(grouped) + (not pools), grouped if pools else [*grouped, spread]
    if others or not (spread.column > 0).all() or turns > _MOST_GROUPED or 2 * len(shared) > rows:
        return None
    if (found := _cells_of(by_cell, rows, (rows / 2 - len(shared)) / max(turns, 1))) is None:
        return None
    cells, by_cell = found
    counts = cells.total().astype(float)
    response = seen - sum(term.column.astype(float) for term in mean if not term.picks)
    columns = np.stack([*(term.column for term in (*grouped, *shared)), -response]) / spread.column
    within = [_rotate_out(columns[first:], cells) for first in range(turns)]
    pooled: Any = np.linalg.qr(columns[len(grouped) :].T, "r")
    constant -= np.log(spread.column, dtype=float).sum() + 0.5 * rows * math.log(2 * math.pi)

    def compute(known: Known) -> Any:
        beta = jnp.append(coefficients(shared, known), 1.0) if shared else jnp.ones(1)
        # A group that has no rows may have any effect, even NaN.
        factors = [jnp.where(counts > 0, term.factor(known), 1.0) for term in by_cell]
        squares = jnp.zeros(len(counts))
        for first, block in enumerate(within):
            own = zip(block, factors[first : len(grouped)], strict=False)
            squares += jnp.square(sum((row * effect for row, effect in own), beta @ block[-len(beta) :]))
        if pools:
            sigma, count = jnp.asarray(spread.shared_factor(known), float), lifted(np.asarray(1.0 * rows))
            squares = squares.sum() + jnp.square(pooled @ beta).sum()
        else:
            sigma, count = factors[-1], counts
        return lifted(np.asarray(constant)) - (count * jnp.log(sigma) + 0.5 * squares / sigma**2).sum()

    kept = pools * len(pooled) + turns * len(counts)
    return Total(sources_of(mean, scale), compute, f"The {rows} rows of {name!r} were folded into {kept}.")


def _cells_of(terms: Sum, rows: int, most: float) -> tuple[Cells, Sum] | None:
    """The cells within which each term has one factor, and terms that give those factors."""
    picks = [pick for term in terms for pick in term.picks]
    if (cells := find_cells((pick.positions for pick in picks), rows, most)) is None:
        return None
    varying = [pick for pick in picks if not is_uniform(pick.positions)]
    if not (varying and all(np.array_equal(pick.positions, varying[0].positions) for pick in varying)):
        return cells, [term.mapped(lambda array: array[cells.examples]) for term in terms]
    groups = np.arange(min(pick.source.size for pick in varying))  # as cells, they need no gather
    return Cells(varying[0].positions, groups), [
        term.mapped(lambda array: array[:1] if is_uniform(array) else groups) for term in terms
    ]


def _rotate_out(columns: np.ndarray, cells: Cells) -> np.ndarray:
    """One step of Gram-Schmidt in every cell. Gives the parts along the first column, and leaves the rest."""
    length = np.sqrt(cells.total(np.square(columns[0])))
    direction = columns[0] / np.where(length > 0, length, 1)[cells.of_row]
    parts = np.stack([cells.total(direction * column) for column in columns])
    columns -= parts[:, cells.of_row] * direction
    return parts
