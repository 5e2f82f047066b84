"""Finding where the mass lies, by many short chains from scattered starts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.inference.mcmc.chains import Chains, Driver, joined
from ppl.inference.mcmc.kernel import Draws
from ppl.inference.mcmc.metric import MOST_DENSE_DIMENSION, Metric, fit_covariance, fit_diagonal, fit_metric
from ppl.inference.mcmc.nuts import Point

ACCEPTANCE = 0.7
_SCOUTS = 12, 48  # their range
_WINDOWS = (4, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48)
_FEWEST_WINDOWS = 6
_REPORTED = _WINDOWS[_FEWEST_WINDOWS - 1]  # last draws of each scout
_DEPTH = 5


class Findings(NamedTuple):
    """Chains that start where some scouts ended, and the last draws of all those that found the mass."""

    chains: Chains
    positions: np.ndarray
    gradients: np.ndarray
    dropped: int


class _Reports(NamedTuple):
    """A row for each scout that has stopped."""

    mass: np.ndarray
    position: np.ndarray
    gradient: np.ndarray
    log_density: np.ndarray
    scale: np.ndarray
    step: np.ndarray
    steps_taken: np.ndarray


def scout_count(chains: int) -> int:
    return int(np.clip(chains, *_SCOUTS))


def scout(
    driver: Driver, starts: Point, count: int, generator: np.random.Generator, acceptance: float
) -> Findings:
    """`count` chains from the scouts that end furthest apart, so that R-hat sees any further modes."""
    margin = 10 + 2 * np.sqrt(driver.kernel.dimension)
    units = Metric.diagonal(1 / np.sqrt(np.maximum(np.abs(starts.gradient), 1)))
    scouts = replace(Chains.start(starts, units, np.full(len(units.scale), 0.1), generator), depth=_DEPTH)
    driver.runner.begin("searching")
    parts = driver.runner.map(
        lambda rows: list(_explore(driver, scouts[rows], acceptance, margin / 4)),
        driver.groups(len(scouts), 2**_DEPTH),  # larger than usual, since each call needs a fit
    )
    reports = _Reports(*map(np.concatenate, zip(*(each for part in parts for each in part), strict=True)))
    kept = _Reports(*(each[reports.mass >= reports.mass.max() - margin] for each in reports))
    metric = Metric.diagonal(kept.scale[kept.mass.argmax()])
    chosen = _far_apart(kept.position[:, -1] / metric.scale, count)
    ends = Point(kept.position[chosen, -1], kept.log_density[chosen, -1], kept.gradient[chosen, -1])
    chains = Chains.start(ends, metric, kept.step[chosen], generator)
    chains.steps_taken[0] = reports.steps_taken.sum()
    return Findings(
        chains, np.concatenate(kept.position), np.concatenate(kept.gradient), len(scouts) - len(kept.mass)
    )


def _explore(driver: Driver, group: Chains, acceptance: float, least_growth: float) -> Iterator[_Reports]:
    """Run each scout, under a metric of its own, until the mass that it has found stops growing."""
    kernel, earlier, masses = driver.kernel, list[Draws](), np.empty((len(group), 0))
    for window, length in enumerate(_WINDOWS, 1):
        draws = driver.adapt(group, length, acceptance)
        position, gradient, *_ = joined([*earlier, draws], axis=1)
        if not gradient.any():
            metric = fit_covariance(position, group.metric)
        elif kernel.dimension > MOST_DENSE_DIMENSION:  # directions would cost more to fit than they save
            metric = fit_diagonal(position, gradient, group.metric)
        else:
            metric = fit_metric(position, gradient, group.metric, kernel.gradient_cost)
        # Roughly, and up to a constant: the height of the density times the volume that it fills.
        masses = np.column_stack([masses, draws.log_density[:, length // 2 :].mean(1) + metric.log_volume])
        group, earlier = replace(group, metric=metric), [draws]
        if window < _FEWEST_WINDOWS:
            continue
        going = (masses[:, -1] >= masses[:, -3:-1].max(1) + least_growth) & (window < len(_WINDOWS))
        last = (each[:, -_REPORTED:] for each in draws[:3])
        found = masses[:, -2:].max(1), *last, metric.scale, group.step, group.steps_taken
        yield _Reports(*(each[~going] for each in found))
        if not going.any():
            return
        group, earlier, masses = group[going], [Draws(*(each[going] for each in draws))], masses[going]


def _far_apart(points: np.ndarray, count: int) -> np.ndarray:
    """The positions of `count` of the points, which recur if there are too few."""
    order, distances = [], np.full(len(points), np.inf)
    for _ in range(min(count, len(points))):
        order.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(points - points[order[-1]], axis=1))
    return np.resize(order, count)
