"""A Gaussian likelihood from a few rows that have the same sum of squared residuals as all of them.

Rows are rotated, within each cell that shares its group effects and then all together. Sums of squares and
cross-products would do the same, but lose twice the digits.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.inference.rewrites.folding.cells import Cells, find_cells
from ppl.inference.rewrites.folding.rows import Sum, Term, coefficients, is_uniform, sources_of
from ppl.inference.rewrites.folding.total import Known, Total
from ppl.program.evaluation import lifted

_MOST_GROUPED = 32  # terms, since the operations to compile grow as their square
_PRODUCTS_TO_A_LOOKUP = 6  # at which reading a group's effect for each row is still the dearer
_MOST_SPREAD_OUT = 2**24  # entries of the columns of crossed effects


class _Crossing(NamedTuple):
    """A group effect that varies within the cells, as a regression on a column for each of its groups."""

    term: Term
    cells: Cells

    def columns(self) -> np.ndarray:
        return self.term.column * (self.cells.of_row == np.arange(len(self.cells.examples))[:, None])

    def effects(self, known: Known) -> Any:
        return self.term.mapped(lambda array: array[self.cells.examples]).factor(known)


def gaussian_total(name: str, seen: np.ndarray, mean: Sum, scale: Sum, constant: float) -> Total | None:
    """The total plus `constant`, if the scale is a single term. The columns must be finite.

    A scale that differs by group lets nothing be pooled, so then each cell has the whole regression.
    """
    (spread, *others), rows = scale, len(seen)
    pools, unknown = spread.is_shared, [term for term in mean if term.picks]
    grouped = [term for term in unknown if not (pools and term.is_shared)]
    shared = [term for term in unknown if pools and term.is_shared]
    if others or not (spread.column > 0).all() or len(grouped) >= _MOST_GROUPED or 2 * len(shared) > rows:
        return None
    by_cell, crossing = grouped if pools else [*grouped, spread], list[_Crossing]()
    found = _cells_of(by_cell, rows, (rows / 2 - len(shared)) / max(len(by_cell), 1))
    if found is None and pools and (split := _split_crossed(grouped, rows, len(shared))):
        grouped, crossing = split
        found = _cells_of(grouped, rows, rows)
    if found is None:
        return None
    (cells, by_cell), turns = found, len(grouped) + (not pools)
    counts = cells.total().astype(float)
    response = seen - sum(term.column.astype(float) for term in mean if not term.picks)
    plain = [term.column for term in (*grouped, *shared)]
    columns = np.vstack([*plain, *(each.columns() for each in crossing), -response]) / spread.column
    within = [_rotate_out(columns[first:], cells) for first in range(turns)]
    pooled: Any = np.linalg.qr(columns[len(grouped) :].T, "r")
    constant -= np.log(spread.column, dtype=float).sum() + 0.5 * rows * math.log(2 * math.pi)

    def compute(known: Known) -> Any:
        effects = [each.effects(known) for each in crossing]
        beta = jnp.concatenate([coefficients(shared, known) if shared else np.ones(0), *effects, np.ones(1)])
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


def _split_crossed(grouped: Sum, rows: int, shared: int) -> tuple[Sum, list[_Crossing]] | None:
    """The terms that are fixed within the finest grouping and those that cross it, if products then pay."""
    found = [find_cells((pick.positions for pick in term.picks), rows, rows / 2) for term in grouped]
    if len(levels := [each for each in found if each]) < max(len(grouped), 2):
        return None
    finest = max(levels, key=lambda cells: cells.of_row.max())
    within, crossing = [], []
    for term, cells in zip(grouped, levels, strict=True):
        if np.array_equal(cells.of_row, cells.of_row[finest.examples][finest.of_row]):
            within.append(term)
        else:
            crossing.append(_Crossing(term, cells))
    width = shared + sum(len(each.cells.examples) for each in crossing)
    products = width * (width + len(within) * len(finest.examples))
    is_cheap = products <= _PRODUCTS_TO_A_LOOKUP * rows * len(grouped)
    return (within, crossing) if is_cheap and width * rows <= _MOST_SPREAD_OUT else None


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
