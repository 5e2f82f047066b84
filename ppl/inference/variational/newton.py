"""Fitting a Gaussian by Newton's method, which no scaling or correlation slows.

The ELBO's natural gradient is Newton's step with the slope and curvature averaged over the Gaussian, and
Stein's lemma gives that curvature from gradients alone. The noise has exact first and second moments, so a
Gaussian target is found in one step. It stays fixed through a stage, so a line search can guard each step.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.inference.checkpoints import remember
from ppl.inference.mcmc.metric import Metric
from ppl.inference.mcmc.starting import Evaluate
from ppl.inference.runner import Runner
from ppl.inference.variational.density import Density
from ppl.inference.variational.gaussian import Gaussian, mirrored, standard_log_prob

_CURVATURES = 1 / 16, 1e4  # the range that one step trusts, relative to the Gaussian's own
_WIDEST = 1e30  # a Gaussian grows without end along a direction in which the density is flat
_SMALLEST_RATE = 1e-4
_MOST_STEPS = 400
_MOST_STEPS_IN_A_STAGE = 120
_FEWEST_PAIRS = 16
_MOST_PAIRS = 2**14
_MOST_STEP_WORK = 2**31
_MOST_MODE_STEPS = 60


class Step(NamedTuple):
    promise: float  # the rise that the whole step would give if the log density were quadratic
    taken: Callable[[float], "Fit"]  # a share of the step


class Dense(NamedTuple):
    """The law of `mean + factor @ z`."""

    mean: np.ndarray
    factor: np.ndarray

    @property
    def gaussian(self) -> Gaussian:
        return Gaussian.from_factor(self.mean, self.factor)

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.factor)[1])

    def points(self, z: np.ndarray) -> np.ndarray:
        return self.mean + z @ self.factor.T

    def step(self, z: np.ndarray, gradients: np.ndarray) -> Step:
        """The rows of `z` have mean zero and covariance one."""
        whitened = gradients @ self.factor
        return self.towards(whitened.mean(0), -whitened.T @ z / len(z))

    def towards(self, slope: np.ndarray, curvature: np.ndarray) -> Step:
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
        slope, axes, trusted = slope @ vectors, self.factor @ vectors, np.clip(values, *_CURVATURES)
        shift = slope / np.maximum(np.abs(values), _CURVATURES[0])

        def taken(rate: float) -> Dense:
            return Dense(self.mean + rate * axes @ shift, (axes * trusted ** (-rate / 2)) @ vectors.T)

        return Step(_promise(slope @ shift, trusted), taken)


class Diagonal(NamedTuple):
    """The law of `mean + factor * z`. The mean's steps follow the posterior's `covariance`."""

    mean: np.ndarray
    factor: np.ndarray
    covariance: Metric

    @property
    def gaussian(self) -> Gaussian:
        return Gaussian(self.mean, Metric.diagonal(self.factor))

    @property
    def log_volume(self) -> float:
        return float(np.log(self.factor).sum())

    def points(self, z: np.ndarray) -> np.ndarray:
        return self.mean + z * self.factor

    def step(self, z: np.ndarray, gradients: np.ndarray) -> Step:
        trusted = np.clip(-(gradients * z).mean(0) * self.factor, *_CURVATURES)
        slope = self.covariance.whiten_gradient(gradients.mean(0))

        def taken(rate: float) -> Diagonal:
            mean = self.mean + rate * self.covariance.displacement(slope)
            return Diagonal(mean, self.factor * trusted ** (-rate / 2), self.covariance)

        return Step(_promise(slope @ slope, trusted), taken)


Fit = Dense | Diagonal


class Outcome(NamedTuple):
    gaussian: Gaussian
    steps: int
    converged: bool
    history: tuple[float, ...] = ()  # of the ELBO


class _Stage(NamedTuple):
    fit: Fit
    steps: int
    was_settled: bool  # from its very start
    history: list[float]


def _promise(decrement: float, curvatures: np.ndarray) -> float:
    return float(decrement + (curvatures - 1 - np.log(curvatures)).sum()) / 2


def maximise_elbo(
    density: Density,
    fit: Fit,
    generator: np.random.Generator,
    runner: Runner,
    most_steps: int | None = None,
    particles: int | None = None,
) -> Outcome:
    """Climb in stages of ever more draws, until fresh ones leave nothing to gain."""
    size, steps, most_steps = fit.mean.size, 0, most_steps or _MOST_STEPS
    pairs = max(size + size // 2, _FEWEST_PAIRS, (particles or 0) // 2)
    history: list[float] = []
    most_pairs = max(4 * pairs, min(_MOST_PAIRS, _MOST_STEP_WORK // (2 * density.cost + size**2)))
    while steps < most_steps and pairs <= most_pairs and np.abs(fit.factor).max() < _WIDEST:
        z = generator.standard_normal((pairs, size))
        z = z @ np.linalg.inv(np.linalg.cholesky(z.T @ z / pairs)).T
        budget = min(most_steps - steps, _MOST_STEPS_IN_A_STAGE)
        climb = partial(_climb, density.local(generator), fit, mirrored(z), budget, runner)
        fit, taken, was_settled, elbos = remember(climb, fit, budget, generator=generator)
        history += elbos
        if was_settled and steps:
            return Outcome(fit.gaussian, steps + taken, True, tuple(history))
        steps, pairs = steps + taken, 4 * pairs
    return Outcome(fit.gaussian, steps, False, tuple(history))


@np.errstate(all="ignore")
def _climb(evaluate: Evaluate, fit: Fit, z: np.ndarray, most_steps: int, runner: Runner) -> _Stage:
    size, rate, steps, history = fit.mean.size, 1.0, 1, list[float]()
    heights, gradients = evaluate(fit.points(z))
    while heights.min() == -np.inf and steps < most_steps:
        fit, steps = fit._replace(factor=fit.factor / 2), steps + 1
        heights, gradients = evaluate(fit.points(z))
    while heights.min() > -np.inf:
        history.append(float((heights - standard_log_prob(z)).mean() + fit.log_volume))
        # Far less than the Gaussian's own distance from the posterior is not worth gaining.
        misfit = min(float(np.var(heights - standard_log_prob(z))) / 2, size / 4)
        tolerance = 0.002 + 0.0002 * size + 0.08 * misfit
        step = fit.step(z, gradients)
        if step.promise < tolerance + (steps > 1) * 0.2 * misfit * size / len(z):
            return _Stage(step.taken(rate), steps, steps == 1, history)
        elbo = heights.mean() + fit.log_volume
        while True:
            if steps >= most_steps or rate < _SMALLEST_RATE:
                return _Stage(fit, steps, False, history)
            trial, steps = step.taken(rate), steps + 1
            heights, gradients = evaluate(trial.points(z))
            runner.advance(1)
            if (rise := heights.mean() + trial.log_volume - elbo) > 0:
                break
            rate /= 3
        if steps == 2 and rate == 1 and step.promise < 4 * tolerance and rise < tolerance:
            return _Stage(trial, steps, True, history)
        fit, rate = trial, min(2 * rate, 1) if rise > rate * step.promise / 2 else rate
    return _Stage(fit, steps, False, history)


@np.errstate(all="ignore")
def find_mode(evaluate: Evaluate, start: Gaussian, precision: float) -> Outcome:
    """Laplace's Gaussian. Curvature comes from differences along its own axes, so scaling is no matter."""
    fit, size, nudge = Dense(start.mean, start.factor), start.mean.size, precision**0.25
    z = np.vstack([np.zeros(size), nudge * mirrored(np.eye(size))])
    rates = 3.0 ** -np.arange(8)
    for steps in range(1, _MOST_MODE_STEPS + 1):
        heights, gradients = evaluate(fit.points(z))
        if heights.min() == -np.inf:
            break
        whitened = gradients @ fit.factor
        step = fit.towards(whitened[0], (whitened[2::2] - whitened[1::2]) / (2 * nudge))
        ahead = step.taken(1)
        if step.promise < 10 * precision**0.5:
            return Outcome(ahead.gaussian, steps, True)
        means = fit.mean + np.append(rates, 0)[:, None] * (ahead.mean - fit.mean)
        fit = Dense(means[evaluate(means)[0].argmax()], ahead.factor)
    return Outcome(start, steps, False)
