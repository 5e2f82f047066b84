"""Metropolis-Hastings moves of many particles at once, which leave a tempered density as it is."""

from typing import NamedTuple, Protocol

import numpy as np

from ppl.inference.mcmc.metric import Metric
from ppl.inference.mcmc.nuts import Point, leapfrog
from ppl.inference.particles.mixture import Mixture

Generator = np.random.Generator


class Cloud(NamedTuple):
    """A row for each particle. `gradient` is that of the density at the temperature of its evaluation."""

    x: np.ndarray
    log_prior: np.ndarray
    log_likelihood: np.ndarray
    gradient: np.ndarray
    keys: np.ndarray  # the noise behind each likelihood that is an estimate

    def log_density(self, temperature: float = 1.0) -> np.ndarray:
        return self.log_prior + temperature * self.log_likelihood

    def take(self, rows: np.ndarray) -> "Cloud":
        return Cloud(*(array[rows] for array in self))


class Landscape(Protocol):
    smooth: np.ndarray  # which coordinates have a gradient

    def evaluate(self, x: np.ndarray, temperature: float, generator: Generator) -> Cloud:
        """What is not a number comes back as a density of zero."""


class Move(Protocol):
    def propose(
        self, space: Landscape, cloud: Cloud, temperature: float, generator: Generator
    ) -> tuple[Cloud, np.ndarray | float]:
        """New particles, and the log ratio of the chances of the way back and the way there."""


def apply(
    move: Move, space: Landscape, cloud: Cloud, temperature: float, generator: Generator
) -> tuple[Cloud, float]:
    """The particles after the move, and the share that took it."""
    with np.errstate(all="ignore"):
        proposed, correction = move.propose(space, cloud, temperature, generator)
        gain = proposed.log_density(temperature) - cloud.log_density(temperature) + correction
    accepted = generator.standard_exponential(len(gain)) > -gain
    pairs = zip(proposed, cloud, strict=True)
    return Cloud(*(np.where(accepted, new.T, old.T).T for new, old in pairs)), float(accepted.mean())


class Jump(NamedTuple):
    """To a fresh draw from a fitted distribution, which may lie in another mode."""

    mixture: Mixture

    def propose(
        self, space: Landscape, cloud: Cloud, temperature: float, generator: Generator
    ) -> tuple[Cloud, np.ndarray]:
        x = self.mixture.draw(len(cloud.x), generator)
        correction = self.mixture.log_density(cloud.x) - self.mixture.log_density(x)
        return space.evaluate(x, temperature, generator), correction


class Leap(NamedTuple):
    """Hamiltonian Monte Carlo on the smooth coordinates.

    Each particle draws its own step, which is shorter where the density is steep. Those in a narrow mode
    would otherwise never move, and die out before the mode came to matter.
    """

    metric: Metric
    step: float
    steps: int

    def propose(
        self, space: Landscape, cloud: Cloud, temperature: float, generator: Generator
    ) -> tuple[Cloud, np.ndarray]:
        own = slice(None) if space.smooth.all() else space.smooth
        reached = cloud

        def evaluate(z: np.ndarray) -> Point:
            nonlocal reached
            x = cloud.x.copy()
            x[:, own] += self.metric.displacement(z)
            reached = space.evaluate(x, temperature, generator)
            return Point(z, None, self.metric.whiten_gradient(reached.gradient[:, own]))

        momentum = first = generator.standard_normal((len(cloud.x), len(self.metric.scale)))
        point = Point(np.zeros_like(first), None, self.metric.whiten_gradient(cloud.gradient[:, own]))
        centre, spread = _shortening(point.gradient)
        noise = generator.standard_normal(len(first))
        log_factor = centre + spread * noise
        step = self.step * np.exp(log_factor)[:, None]
        for _ in range(self.steps):
            point, momentum = leapfrog(evaluate, point.position, momentum, point.gradient, step)  # type: ignore[arg-type,assignment]
        back, back_spread = _shortening(point.gradient)
        choice = np.log(spread / back_spread) + 0.5 * (noise**2 - ((log_factor - back) / back_spread) ** 2)
        return reached, choice + 0.5 * np.einsum("nd,nd->n", first - momentum, first + momentum)


def _shortening(gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sd of the log of a step's factor. Under a standard normal, the steepness is about 1."""
    steepness = np.einsum("nd,nd->n", gradient, gradient) / gradient.shape[1]
    excess = np.maximum(0.5 * np.log(steepness / (1.3 + 4 / gradient.shape[1])), 0)
    return -0.2 - excess - 0.6 * np.minimum(excess, 1), 0.3 + 0.6 * np.minimum(excess, 1)


class Walk(NamedTuple):
    """A random walk in some `share` of the coordinates that have no gradient, and at least in one."""

    metric: Metric
    step: float
    share: float = 1.0

    def propose(
        self, space: Landscape, cloud: Cloud, temperature: float, generator: Generator
    ) -> tuple[Cloud, float]:
        x = cloud.x.copy()
        x[:, ~space.smooth] += self.displacements(len(x), generator)
        return space.evaluate(x, temperature, generator), 0.0

    def displacements(self, count: int, generator: Generator) -> np.ndarray:
        shape = count, len(self.metric.scale)
        levels = generator.random(shape)
        is_moved = levels <= np.maximum(self.share, levels.min(1, keepdims=True, initial=1))
        lengths = self.step * generator.uniform(0.3, 1.7, (count, 1))
        return self.metric.displacement(lengths * is_moved * generator.standard_normal(shape))
