"""Finding where the mass lies, then tuning one metric and step for all the chains."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.inference.mcmc.chains import Chains, Driver, joined
from ppl.inference.mcmc.kernel import Draws, Kernel
from ppl.inference.mcmc.metric import Metric, fit_covariance, fit_metric
from ppl.inference.mcmc.nuts import Point

_SCOUTS = 12, 48  # their range
_SCOUT_WINDOWS = (4, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48)
_FEWEST_WINDOWS = 6
_SCOUT_DEPTH = 5
_MOST_MOVED = 256  # draws whose gradients are taken again after a change of coordinates
SCOUT_ACCEPTANCE = 0.7
_SHARES = (0.06, 0.1, 0.2, 0.44, 0.2)  # of the warm-up, for each window; the last tunes the step alone


def scout_count(chains: int) -> int:
    return int(np.clip(chains, *_SCOUTS))


def scout(
    driver: Driver, starts: Point, count: int, generator: np.random.Generator, acceptance: float
) -> tuple[Chains, int]:
    """`count` chains from a short run of many, and how many were dropped for lying where there is no mass.

    Of the others, those furthest apart go on: if there are several modes, R-hat must see it.
    """
    margin = 10 + 2 * np.sqrt(driver.kernel.dimension)

    def explore(group: Chains) -> tuple[np.ndarray, Draws]:
        """Run until the mass that each chain has found stops growing."""
        earlier: list[Draws] = []
        masses, settled = [], np.zeros(len(group), bool)
        for window, length in enumerate(_SCOUT_WINDOWS):
            draws = driver.adapt(group, length, acceptance, _SCOUT_DEPTH)
            recent = joined([*earlier, draws], axis=1)
            group.metric = _fitted(recent.position, recent.gradient, group.metric, driver.kernel)
            earlier = [draws]
            masses.append(_log_mass(draws, group.metric))
            if window + 1 >= _FEWEST_WINDOWS:
                settled |= masses[-1] < np.maximum(*masses[-3:-1]) + margin / 4
            if settled.all():
                break
        return np.maximum(*masses[-2:]), Draws(
            *(each[:, -_SCOUT_WINDOWS[_FEWEST_WINDOWS - 1] :] for each in draws)
        )

    units = 1 / np.sqrt(np.maximum(np.abs(starts.gradient), 1))
    scouts = Chains.start(starts, Metric.diagonal(units[0]), np.full(len(units), 0.1), generator)
    slices = driver.groups(len(scouts), _SCOUT_WINDOWS[0] * 2 ** (_SCOUT_DEPTH - 1))
    groups = [replace(scouts[rows], metric=Metric.diagonal(units[rows])) for rows in slices]
    driver.runner.begin("searching")
    found, lasts = zip(*driver.runner.map(explore, groups), strict=True)
    masses, scales = np.concatenate(found), np.concatenate([group.metric.scale for group in groups])
    (survivors,) = np.nonzero(masses >= masses.max() - margin)
    metric = Metric.diagonal(scales[masses.argmax()])
    chosen = survivors[_far_apart(scouts.points.position[survivors] / metric.scale, count)]
    chains = Chains.start(
        Point(*(each[chosen] for each in scouts.points)), metric, scouts.step[chosen], generator
    )
    chains.steps_taken[0] = scouts.steps_taken.sum()
    _refit(driver, chains, Draws(*(each[survivors] for each in joined(lasts, axis=0))))
    return chains, len(scouts) - len(survivors)


def tune(driver: Driver, chains: Chains, length: int, target: float) -> None:
    """Fit the metric to the draws of all the chains, over growing windows, and then settle on one step."""
    _adapt(driver, chains, [share * length for share in _SHARES], target)


def retune(driver: Driver, chains: Chains, length: int, target: float) -> None:
    """Repeat the end of the warm-up for another target acceptance."""
    _adapt(driver, chains, [share * length for share in _SHARES[-2:]], target)


def _adapt(driver: Driver, chains: Chains, lengths: Sequence[float], target: float) -> None:
    *windows, last = (max(2, round(length)) for length in lengths)
    driver.runner.begin("warming up", len(chains) * (sum(windows) + last))
    for window in windows:
        _refit(driver, chains, driver.adapt_all(chains, window, target))
    driver.adapt_all(chains, last, target)
    chains.step[:] = np.exp(np.median(np.log(chains.step)))


def _refit(driver: Driver, chains: Chains, draws: Draws) -> None:
    """Choose the coordinates and one metric from the draws of all the chains."""
    pooled = (each.reshape(-1, driver.kernel.dimension) for each in (draws.position, draws.gradient))
    chains.metric = _fitted(*_recentred(driver, chains, *pooled), chains.metric, driver.kernel)


def _recentred(
    driver: Driver, chains: Chains, positions: np.ndarray, gradients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Change coordinates if the draws ask for it, and give some of them, and the chains, in the new ones."""
    centring, kernel, before = driver.centring, driver.kernel, driver.centring.settings
    rows = np.linspace(0, len(positions) - 1, min(len(positions), _MOST_MOVED)).astype(int)
    ends = chains.points
    moved = centring.refit(np.vstack([ends.position, positions]), np.vstack([ends.gradient, gradients]))
    if moved is None:
        return positions, gradients
    kernel.arguments = centring.arguments
    count = len(chains)
    moved = np.vstack([moved[:count], moved[count + rows]])
    heights, slopes = driver.evaluate(moved)
    if not np.isfinite(heights).all():  # overflow, far down a funnel
        centring.settings = before
        kernel.arguments = centring.arguments
        return positions, gradients
    chains.move_to(Point(moved[:count], heights[:count], slopes[:count]))
    chains.steps_taken[0] += len(moved)
    return moved[count:], slopes[count:]


def _fitted(positions: np.ndarray, gradients: np.ndarray, previous: Metric, kernel: Kernel) -> Metric:
    if not gradients.any():
        return fit_covariance(positions, previous)
    most = kernel.own_directions(len(positions) if positions.ndim == 3 else 1)
    return fit_metric(positions, gradients, previous, kernel.gradient_cost, most)


def _log_mass(draws: Draws, metric: Metric) -> np.ndarray:
    """Roughly, and up to a constant: the height of the density times the volume that it fills."""
    return draws.log_density[:, draws.log_density.shape[1] // 2 :].mean(1) + metric.log_volume


def _far_apart(points: np.ndarray, count: int) -> np.ndarray:
    """The positions of `count` of the points, which recur if there are too few."""
    order, distances = [], np.full(len(points), np.inf)
    for _ in range(min(count, len(points))):
        order.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(points - points[order[-1]], axis=1))
    return np.resize(order, count)
