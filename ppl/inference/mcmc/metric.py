"""The linear map under which the target looks most like a standard normal.

It is fitted to draws and their gradients by Fisher divergence (as in nutpie). For a Gaussian target that fit
is exact from a few more draws than dimensions, even before the chain has converged.
"""

from typing import Any, NamedTuple

import numpy as np

MOST_DENSE_DIMENSION = 96  # up to which a sampler applies the metric as one matrix
GROUP = 8  # directions that a sampler applies at a time
_MOST_DIRECTION_ELEMENTS = 2**17  # beyond a core's own cache, directions cost more than they save
_EARLY_RANKS = 4, 4, 16
_RIDGE = 1e-5
_MOST_NOISE, _LOW_RANK_NOISE = 0.7, 0.2
_ROUGHNESS = 0.05  # the squared error in a whitened precision that no linear map removes
_SCALE_RANGE = 1e-20, 1e20


class Metric(NamedTuple):
    """`x = scale * (z, stretched along each of some orthonormal directions)`.

    With no directions it is diagonal, and with as many as dimensions it is dense. With a further, leading
    axis on each array it is a stack of metrics, each for the rows of one chain.
    """

    scale: np.ndarray
    directions: np.ndarray
    stretches: np.ndarray

    @classmethod
    def diagonal(cls, scale: np.ndarray) -> "Metric":
        *stack, size = scale.shape
        return cls(np.clip(scale, *_SCALE_RANGE), np.zeros((*stack, 0, size)), np.zeros((*stack, 0)))

    @property
    def kind(self) -> str:
        rank = len(self.stretches)
        return "diagonal" if rank == 0 else "dense" if rank >= self.scale.size - 1 else f"low-rank ({rank})"

    @property
    def log_volume(self) -> Any:
        return np.log(self.scale).sum(-1) + np.log(self.stretches).sum(-1)

    def displacement(self, z: np.ndarray) -> np.ndarray:
        return _for_rows(self.scale) * _stretched(z, self.directions, self.stretches)

    def whiten_gradient(self, gradient: np.ndarray) -> np.ndarray:
        return _stretched(_for_rows(self.scale) * gradient, self.directions, self.stretches)

    def restore_gradient(self, whitened: np.ndarray) -> np.ndarray:
        return _stretched(whitened, self.directions, 1 / self.stretches) / _for_rows(self.scale)


def _stretched(rows: np.ndarray, directions: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return rows + (rows @ directions.mT * _for_rows(factors - 1)) @ directions if factors.size else rows


def _for_rows(vector: np.ndarray) -> np.ndarray:
    return vector if vector.ndim == 1 else vector[:, None]


def fit_metric(draws: np.ndarray, gradients: np.ndarray, previous: Metric, gradient_cost: float) -> Metric:
    """The diagonal fit, with those directions added that save more steps than they cost."""
    return pruned(fit_in_full(draws, gradients, previous), draws.shape[-2], gradient_cost)


def fit_diagonal(draws: np.ndarray, gradients: np.ndarray, previous: Metric) -> Metric:
    """A coordinate that has not moved keeps its `previous` scale."""
    with np.errstate(all="ignore"):
        scale = (np.square(_centred(draws)).sum(-2) / np.square(_centred(gradients)).sum(-2)) ** 0.25
    return Metric.diagonal(np.where(np.isfinite(scale) & (scale > 0), scale, previous.scale))


def fit_in_full(draws: np.ndarray, gradients: np.ndarray, previous: Metric) -> Metric:
    """The fit in every direction that the draws show, those that it stretches or shrinks most first."""
    fitted, (count, size) = fit_diagonal(draws, gradients, previous), draws.shape[-2:]
    if size == 1 or count < 3:
        return fitted
    units = _for_rows(fitted.scale)
    x, g = _centred(draws) / units, _centred(gradients) * units
    is_tame = np.maximum(np.abs(x), np.abs(g)).max((-2, -1), keepdims=True) < 1e100
    x, g = np.where(is_tame, x, 0), np.where(is_tame, g, 0)
    if size > MOST_DENSE_DIMENSION:
        return _fit_low_rank(x, g, fitted.scale)
    variances, directions = _principal_directions(x, g)
    # The directions that are later left out must be of unit width, as the others are made to be.
    usual = variances[..., size // 2, None] if count > size else 1
    return _ordered(fitted.scale * np.sqrt(usual), directions, variances / usual)


def _fit_low_rank(x: np.ndarray, g: np.ndarray, scale: np.ndarray) -> Metric:
    """For draws and gradients in units of `scale`. Their sum is zero wherever the metric is already right.

    So the directions are the principal ones of that sum. One long ridge inflates the scales of all the
    coordinates that it crosses, so those are fitted again once the first few directions are known.
    """
    count, size = x.shape
    most = max(1, min(most_directions(size) + 16, count // 3))
    for rank in (*(each for each in _EARLY_RANKS if each < most), most):
        residuals = x + g
        basis = residuals[:: count // rank][:rank].T
        for _ in range(2):
            basis = residuals.T @ np.linalg.qr(residuals @ basis)[0]
        basis = np.linalg.qr(basis)[0]
        variances, directions = _principal_directions(x @ basis, g @ basis)
        fitted = _ordered(scale, directions @ basis.T, variances)
        if rank < most:
            _, along, factors = fitted
            z, slopes = _stretched(x, along, 1 / factors), _stretched(g, along, factors)
            change = fit_diagonal(z, slopes, Metric.diagonal(np.ones(size))).scale
            x, g, scale = x / change, g * change, scale * change
    return fitted


def _ordered(scale: np.ndarray, directions: np.ndarray, variances: np.ndarray) -> Metric:
    order = np.argsort(-np.abs(np.log(variances)))
    index = (np.arange(len(order))[:, None], order) if order.ndim == 2 else order
    return Metric(scale, directions[index], np.sqrt(variances[index]))


def most_directions(size: int) -> int:
    return GROUP * max(1, min(_MOST_DIRECTION_ELEMENTS // size, MOST_DENSE_DIMENSION) // GROUP)


def pruned(metric: Metric, count: int, gradient_cost: float) -> Metric:
    """A full fit to `count` draws, with as many of its directions as make transitions cheapest.

    A trajectory's length follows the widest direction left, and its step the narrowest ones.
    """
    *stack, size = metric.scale.shape
    is_dense = size <= MOST_DENSE_DIMENSION
    # The spread of log variances from sampling alone. A low-rank fit errs towards none.
    noise = min(np.sqrt(size / count), _MOST_NOISE if is_dense else _LOW_RANK_NOISE)
    logs = 2 * np.log(metric.stretches[..., ::-1])
    left = np.ones((*stack, logs.shape[-1] + 1))
    left[..., 1:] = np.exp(np.sign(logs) * np.maximum(np.abs(logs) - noise, 0))
    widest, stiffness = (
        np.maximum.accumulate(left, -1),
        1 + _ROUGHNESS * size + np.cumsum((1 / left - 1) ** 2, -1),
    )
    steps, ranks = (np.sqrt(widest) * stiffness**0.25)[..., ::-1], np.arange(left.shape[-1])
    upkeep = size * (20 + (size if is_dense else -(-ranks // GROUP) * GROUP))
    rank = (steps * (gradient_cost + upkeep))[..., : most_directions(size) + 1].argmin(-1, keepdims=True)
    most = rank.max()
    stretches = np.where(ranks[:most] < rank, metric.stretches[..., :most], 1)
    return Metric(metric.scale, metric.directions[..., :most, :].copy(), stretches)


def misfits(metric: Metric, draws: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """For each whitened coordinate, its share of the Fisher divergence from a standard normal."""
    with np.errstate(all="ignore"):
        z = _stretched(_centred(draws) / metric.scale, metric.directions, 1 / metric.stretches)
        return np.square(z + metric.whiten_gradient(_centred(gradients))).mean(0)


def fit_covariance(draws: np.ndarray, previous: Metric) -> Metric:
    """The fit to draws alone: their spreads, and their correlations once there are enough to show them."""
    count, size = draws.shape[-2:]
    with np.errstate(over="ignore"):
        spread = draws.std(-2)
    fitted = Metric.diagonal(np.where(spread > 1e-12 * previous.scale, spread, previous.scale))
    if not 1 < size <= MOST_DENSE_DIMENSION or count < 3 * size:
        return fitted
    x = _centred(draws) / _for_rows(fitted.scale)
    variances, directions = np.linalg.eigh(x.mT @ x / count)
    return Metric(fitted.scale, directions.mT, np.sqrt(np.maximum(variances, _RIDGE**2)))


def _centred(rows: np.ndarray) -> np.ndarray:
    return rows - rows.mean(-2, keepdims=True)


def _principal_directions(x: np.ndarray, g: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and vectors of the matrix S that has S cov(g) S = cov(x)."""
    count, size = x.shape[-2:]
    basis = np.linalg.qr(np.concatenate([x, g], -2).mT)[0] if 2 * count < size else None
    if basis is not None:
        x, g = x @ basis, g @ basis
    ridge = _RIDGE * np.eye(x.shape[-1])
    values, vectors = np.linalg.eigh(g.mT @ g / count + ridge)
    values = _for_rows(np.sqrt(np.maximum(values, _RIDGE)))
    root, inverse_root = vectors * values, vectors / values
    values, vectors = np.linalg.eigh(root.mT @ (x.mT @ x / count + ridge) @ root)
    half = inverse_root @ vectors * _for_rows(np.maximum(values, _RIDGE**2) ** 0.25)
    variances, vectors = np.linalg.eigh(half @ half.mT)
    return np.maximum(variances, 1e-14), (vectors if basis is None else basis @ vectors).mT
