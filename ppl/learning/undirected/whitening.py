"""Coordinates in which a CRF's objective is about equally curved in every direction.

Frequent attributes are collinear: a bias is the sum of the word shapes, and of the transitions into a label.
Only the penalty tells such weights apart, and a search in plain coordinates creeps along those valleys.
"""

import numpy as np
from scipy import linalg, sparse

from ppl.learning.undirected.attributes import Items

_DOUBT = 0.03  # about the variance of an item's label under a fitted model
_MOST_JOINT = 1024  # weights, of those that the data hold more firmly than the penalty does


class Whitening:
    """A linear map to the `active` entries of the table of weights, from as many coordinates.

    The curvature is guessed from how the counts change when one item at a time gets a wrong label.
    """

    def __init__(self, items: Items, codes: np.ndarray, size: int, active: np.ndarray, l2: float) -> None:
        wrong = (codes + np.random.default_rng(0).integers(1, max(size, 2), len(codes))) % size
        changes = (_features(items, codes, codes, size) - _features(items, codes, wrong, size))[:, active]
        own = _DOUBT * np.bincount(changes.indices, changes.data**2, len(active))
        ridge = 2 * l2 + np.where(own > 0, 1e-6 * own, float(not l2))
        self.scales = 1 / np.sqrt(own + ridge)
        stiffest = np.argsort(-own, kind="stable")[:_MOST_JOINT]
        self.joint = stiffest[own[stiffest] > 2 * l2]
        part = changes[:, self.joint]
        curvature = _DOUBT * (part.T @ part).toarray() + np.diag(ridge[self.joint])
        self.root = linalg.solve_triangular(linalg.cholesky(curvature), np.eye(len(self.joint)))

    def weights(self, x: np.ndarray) -> np.ndarray:
        weights = x * self.scales
        weights[self.joint] = self.root @ x[self.joint]
        return weights

    def slope(self, gradient: np.ndarray) -> np.ndarray:
        """In these coordinates, from the gradient in the weights."""
        slope = gradient * self.scales
        slope[self.joint] = gradient[self.joint] @ self.root
        return slope


def _features(items: Items, codes: np.ndarray, own: np.ndarray, size: int) -> sparse.csr_array:
    """What each item adds to the flat table if its label is `own`, and its neighbours' are their `codes`."""
    matrix, (rows, attributes) = items.matrix, items.matrix.shape
    columns = matrix.indices.astype(np.intp) * size + own.repeat(np.diff(matrix.indptr))
    states = sparse.csr_array((matrix.data, columns, matrix.indptr), (rows, (attributes + size) * size))
    before = np.flatnonzero(~items.is_last)
    after = before + 1
    moves = np.r_[own[before] * size + codes[after], codes[before] * size + own[after]] + attributes * size
    return states + sparse.csr_array((np.ones(len(moves)), (np.r_[before, after], moves)), states.shape)
