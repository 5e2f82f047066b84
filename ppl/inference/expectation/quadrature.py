"""The moments of a normal density times a likelihood, for many likelihoods at once.

Two Gauss-Hermite rules settle those that are smooth on the normal's scale. For the others, Clenshaw-Curtis
panels close in on each jump, kink or peak. Everything is in the normal's standard units.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, hermite_e

POINTS = 17
_AGREEMENT = 1e-7  # of the two Gauss-Hermite rules
ACCURACY = 1e-6  # that the panels' cautious estimates of error must show
_MOST_SPLITS = 60
_EDGES = np.array([-1e6, -8.5, -3.5, 0, 3.5, 8.5, 1e6])
_REMEMBERED = 2  # rough panels of each likelihood, with which the next integration starts

_COARSE, _FINE = hermite_e.hermegauss(7), hermite_e.hermegauss(POINTS - 7)
_NODES = chebyshev.chebpts2(POINTS)
_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, POINTS - 1))
_WEIGHTS = np.asarray(chebyshev.chebval(1, chebyshev.chebint(_COEFFICIENTS, lbnd=-1)))
_BENDS = np.diff(np.diff(np.eye(POINTS), axis=0) / np.diff(_NODES)[:, None], axis=0)  # changes of slope
# The nodes at which to split for a bend at each inner one: its neighbours, or near an end the middle too.
_SPLITS = np.array([(2, 8), (3, 8), (4, 8), *((k, k + 2) for k in range(3, 12)), (8, 12), (8, 13), (8, 14)]).T
_LOG_SQRT_2PI = np.log(2 * np.pi) / 2


class Moments(NamedTuple):
    log_mass: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


class _Panels(NamedTuple):
    log_mass: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    log_error: np.ndarray
    log_bend: np.ndarray
    # A panel's ends, and between them those of its roughest part.
    left: np.ndarray
    inner_left: np.ndarray
    inner_right: np.ndarray
    right: np.ndarray


class Quadrature:
    """`log_likelihood` maps an array (`POINTS`, `count`) to another. NaN counts as a likelihood of zero."""

    def __init__(self, log_likelihood: Callable[[np.ndarray], np.ndarray], count: int) -> None:
        self.log_likelihood = log_likelihood
        self.knots = np.zeros((2 * _REMEMBERED, count))

    def __call__(
        self, centre: np.ndarray, scale: np.ndarray, accuracy: float = ACCURACY
    ) -> tuple[Moments, np.ndarray]:
        """The moments, and whether each is accurate."""
        self.centre, self.scale = centre, scale
        nodes = np.concatenate([_COARSE[0], _FINE[0]])[:, None]
        with np.errstate(all="ignore"):
            logs = np.split(self.heights(centre + scale * nodes), [len(_COARSE[0])])
            coarse, fine = (
                np.array(_pooled(own + (np.log(weights) - _LOG_SQRT_2PI)[:, None], points[:, None]))
                for own, (points, weights) in zip(logs, (_COARSE, _FINE), strict=True)
            )
            is_accurate = (np.abs(coarse - fine) < _AGREEMENT).all(0)
            if not is_accurate.all():
                self._refine(fine, is_accurate, accuracy)
        return Moments(*fine), is_accurate

    def heights(self, points: np.ndarray) -> np.ndarray:
        return np.fmax(self.log_likelihood(points), -np.inf)

    def _refine(self, moments: np.ndarray, is_accurate: np.ndarray, accuracy: float) -> None:
        """Split each likelihood's worst panel in three until it is accurate, and fill in both arrays."""
        chosen, points = np.flatnonzero(~is_accurate), np.tile(self.centre, (POINTS, 1))
        knots = np.clip((self.knots - self.centre)[:, chosen] / self.scale[chosen], _EDGES[0], _EDGES[-1])
        edges = np.sort(np.vstack([np.tile(_EDGES[:, None], len(chosen)), knots]), 0)
        table = np.stack([self._panel(points, chosen, *ends) for ends in pairwise(edges)], 1)
        for _ in range(_MOST_SPLITS):
            panels, each = _Panels(*table), np.arange(len(chosen))
            moments[:, chosen] = total = _pooled(*table[:3])
            leverage = (np.square(panels.mean - total.mean) + panels.variance) / total.variance
            errors = np.exp(panels.log_error - total.log_mass) * (1 + np.nan_to_num(leverage))
            is_accurate[chosen] = done = (errors.sum(0) < accuracy) & (total.variance > 0)
            rough = np.argsort(panels.log_bend, 0)[-_REMEMBERED:]
            ends = np.vstack([panels.left[rough, each], panels.right[rough, each]])
            self.knots[:, chosen] = self.centre[chosen] + self.scale[chosen] * ends
            if done.all():
                return
            # Until some point is possible, search where the normal has most mass.
            widths = np.tanh(panels.right / 3) - np.tanh(panels.left / 3)
            worst = np.where(total.log_mass > -np.inf, errors, widths)[:, ~done].argmax(0)
            chosen, table, each = chosen[~done], table[..., ~done], np.arange(len(worst))
            first, *more = (self._panel(points, chosen, *ends) for ends in pairwise(table[-4:, worst, each]))
            table[:, worst, each] = first
            table = np.concatenate([table, np.stack(more, 1)], 1)

    def _panel(
        self, points: np.ndarray, chosen: np.ndarray, left: np.ndarray, right: np.ndarray
    ) -> np.ndarray:
        half = (right - left) / 2
        nodes = left + half * (_NODES[:, None] + 1)
        points[:, chosen] = self.centre[chosen] + self.scale[chosen] * nodes
        logs = self.heights(points)[:, chosen] - np.square(nodes) / 2
        heights, peak = _scaled(logs)
        peak -= _LOG_SQRT_2PI
        total, mean, variance = _weighted(heights * _WEIGHTS[:, None], nodes)
        error = np.abs(_COEFFICIENTS[-2:] @ heights).sum(0)
        bends = np.abs(_BENDS @ heights)
        roughest = ((bends + np.finfo(float).eps) * _WEIGHTS[1:-1, None]).argmax(0)
        log_bend = np.where(half > 0, peak + np.log(bends.max(0) / half), -np.inf)
        inner = np.take_along_axis(nodes, _SPLITS[:, roughest], 0)
        log_mass, log_error = peak + np.log(half * total), peak + np.log(half * error)
        return np.stack([log_mass, mean, variance, log_error, log_bend, left, *inner, right])


def _scaled(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    peak = logs.max(0)
    return np.exp(logs - np.where(peak > -np.inf, peak, 0)), peak


def _weighted(
    weights: np.ndarray, values: np.ndarray, variances: np.ndarray | float = 0
) -> tuple[np.ndarray, ...]:
    total = weights.sum(0)
    divisor = np.where(total > 0, total, 1)
    mean = (weights * values).sum(0) / divisor
    return total, mean, (weights * (np.square(values - mean) + variances)).sum(0) / divisor


def _pooled(log_masses: np.ndarray, means: np.ndarray, variances: np.ndarray | float = 0) -> Moments:
    """Of a mixture whose components lie along the first axis."""
    weights, peak = _scaled(log_masses)
    total, mean, variance = _weighted(weights, means, variances)
    return Moments(peak + np.log(total), mean, variance)
