"""A Gaussian given by its precision matrix, factorised in time linear in the rows of a plate or chain.

Unknowns that share no term are eliminated together, in rounds. Those that remain make a dense matrix.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from ppl.core.errors import TooLarge
from ppl.core.grouping import apart

Matrix = Any  # a NumPy array, or a sparse one
Round = tuple[np.ndarray, np.ndarray]  # of the unknowns that are left, those taken and those kept

MOST_DENSE = 8192
_FEW_UNKNOWNS = 64
_DENSE_SHARE = 0.1
_CHUNK_ENTRIES = 2**22
_FEW_SLOTS = 8


def stored(matrix: sparse.csr_array) -> Matrix:
    """The matrix in the form in which its products are quicker."""
    return matrix.toarray() if matrix.nnz >= _DENSE_SHARE * np.prod(matrix.shape) else matrix


def plan_rounds(designs: Sequence[Matrix]) -> list[Round]:
    """For any weighted sum of the squares of the designs' rows."""
    rounds, size = [], designs[0].shape[1]
    designs = [each for each in designs if each.shape[0]]
    if designs and all(map(sparse.issparse, designs)):
        read = sparse.vstack(designs, "csr").astype(bool)
        tied, generator = sparse.csr_array(read.T @ read), np.random.default_rng(0)
        while size > _FEW_UNKNOWNS:
            degrees, (one, other) = np.diff(tied.indptr), tied.nonzero()
            is_cheap = degrees <= min(max(np.median(degrees), 4), size // 4)
            taken = apart(is_cheap, one[one != other], other[one != other], generator.permutation(size))
            if len(taken) < max(size // 32, 1):
                break
            kept = np.delete(np.arange(size), taken)
            across = tied[taken][:, kept]
            tied, size = sparse.csr_array(tied[kept][:, kept] + across.T @ across), len(kept)
            rounds.append((taken, kept))
    if size > MOST_DENSE:
        raise TooLarge(
            f"EP needs a dense covariance of {size} unknowns ({8 * size**2 / 2**30:.1f} GiB); the limit is "
            f"{MOST_DENSE}. Use fewer, as with inducing points or basis functions, or `ppl.SVI()`."
        )
    return rounds


class _Eliminated(NamedTuple):
    """Given those `kept`, each of the unknowns `taken` has the precision `pivots`, and moves by `-lever`."""

    taken: np.ndarray
    kept: np.ndarray
    pivots: np.ndarray
    lever: sparse.csr_array


class Belief:
    """The density exp(shift @ x - x @ precision @ x / 2). Raises `LinAlgError` if it has no integral."""

    def __init__(self, precision: Matrix, shift: np.ndarray, rounds: Sequence[Round]) -> None:
        self.steps, own = [], []
        for taken, kept in rounds:
            precision = sparse.csr_array(precision)
            pivots, across = precision.diagonal()[taken], precision[taken][:, kept]
            if not (pivots > 0).all():
                raise linalg.LinAlgError
            lever = sparse.diags_array(1 / pivots) @ across
            self.steps.append(_Eliminated(taken, kept, pivots, lever))
            own.append(shift[taken] / pivots)
            precision, shift = precision[kept][:, kept] - across.T @ lever, shift[kept] - shift[taken] @ lever
        dense = precision.toarray() if sparse.issparse(precision) else precision
        upper = linalg.cholesky(dense, check_finite=False)
        pivots = np.square(upper.diagonal())
        if not (pivots > 64 * np.finfo(float).eps * dense.diagonal()).all():
            raise linalg.LinAlgError
        self.root = linalg.lapack.dtrtri(upper)[0] if len(upper) else upper
        self.mean = self._extended(self.root @ (shift @ self.root), own)
        all_pivots = np.concatenate([pivots, *(step.pivots for step in self.steps)])
        self.log_volume = float(np.log(2 * np.pi / all_pivots).sum() / 2)

    def variances(self, design: Matrix) -> np.ndarray:
        """Of the entries of `design @ x`."""
        total = np.zeros(design.shape[0])
        for taken, kept, pivots, lever in self.steps:
            own = design[:, taken]
            total += (own * own) @ (1 / pivots)
            design = design[:, kept] - own @ lever
        if sparse.issparse(design) and np.diff(design.indptr).max(initial=0) <= _FEW_SLOTS:
            return total + self._by_pairs(design)
        chunk = _CHUNK_ENTRIES // max(len(self.root), 1)
        for start in range(0, len(total), chunk):
            slopes = design[start : start + chunk] @ self.root
            total[start : start + chunk] += np.einsum("ij,ij->i", slopes, slopes)
        return total

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """A row for each draw."""
        own = [
            generator.standard_normal((count, len(step.pivots))) / np.sqrt(step.pivots) for step in self.steps
        ]
        last = generator.standard_normal((count, len(self.root))) @ self.root.T
        return self.mean + self._extended(last, own)

    def _extended(self, x: np.ndarray, own: Sequence[np.ndarray]) -> np.ndarray:
        """All the unknowns, from the dense ones and what the others would be if those were zero."""
        for (taken, kept, _, lever), part in zip(self.steps[::-1], own[::-1], strict=True):
            whole = np.empty((*x.shape[:-1], len(taken) + len(kept)))
            whole[..., taken], whole[..., kept] = part - x @ lever.T, x
            x = whole
        return x

    @cached_property
    def _covariance(self) -> np.ndarray:
        return self.root @ self.root.T

    def _by_pairs(self, design: sparse.csr_array) -> np.ndarray:
        counts = np.diff(design.indptr)
        slots = np.arange(counts.max(initial=0))
        at = np.minimum(design.indptr[:-1] + slots[:, None], design.nnz - 1)
        columns, weights = design.indices[at], design.data[at] * (slots[:, None] < counts)
        return sum(
            (
                own * (self._covariance[column, columns] * weights).sum(0)
                for column, own in zip(columns, weights, strict=True)
            ),
            np.zeros(len(counts)),
        )
