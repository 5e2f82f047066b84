"""The linear map under which the target looks most like a standard normal.

It is fitted to draws and their gradients by Fisher divergence (as in nutpie). For a Gaussian target that fit
is exact from a few more draws than dimensions, even before the chain has converged.
"""

from typing import Any, NamedTuple

import numpy as np

MOST_DIRECTIONS = 96
_MOST_FIT_ELEMENTS = 2**22
_MOST_FIT_DIMENSION = 512
_RIDGE = 1e-5
_MOST_NOISE = 0.7
_SCALE_RANGE = 1e-20, 1e20


class Metric(NamedTuple):
    """`x = scale * (z, stretched along each of some orthonormal directions)`.

    With no directions it is diagonal, and with as many as dimensions it is dense.
    """

    scale: np.ndarray
    directions: np.ndarray
    stretches: np.ndarray

    @classmethod
    def diagonal(cls, scale: np.ndarray) -> "Metric":
        return cls(np.clip(scale, *_SCALE_RANGE), np.zeros((0, scale.size)), np.zeros(0))

    @property
    def kind(self) -> str:
        rank = len(self.stretches)
        return "diagonal" if rank == 0 else "dense" if rank >= self.scale.size - 1 else f"low-rank ({rank})"

    @property
    def log_volume(self) -> float:
        return float(np.log(self.scale).sum() + np.log(self.stretches).sum())

    def displacement(self, z: np.ndarray) -> np.ndarray:
        return self.scale * self._stretched(z, self.stretches)

    def whiten_gradient(self, gradient: np.ndarray) -> np.ndarray:
        return self._stretched(self.scale * gradient, self.stretches)

    def restore_gradient(self, whitened: np.ndarray) -> np.ndarray:
        return self._stretched(whitened, 1 / self.stretches) / self.scale

    def _stretched(self, rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return rows + (rows @ self.directions.T * (factors - 1)) @ self.directions if len(factors) else rows


def fit_metric(draws: np.ndarray, gradients: np.ndarray, previous: Metric, gradient_cost: float) -> Metric:
    """The diagonal fit, with those directions added that save more steps than they cost."""
    x, g = draws - draws.mean(0), gradients - gradients.mean(0)
    with np.errstate(all="ignore"):
        scale = np.sqrt(np.linalg.norm(x, axis=0) / np.linalg.norm(g, axis=0))
    fitted = Metric.diagonal(np.where(np.isfinite(scale) & (scale > 0), scale, previous.scale))
    size = scale.size
    most_rows = (
        len(x) if size <= _MOST_FIT_DIMENSION else min(_MOST_FIT_DIMENSION // 2, _MOST_FIT_ELEMENTS // size)
    )
    stride = -(-len(x) // max(most_rows, 1))
    x, g = x[::stride] / fitted.scale, g[::stride] * fitted.scale
    if size == 1 or len(x) < 3 or not (np.abs(x).max() < 1e100 and np.abs(g).max() < 1e100):
        return fitted
    variances, directions = _principal_directions(x, g)
    chosen = _worth_their_cost(variances, size, len(x), gradient_cost)
    return Metric(fitted.scale, directions[chosen], np.sqrt(variances[chosen]))


def fit_covariance(draws: np.ndarray, previous: Metric) -> Metric:
    """The fit to draws alone: their spreads, and their correlations once there are enough to show them."""
    count, size = draws.shape
    spread = draws.std(0)
    fitted = Metric.diagonal(np.where(spread > 1e-12 * previous.scale, spread, previous.scale))
    if not 1 < size <= MOST_DIRECTIONS or count < 3 * size:
        return fitted
    x = (draws - draws.mean(0)) / fitted.scale
    variances, directions = np.linalg.eigh(x.T @ x / count)
    return Metric(fitted.scale, directions.T, np.sqrt(np.maximum(variances, _RIDGE**2)))


def _principal_directions(x: np.ndarray, g: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and vectors of the matrix S that has S cov(g) S = cov(x)."""
    count, size = x.shape
    basis = np.linalg.qr(np.vstack([x, g]).T)[0] if 2 * count < size else None
    if basis is not None:
        x, g = x @ basis, g @ basis
    ridge = _RIDGE * np.eye(x.shape[1])
    values, vectors = np.linalg.eigh(g.T @ g / count + ridge)
    values = np.sqrt(np.maximum(values, _RIDGE))
    root, inverse_root = vectors * values, vectors / values
    values, vectors = np.linalg.eigh(root.T @ (x.T @ x / count + ridge) @ root)
    half = inverse_root @ vectors * np.maximum(values, _RIDGE**2) ** 0.25
    variances, vectors = np.linalg.eigh(half @ half.T)
    return np.maximum(variances, 1e-14), (vectors if basis is None else basis @ vectors).T


def _worth_their_cost(variances: np.ndarray, size: int, count: int, gradient_cost: float) -> Any:
    """A trajectory's length follows the widest direction left, and its step the narrowest ones."""
    order = np.argsort(-np.abs(np.log(variances)))
    noise = min(
        np.sqrt(size / count), _MOST_NOISE
    )  # the spread of log variances that sampling alone would give
    logs = np.log(variances[order])
    logs = np.sign(logs) * np.maximum(np.abs(logs) - noise, 0)
    left = np.exp(np.append(logs, 0.0))
    ranks = np.arange(len(left))
    widest = np.maximum.accumulate(left[::-1])[::-1]
    stiffness = size + np.cumsum((left**-2 - 1)[::-1])[::-1]
    cost = np.sqrt(widest) * stiffness**0.25 * (gradient_cost + size * (10 + ranks))
    return order[: cost[: MOST_DIRECTIONS + 1].argmin()]
