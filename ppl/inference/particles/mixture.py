"""A mixture of Student distributions fitted to particles, with a component for each separate mode."""

import math
from typing import NamedTuple

import numpy as np

from ppl.inference.mcmc.metric import Metric, fit_covariance
from ppl.results.weights import log_mean

_DEEPEST = 4  # splits, for up to 16 components
_MOST_SPLIT_DIMENSION = 30


class Component(NamedTuple):
    weight: float
    centre: np.ndarray
    metric: Metric


class Mixture(NamedTuple):
    components: list[Component]
    degrees: float

    @classmethod
    def fit(cls, x: np.ndarray, fallback: Metric, splits: bool = True) -> "Mixture":
        """More dimensions get lighter tails, or the draws would miss the shell where the mass lies."""
        depth = _DEEPEST if splits and 0 < x.shape[1] <= _MOST_SPLIT_DIMENSION else 0
        return cls(_components(x, len(x), fallback, depth)[0], 6.0 + 3 * x.shape[1])

    def draw(self, count: int, generator: np.random.Generator) -> np.ndarray:
        labels = generator.choice(len(self.components), count, p=[each.weight for each in self.components])
        x = generator.standard_normal((count, len(self.components[0].centre)))
        x *= np.sqrt(self.degrees / generator.chisquare(self.degrees, (count, 1)))
        for label, (_, centre, metric) in enumerate(self.components):
            x[labels == label] = centre + metric.displacement(x[labels == label])
        return x

    def log_density(self, x: np.ndarray) -> np.ndarray:
        size, power = x.shape[1], (self.degrees + x.shape[1]) / 2
        terms = [
            math.log(weight * len(self.components))
            - metric.log_volume
            - power * np.log1p(_squared_norms(x - centre, metric) / self.degrees)
            for weight, centre, metric in self.components
        ]
        normaliser = (
            math.lgamma(power) - math.lgamma(self.degrees / 2) - size / 2 * math.log(self.degrees * math.pi)
        )
        return normaliser + (log_mean(np.array(terms)) if len(terms) > 1 else terms[0])


def _squared_norms(offsets: np.ndarray, metric: Metric) -> np.ndarray:
    z = metric._replace(scale=1 / metric.scale, stretches=1 / metric.stretches).whiten_gradient(offsets)
    return np.einsum("nd,nd->n", z, z)


def _components(x: np.ndarray, total: int, fallback: Metric, depth: int) -> tuple[list[Component], float]:
    """The rows as one component or as those of two halves, whichever has the better BIC, and that score."""
    count, size = x.shape
    whole = Component(count / total, x.mean(0), fit_covariance(x, fallback))
    parameters = 1 + size * (size + 3) / 2
    score = count * (math.log(whole.weight) - whole.metric.log_volume) - parameters * math.log(total)
    fewest = 10 + 4 * size
    if depth and count > 2 * fewest:
        side = _best_cut((x - whole.centre) / whole.metric.scale, whole.metric, fewest)
        (left, one), (right, other) = (_components(x[rows], total, whole.metric, depth - 1) for rows in side)
        if one + other > score:
            return left + right, one + other
    return [whole], score


def _best_cut(z: np.ndarray, metric: Metric, fewest: int) -> list[np.ndarray]:
    """The rows on each side of the cut that two Gaussians fit best, along a coordinate or the widest axis."""
    lines = np.hstack([z, z @ (metric.directions[-1:] / metric.stretches[-1:, None]).T])
    order = np.argsort(lines, 0)
    ordered, count = np.take_along_axis(lines, order, 0), len(z)
    sizes = np.arange(1, count + 1)[:, None]

    def scores(rows: np.ndarray) -> np.ndarray:
        variances = np.square(rows).cumsum(0) / sizes - np.square(rows.cumsum(0) / sizes)
        return sizes * (np.log(sizes) - 0.5 * np.log(np.maximum(variances, 1e-12)))

    both = (scores(ordered)[:-1] + scores(ordered[::-1])[-2::-1])[fewest - 1 : count - fewest]
    cut, line = np.unravel_index(both.argmax(), both.shape)
    return np.split(order[:, line], [cut + fewest])
