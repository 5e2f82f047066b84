"""Tuning the coordinates, one metric and one step for all the chains."""

from collections.abc import Sequence

import numpy as np

from ppl.inference.mcmc.chains import Chains, Driver
from ppl.inference.mcmc.metric import MOST_DENSE_DIMENSION, fit_covariance, fit_in_full, misfits, pruned
from ppl.inference.mcmc.nuts import Point
from ppl.inference.mcmc.scouting import Findings
from ppl.inference.mcmc.skew import fit_skew
from ppl.inference.mcmc.stepping import calibrate_step, settle_step

_SHARES = (0.06, 0.1, 0.2, 0.44, 0.2)  # of the warm-up, for each window; the last tunes the step alone
_MOST_MOVED = 256  # draws whose gradients are taken again after a change of coordinates
_FEWEST_TESTED = 64  # draws, and three for each dimension, from which the misfit can be trusted
_MOST_MISFIT = 0.15  # in any one coordinate of a posterior that counts as Gaussian
_LEAST_GAIN = 0.05  # in the whole misfit, for coordinates to be bent


def tune(driver: Driver, findings: Findings, length: int, target: float) -> bool:
    """Refit over growing windows. Says whether that ended early, with the exact fit to a near Gaussian."""
    chains, (*windows, last) = findings.chains, _lengths(length, _SHARES)
    driver.runner.begin("warming up", len(chains) * (sum(windows) + last))
    is_exact = _refit(driver, chains, findings.positions, findings.gradients)
    for window in windows:
        if not is_exact:
            is_exact = _refit(driver, chains, *_pooled_draws(driver, chains, window, target))
    (calibrate_step if is_exact else settle_step)(driver, chains, last, target)
    return is_exact


def retune(driver: Driver, chains: Chains, length: int, target: float) -> None:
    """Repeat the end of the warm-up for shorter steps."""
    (window, last), chains.depth = _lengths(length, _SHARES[-2:]), None
    driver.runner.begin("warming up", len(chains) * (window + last))
    _refit(driver, chains, *_pooled_draws(driver, chains, window, target))
    settle_step(driver, chains, last, target)


def _lengths(length: int, shares: Sequence[float]) -> list[int]:
    return [max(2, round(share * length)) for share in shares]


def _pooled_draws(driver: Driver, chains: Chains, count: int, target: float) -> tuple[np.ndarray, np.ndarray]:
    draws = driver.adapt_all(chains, count, target)
    return np.concatenate(draws.position), np.concatenate(draws.gradient)


def _refit(driver: Driver, chains: Chains, positions: np.ndarray, gradients: np.ndarray) -> bool:
    """Choose the coordinates and the metric, and say whether they make the draws look standard normal."""
    positions, gradients = _recentred(driver, chains, positions, gradients)
    if not gradients.any():
        chains.metric = fit_covariance(positions, chains.metric)
        return False
    (count, size), chains.curvature = positions.shape, 1.0
    full, chains.skew = fit_in_full(positions, gradients, chains.metric), None
    if size <= MOST_DENSE_DIMENSION and count >= max(3 * size, _FEWEST_TESTED):
        misfit = misfits(full, positions, gradients)
        if misfit.max() < _MOST_MISFIT:
            chains.metric = full
            return True
        if skew := fit_skew(positions, gradients):
            v, _, slopes = skew.bent(Point(positions, 0, gradients))
            bent = fit_in_full(v, slopes, full)
            if misfits(bent, v, slopes).sum() < misfit.sum() - _LEAST_GAIN:  # else it has bent a ridge
                full, chains.skew = bent, skew
    chains.metric = pruned(full, count, driver.kernel.gradient_cost)
    return False


def _recentred(
    driver: Driver, chains: Chains, positions: np.ndarray, gradients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Change coordinates if the draws ask for it, and give some of them, and the chains, in the new ones."""
    coordinates, kernel, before = driver.coordinates, driver.kernel, driver.coordinates.arguments
    rows = np.linspace(0, len(positions) - 1, min(len(positions), _MOST_MOVED)).astype(int)
    ends = chains.points
    moved = coordinates.refit(np.vstack([ends.position, positions]), np.vstack([ends.gradient, gradients]))
    if moved is None:
        return positions, gradients
    kernel.arguments = coordinates.arguments
    count = len(chains)
    moved = np.vstack([moved[:count], moved[count + rows]])
    heights, slopes = driver.evaluate(moved)
    if not np.isfinite(heights).all():  # overflow, far down a funnel
        coordinates.arguments = kernel.arguments = before
        return positions, gradients
    chains.move_to(Point(moved[:count], heights[:count], slopes[:count]))
    chains.steps_taken[0] += len(moved)
    return moved[count:], slopes[count:]
