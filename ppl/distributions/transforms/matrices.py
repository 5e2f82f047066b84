"""Transforms whose results are matrices. Jacobians are taken over the free entries of the lower triangle."""

import math
from typing import ClassVar

import numpy as np

from ppl.distributions.arrays import Numeric, Shape, diagonal, is_concrete, namespace
from ppl.distributions.linalg import cholesky
from ppl.distributions.special import LOG_2
from ppl.distributions.transforms.base import Transform
from ppl.distributions.transforms.scalars import Sigmoid


class _Triangular(Transform):
    """From a vector to a lower triangle, row by row, up to the diagonal numbered `offset`."""

    offset: ClassVar[int]

    @property
    def domain_dim(self) -> int:
        return 1

    @property
    def event_dim(self) -> int:
        return 2

    def forward_shape(self, shape: Shape) -> Shape:
        size = (math.isqrt(8 * shape[-1] + 1) - 1) // 2 - self.offset
        return (*shape[:-1], size, size)

    def inverse_shape(self, shape: Shape) -> Shape:
        rows = shape[-1] + self.offset
        return (*shape[:-2], rows * (rows + 1) // 2)

    def _unpack(self, x: Numeric) -> Numeric:
        xp, count = namespace(x), x.shape[-1]
        places = np.full(self.forward_shape((count,)), count)
        places[np.tril_indices(len(places), self.offset)] = np.arange(count)
        return xp.concatenate([x, xp.zeros((*x.shape[:-1], 1))], axis=-1)[..., places]

    def _pack(self, matrix: Numeric) -> Numeric:
        rows, columns = np.tril_indices(matrix.shape[-1], self.offset)
        return matrix[..., rows, columns]


class LowerCholesky(_Triangular):
    """To a lower-triangular matrix with a positive diagonal."""

    offset = 0

    def forward(self, x: Numeric) -> Numeric:
        xp, on_diagonal = namespace(x), self._on_diagonal(x)
        return self._unpack(xp.where(on_diagonal, xp.exp(x * on_diagonal), x))

    def inverse(self, y: Numeric) -> Numeric:
        xp, entries = namespace(y), self._pack(y)
        on_diagonal = self._on_diagonal(entries)
        return xp.where(on_diagonal, xp.log(xp.where(on_diagonal, entries, 1)), entries)

    def log_det_jacobian(self, x: Numeric) -> Numeric:
        return (x * self._on_diagonal(x)).sum(-1)

    def _on_diagonal(self, x: Numeric) -> Numeric:
        return self._pack(np.eye(self.forward_shape(x.shape)[-1], dtype=bool))


class CorrCholesky(_Triangular):
    """To the Cholesky factor of a correlation matrix, whose partial correlations are `tanh(x)`."""

    offset = -1

    def _log_remainders(self, x: Numeric) -> tuple[Numeric, Numeric]:
        """log(1 - tanh²), and the logarithm of the length that is left in each row before each entry."""
        log_slopes = Sigmoid().log_det_jacobian(2 * x) + 2 * LOG_2
        steps = self._unpack(log_slopes)
        return log_slopes, 0.5 * (namespace(x).cumsum(steps, axis=-1) - steps)

    def forward(self, x: Numeric) -> Numeric:
        xp, (_, log_lengths) = namespace(x), self._log_remainders(x)
        return (self._unpack(xp.tanh(x)) + np.eye(log_lengths.shape[-1])) * xp.exp(log_lengths)

    def inverse(self, y: Numeric) -> Numeric:
        xp = namespace(y)
        left = xp.cumsum((y * y)[..., ::-1], axis=-1)[..., ::-1]
        return xp.arctanh(self._pack(y) / xp.sqrt(self._pack(left)))

    def log_det_jacobian(self, x: Numeric) -> Numeric:
        log_slopes, log_lengths = self._log_remainders(x)
        return log_slopes.sum(-1) + (log_lengths * np.tri(log_lengths.shape[-1], k=-1)).sum((-2, -1))


class Gram(Transform):
    """From a Cholesky factor L to L Lᵀ. With `unit_diagonal`, the rows of L have length one."""

    def __init__(self, unit_diagonal: bool = False) -> None:
        self.unit_diagonal = unit_diagonal

    @property
    def domain_dim(self) -> int:
        return 2

    def forward(self, x: Numeric) -> Numeric:
        return x @ x.mT

    def inverse(self, y: Numeric) -> Numeric:
        if not is_concrete(y):
            return cholesky(y)
        try:
            return np.linalg.cholesky(y)
        except np.linalg.LinAlgError:
            return np.asarray(cholesky(y))  # NaN in just the matrices at fault

    def log_det_jacobian(self, x: Numeric) -> Numeric:
        size = x.shape[-1]
        powers = np.arange(size, 0, -1) - self.unit_diagonal
        return (powers * namespace(x).log(diagonal(x))).sum(-1) + (0 if self.unit_diagonal else size * LOG_2)
