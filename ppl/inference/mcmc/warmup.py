"""Finding where the mass lies, then tuning one metric and step for all the chains."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.inference.mcmc.chains import Chain, Driver, joined
from ppl.inference.mcmc.kernel import Draws
from ppl.inference.mcmc.metric import Metric, fit_metric
from ppl.inference.mcmc.nuts import Point

SCOUTS = 12
_SCOUT_WINDOWS = (4, 4, 6, 8, 10, 12, 16)
_SCOUT_DEPTH = 5
_SCOUT_ACCEPTANCE = 0.7
_SHARES = (0.06, 0.1, 0.2, 0.44, 0.2)  # of the warm-up, for each window; the last tunes the step alone


def scout(
    driver: Driver, starts: Sequence[Point], count: int, generator: np.random.Generator
) -> tuple[list[Chain], int]:
    """`count` chains from a short run of many, and how many were dropped for lying where there is no mass.

    Those that are left are not ranked: if they are in different modes, R-hat must see it.
    """

    def explore(chain: Chain) -> float:
        earlier: list[Draws] = []
        for length in _SCOUT_WINDOWS:
            draws = driver.advance(chain, length, _SCOUT_ACCEPTANCE, _SCOUT_DEPTH)
            _refit([chain], joined([*earlier, draws]), driver)
            earlier = [draws]
        return _log_mass(draws, chain.metric)

    scouts = [
        Chain(point, Metric.diagonal(1 / np.sqrt(np.maximum(np.abs(point.gradient), 1))), 0.1, stream)
        for point, stream in zip(starts, generator.spawn(len(starts)), strict=True)
    ]
    driver.runner.begin("searching", len(scouts) * sum(_SCOUT_WINDOWS))
    masses = driver.runner.map(explore, scouts)
    survivors = _plausible(scouts, masses)
    chains = _filled(survivors, count, generator)
    chains[0].steps_taken += sum(scout.steps_taken for scout in scouts)
    return chains, len(scouts) - len(survivors)


def tune(driver: Driver, chains: Sequence[Chain], length: int, target: float) -> Draws:
    """Adapt the chains, and return their draws from the last window."""
    windows = [max(2, round(share * length)) for share in _SHARES]
    driver.runner.begin("warming up", len(chains) * sum(windows))
    for window in windows[:-1]:
        _refit(chains, joined(driver.advance_all(chains, window, target)), driver)
    draws = joined(driver.advance_all(chains, windows[-1], target))
    step = float(np.exp(np.median(np.log([chain.step for chain in chains]))))
    for chain in chains:
        chain.step = step
    return draws


def _refit(chains: Sequence[Chain], draws: Draws, driver: Driver) -> None:
    metric = fit_metric(draws.position, draws.gradient, chains[0].metric, driver.kernel.gradient_cost)
    for chain in chains:
        chain.metric = metric


def _log_mass(draws: Draws, metric: Metric) -> float:
    """Roughly, and up to a constant: the height of the density times the volume that it fills."""
    return float(draws.log_density[len(draws.log_density) // 2 :].mean() + metric.log_volume)


def _plausible(chains: Sequence[Chain], log_masses: Sequence[float]) -> list[Chain]:
    margin = 10 + 2 * np.sqrt(chains[0].point.position.size)
    return [
        chain
        for chain, log_mass in zip(chains, log_masses, strict=True)
        if log_mass >= max(log_masses) - margin
    ]


def _filled(chains: Sequence[Chain], count: int, generator: np.random.Generator) -> list[Chain]:
    """`count` chains that start where those do, with random streams of their own."""
    streams = generator.spawn(count)
    return [
        replace(chains[index % len(chains)], generator=streams[index], steps_taken=0)
        for index in range(count)
    ]
