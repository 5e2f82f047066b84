"""Finding where the mass lies, then tuning one metric and step for all the chains."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.inference.mcmc.chains import Chain, Driver, joined
from ppl.inference.mcmc.kernel import Draws
from ppl.inference.mcmc.metric import Metric, fit_covariance, fit_metric
from ppl.inference.mcmc.nuts import Point

SCOUTS = 12
_SCOUT_WINDOWS = (4, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48)
_FEWEST_WINDOWS = 6
_SCOUT_DEPTH = 5
_MOST_MOVED = 256  # draws whose gradients are taken again after a change of coordinates
SCOUT_ACCEPTANCE = 0.7
_SHARES = (0.06, 0.1, 0.2, 0.44, 0.2)  # of the warm-up, for each window; the last tunes the step alone


def scout(
    driver: Driver,
    starts: Sequence[Point],
    count: int,
    generator: np.random.Generator,
    acceptance: float = SCOUT_ACCEPTANCE,
) -> tuple[list[Chain], int]:
    """`count` chains from a short run of many, and how many were dropped for lying where there is no mass.

    Of the others, those furthest apart go on: if there are several modes, R-hat must see it.
    """

    margin = 10 + 2 * np.sqrt(driver.kernel.dimension)

    def explore(chain: Chain) -> float:
        """Run until the mass that the chain has found stops growing."""
        earlier: list[Draws] = []
        masses = []
        for window, length in enumerate(_SCOUT_WINDOWS):
            draws = driver.adapt(chain, length, acceptance, _SCOUT_DEPTH)
            _refit([chain], joined([*earlier, draws]), driver)
            earlier = [draws]
            masses.append(_log_mass(draws, chain.metric))
            if window + 1 >= _FEWEST_WINDOWS and masses[-1] < max(masses[-3:-1]) + margin / 4:
                break
        return max(masses[-2:])

    scouts = [
        Chain(point, Metric.diagonal(1 / np.sqrt(np.maximum(np.abs(point.gradient), 1))), 0.1, stream)
        for point, stream in zip(starts, generator.spawn(len(starts)), strict=True)
    ]
    driver.runner.begin("searching")
    masses = driver.runner.map(explore, scouts)
    survivors = [chain for chain, mass in zip(scouts, masses, strict=True) if mass >= max(masses) - margin]
    chains = _far_apart(survivors, count, generator)
    chains[0].steps_taken += sum(scout.steps_taken for scout in scouts)
    return chains, len(scouts) - len(survivors)


def tune(driver: Driver, chains: Sequence[Chain], length: int, target: float) -> None:
    """Fit the metric to the draws of all the chains, over growing windows, and then settle on one step."""
    _adapt(driver, chains, [share * length for share in _SHARES], target)


def retune(driver: Driver, chains: Sequence[Chain], length: int, target: float) -> None:
    """Repeat the end of the warm-up for another target acceptance."""
    _adapt(driver, chains, [share * length for share in _SHARES[-2:]], target)


def _adapt(driver: Driver, chains: Sequence[Chain], lengths: Sequence[float], target: float) -> None:
    *windows, last = (max(2, round(length)) for length in lengths)
    driver.runner.begin("warming up", len(chains) * (sum(windows) + last))
    for window in windows:
        _refit(chains, _recentred(driver, chains, driver.adapt_all(chains, window, target)), driver)
    driver.adapt_all(chains, last, target)
    step = float(np.exp(np.median(np.log([chain.step for chain in chains]))))
    for chain in chains:
        chain.step = step


def _recentred(driver: Driver, chains: Sequence[Chain], draws: Draws) -> Draws:
    """Change coordinates if the draws ask for it, and give some of them, and the chains, in the new ones."""
    centring, kernel, before = driver.centring, driver.kernel, driver.centring.settings
    positions = centring.refit(draws.position, draws.gradient)
    if positions is None:
        return draws
    kernel.arguments = centring.arguments
    ends = np.arange(1, len(chains) + 1) * len(positions) // len(chains) - 1
    rows = np.union1d(ends, np.linspace(0, len(positions) - 1, min(len(positions), _MOST_MOVED)).astype(int))
    points = dict(zip(rows, driver.runner.map(kernel.evaluate, positions[rows]), strict=True))
    found = {row: point for row, point in points.items() if point is not None}
    if len(found) < len(points):  # overflow, far down a funnel
        centring.settings = before
        kernel.arguments = centring.arguments
        return draws
    for chain, end in zip(chains, ends, strict=True):
        chain.point = found[end]
    chains[0].steps_taken += len(rows)
    return draws._replace(
        position=positions[rows], gradient=np.array([each.gradient for each in found.values()])
    )


def _refit(chains: Sequence[Chain], draws: Draws, driver: Driver) -> None:
    if draws.gradient.any():
        metric = fit_metric(draws.position, draws.gradient, chains[0].metric, driver.kernel.gradient_cost)
    else:
        metric = fit_covariance(draws.position, chains[0].metric)
    for chain in chains:
        chain.metric = metric


def _log_mass(draws: Draws, metric: Metric) -> float:
    """Roughly, and up to a constant: the height of the density times the volume that it fills."""
    return float(draws.log_density[len(draws.log_density) // 2 :].mean() + metric.log_volume)


def _far_apart(chains: Sequence[Chain], count: int, generator: np.random.Generator) -> list[Chain]:
    """`count` chains that start where some of those do, with random streams of their own."""
    points = np.array([chain.point.position for chain in chains]) / chains[0].metric.scale
    order, distances = [], np.full(len(chains), np.inf)
    for _ in range(min(count, len(chains))):
        order.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(points - points[order[-1]], axis=1))
    return [
        replace(chains[order[index % len(order)]], generator=stream, steps_taken=0)
        for index, stream in enumerate(generator.spawn(count))
    ]
