"""The problems, as data and constants that every library reads. NumPy only."""

from typing import NamedTuple

import numpy as np


class Logistic(NamedTuple):
    """Logistic regression on correlated columns, with Normal(0, `prior_scale`) coefficients."""

    x: np.ndarray
    y: np.ndarray
    prior_scale: float = 5.0


class Volatility(NamedTuple):
    """Stochastic volatility. The state before the first step is Normal(level, 1)."""

    y: np.ndarray
    level: float = -1.0
    persistence: float = 0.95
    shock: float = 0.25


class Ranging(NamedTuple):
    """A random walk in the plane from Normal(0, 1), whose distances from some beacons are seen."""

    y: np.ndarray
    beacons: np.ndarray
    drift: float = 0.3
    noise: float = 0.7


def _logistic(rows: int, columns: int) -> Logistic:
    generator = np.random.default_rng(0)
    x = generator.normal(size=(rows, columns)) + 0.7 * generator.normal(size=(rows, 1))
    x[:, 0] = 1
    logits = x @ generator.normal(size=columns) / np.sqrt(columns)
    return Logistic(x, (generator.logistic(size=rows) < logits).astype(int))


def _volatility(steps: int) -> Volatility:
    generator, (_, level, persistence, shock) = np.random.default_rng(0), Volatility(np.zeros(0))
    path = [level]
    for noise in generator.normal(0, shock, steps):
        path.append(level + persistence * (path[-1] - level) + noise)
    return Volatility(generator.normal(0, np.exp(np.array(path[1:]) / 2)))


def _ranging(steps: int) -> Ranging:
    generator = np.random.default_rng(0)
    empty = Ranging(np.zeros(0), np.array([[-10.0, 0], [10, 5], [0, -12]]))
    path = generator.normal(0, empty.drift, (steps, 2)).cumsum(0)
    return empty._replace(
        y=generator.normal(np.linalg.norm(path[:, None] - empty.beacons, axis=-1), empty.noise)
    )


PROBLEMS = {
    "tempering: logistic, 100 x 4": _logistic(100, 4),
    "tempering: logistic, 400 x 20": _logistic(400, 20),
    "filter: volatility, 100 steps": _volatility(100),
    "filter: volatility, 1000 steps": _volatility(1000),
    "filter: ranging, 200 steps": _ranging(200),
}
