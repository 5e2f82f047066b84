"""Raising the likelihood's power from 0 to 1, on arrays alone.

A pilot run finds the temperatures and tunes the moves. Other runs replay its schedule, so they are
independent of each other, and each estimates the evidence without bias.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppl.core.errors import TooLarge
from ppl.inference.checkpoints import Slot
from ppl.inference.mcmc.metric import Metric, fit_covariance, fit_metric
from ppl.inference.particles.mixture import Mixture
from ppl.inference.particles.moves import Cloud, Generator, Jump, Landscape, Leap, Move, Walk, apply
from ppl.results.weights import effective_size, log_mean, normalise, resample

_MOST_STAGES = 1000
_MOST_LEAPFROGS = 24
_MOST_WALKS = 24  # in a round
_FINAL_ROUNDS = 4
_USEFUL_ACCEPTANCE = 0.1
_FORGOTTEN = 0.25  # a correlation with the start that counts as none
_DENSE = 1e9  # a cost of gradients at which any useful direction is worth keeping
_TUNED = (
    "cloud",
    "temperature",
    "spread",
    "leap",
    "walk",
    "mixture",
)  # what a pilot changes, beside its stages


class Stage(NamedTuple):
    temperature: float
    moves: list[Move]


class Outcome(NamedTuple):
    cloud: Cloud
    log_evidence: float
    variance: float  # of that, if the moves mixed perfectly


def temperature_rise(log_likelihoods: np.ndarray, effective: float, most: float = 1.0) -> float:
    """The rise, up to `most`, after which equally weighted particles have that effective size."""
    gaps = log_likelihoods[log_likelihoods > -np.inf] - log_likelihoods.max()

    def is_mild(rise: float) -> bool:
        weights = np.exp(rise * gaps)
        return weights.sum() ** 2 >= effective * (weights @ weights)

    if is_mild(most):
        return most
    low, high = math.log(1e-3 / max(-gaps.min(), 1)), math.log(most)
    for _ in range(36):
        middle = (low + high) / 2
        low, high = (middle, high) if is_mild(math.exp(middle)) else (low, middle)
    return math.exp(low)


def replay(
    space: Landscape,
    cloud: Cloud,
    stages: Sequence[Stage],
    generator: Generator,
    advance: Callable[[int], None],
) -> Outcome:
    slot = Slot(cloud, [stage.temperature for stage in stages], generator=generator)
    cloud, temperature, log_evidence, variance = slot.load((cloud, 0.0, 0.0, 0.0))
    for stage in [each for each in stages if each.temperature > temperature]:
        log_weights = (stage.temperature - temperature) * cloud.log_likelihood
        log_evidence += float(log_mean(log_weights))
        if log_evidence == -np.inf:
            break
        variance += 1 / float(effective_size(log_weights)) - 1 / len(log_weights)
        temperature = stage.temperature
        cloud = _resampled(space, cloud, log_weights, temperature, generator)
        for move in stage.moves:
            cloud, _ = apply(move, space, cloud, temperature, generator)
            advance(1)
        slot.save((cloud, temperature, log_evidence, variance))
    return Outcome(cloud, log_evidence, variance)


def _resampled(
    space: Landscape, cloud: Cloud, log_weights: np.ndarray, temperature: float, generator: Generator
) -> Cloud:
    cloud = cloud.take(resample(normalise(log_weights), len(log_weights), generator))
    return space.evaluate(cloud.x, temperature, generator) if space.smooth.any() else cloud


class Pilot:
    """`rounds` bounds the effort at each temperature. With `are_counts`, walks change few coordinates."""

    def __init__(
        self, space: Landscape, cloud: Cloud, generator: Generator, rounds: int = 25, are_counts: bool = True
    ) -> None:
        self.space, self.cloud, self.generator = space, cloud, generator
        self.rounds, self.are_counts = rounds, are_counts
        self.stages: list[Stage] = []
        self.temperature = 0.0
        smooth, rough = int(space.smooth.sum()), int((~space.smooth).sum())
        self.spread = Metric.diagonal(np.ones(smooth + rough))
        self.leap = Leap(Metric.diagonal(np.ones(smooth)), max(smooth, 1) ** -0.25, 1)
        step = 1.5 if are_counts else 2 / math.sqrt(rough + 1)
        self.walk = Walk(Metric.diagonal(np.ones(rough)), step, 1 / max(rough, 1) if are_counts else 1.0)
        self.mixture = Mixture([], 0.0)

    def run(self, share: float, advance: Callable[[int], None]) -> None:
        slot = Slot(self.cloud, share, generator=self.generator)
        vars(self).update(slot.load({}))
        while self.temperature < 1:
            if len(self.stages) == _MOST_STAGES:
                raise TooLarge(
                    f"{_MOST_STAGES} stages of tempering reached only the power {self.temperature:.2g}. "
                    "Narrow the priors, check that the posterior is proper, or use `ppl.NUTS()`."
                )
            likelihoods, most = self.cloud.log_likelihood, 1 - self.temperature
            rise = temperature_rise(likelihoods, share * np.isfinite(likelihoods).sum(), most)
            self.temperature = (
                1.0 if rise == most else max(self.temperature + rise, np.nextafter(self.temperature, 1))
            )
            self.cloud = _resampled(
                self.space, self.cloud, rise * likelihoods, self.temperature, self.generator
            )
            self.stages.append(Stage(self.temperature, []))
            if self.cloud.x.shape[1]:
                self._mix()
            slot.save({name: vars(self)[name] for name in _TUNED} | {"stages": self.stages[:]})
            advance(1)

    def _mix(self) -> None:
        """Move until the particles have forgotten where they were, or forget no more, as between modes."""
        start, memories = self.cloud, [math.inf] * 2
        self._refit(splits=len(self.mixture.components) > 1)
        jumps = self._try(Jump(self.mixture))
        if jumps < 0.5 and len(self.mixture.components) == 1:
            self._refit(splits=True)
            jumps = self._try(Jump(self.mixture))
        for turn in range(self.rounds):
            self._move_locally()
            memories.append(_memory(start, self.cloud))
            if memories[-1] == 0 or (turn > 2 and memories[-1] > memories[-3] - 0.02):
                return
            if jumps > _USEFUL_ACCEPTANCE:
                jumps = self._try(Jump(self.mixture))

    def _refit(self, splits: bool) -> None:
        x, smooth = self.cloud.x, self.space.smooth
        self.spread = fit_covariance(x, self.spread)
        self.mixture = Mixture.fit(x, self.spread, splits)
        if smooth.any():
            rows = _typical(np.hstack([x, self.cloud.gradient]))
            metric = fit_metric(
                x[rows][:, smooth], self.cloud.gradient[rows][:, smooth], self.leap.metric, _DENSE
            )
            self.leap = self.leap._replace(metric=metric)
        metric = Metric.diagonal(self.spread.scale[~smooth]) if self.are_counts else self.spread
        self.walk = self.walk._replace(metric=metric)

    def _move_locally(self) -> None:
        if self.space.smooth.any():
            steps = min(math.ceil(math.pi / 2 / self.leap.step), _MOST_LEAPFROGS)
            acceptance = self._try(self.leap._replace(steps=steps))
            factor = math.exp(acceptance - 0.8) if acceptance > _USEFUL_ACCEPTANCE else 0.25
            self.leap = self.leap._replace(step=min(max(self.leap.step * factor, 1e-9), 1.6))
        if not self.space.smooth.all():
            for _ in range(min(math.ceil(2 / self.walk.share), _MOST_WALKS) if self.are_counts else 1):
                factor = math.exp(self._try(self.walk) - 0.3)
                if self.are_counts:
                    self.walk = self.walk._replace(share=min(self.walk.share * factor, 1))
                else:
                    self.walk = self.walk._replace(step=self.walk.step * factor)

    def _try(self, move: Move) -> float:
        self.cloud, acceptance = apply(move, self.space, self.cloud, self.temperature, self.generator)
        if acceptance > _USEFUL_ACCEPTANCE / 2:
            self.stages[-1].moves.append(move)
        return acceptance


def _typical(rows: np.ndarray) -> np.ndarray:
    """All but the wildest rows, which under a heavy-tailed prior would decide every variance."""
    offsets = np.abs(rows - np.median(rows, 0))
    wildness = (offsets / np.maximum(np.median(offsets, 0), 1e-150)).max(1)
    return wildness <= max(np.quantile(wildness, 0.8), 10)


def _memory(start: Cloud, now: Cloud) -> float:
    """How far position and likelihood are each from being uncorrelated with what they were."""
    ranks = (cloud.log_likelihood.argsort().argsort()[:, None] for cloud in (start, now))
    levels = _correlations(*ranks)[0] if np.ptp(now.log_likelihood) else 0
    places = np.quantile(_correlations(start.x, now.x), 0.9)
    return float(max(places - _FORGOTTEN, 0) + max(levels - _FORGOTTEN, 0))


def _correlations(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    products = ((one - one.mean(0)) * (other - other.mean(0))).mean(0)
    return products / np.maximum(one.std(0) * other.std(0), 1e-300)


def even_out(space: Landscape, cloud: Cloud, mixture: Mixture, last: Stage, generator: Generator) -> Cloud:
    """Posterior particles after moves that fill each mode, and correct the shares that chance left them."""
    local = [move for move in last.moves if not isinstance(move, Jump)][-1:]
    for move in [Jump(mixture), *local, Jump(mixture)] * _FINAL_ROUNDS:
        cloud, _ = apply(move, space, cloud, 1.0, generator)
    return cloud


def bridge(space: Landscape, cloud: Cloud, mixture: Mixture, generator: Generator) -> tuple[float, float]:
    """The log evidence from posterior particles and as many draws of `mixture`, and its least variance.

    This is the optimal bridge of Meng and Wong (1996). Its error does not add up over the stages.
    """
    drawn = space.evaluate(mixture.draw(len(cloud.x), generator), 1.0, generator)
    own, other = (each.log_density() - mixture.log_density(each.x) for each in (cloud, drawn))
    estimate = float(np.median(own))
    for _ in range(100):
        above = np.exp(other - np.logaddexp(other, estimate))
        below = np.exp(estimate - np.logaddexp(own, estimate))
        if not above.any():
            return -np.inf, np.inf
        estimate += (change := math.log(above.mean() / below.mean()))
        if abs(change) < 1e-8:
            break
    return estimate, sum(each.var() / each.mean() ** 2 for each in (above, below)) / len(own)
