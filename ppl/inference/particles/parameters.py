"""The unknown parameters of a state-space model, whose likelihood a particle filter estimates.

A particle is the parameters together with the filter's key. Any sampler of those pairs is exact for the
parameters, however noisy the estimate, and running the filter again with a key gives the states.
"""

import math
from typing import Any

import numpy as np

from ppl.core.names import listing
from ppl.inference.forward import Completion, Deferred, random_keys
from ppl.inference.particles.annealing import Pilot
from ppl.inference.particles.engine import SMC
from ppl.inference.particles.evidence import (
    FEWEST_EFFECTIVE,
    ParticleDiagnostics,
    ParticlePosterior,
    doubts,
    report,
)
from ppl.inference.particles.filters import Filter
from ppl.inference.particles.labels import Arrays
from ppl.inference.particles.mixture import Mixture
from ppl.inference.particles.moves import Cloud, Generator
from ppl.inference.particles.passes import Passes
from ppl.inference.particles.space import Space, mildest, plain_terms
from ppl.inference.particles.stepping import StateSpace
from ppl.inference.particles.sweeps import Scheme
from ppl.inference.problem import Problem
from ppl.inference.runner import Runner, running
from ppl.inference.variables import describe_all
from ppl.results import Posterior
from ppl.results.weights import effective_size, log_mean, normalise, pareto_smooth, resample

_PARTICLES = 500
_FILTER_SIZES = 64, 4096
_MOST_NOISE = 0.7  # the variance of the estimated log likelihood
_TRIALS = 16
_BATCH = 32
_REMEDY = "Use more particles or a guide; or use `ppl.ParticleMCMC()` or `ppl.NUTS()`."


class FilteredSpace(Space):
    """Unless `size` is given, the filter grows until its estimates are steady."""

    def __init__(self, model: StateSpace, size: int | None, threshold: float, runner: Runner) -> None:
        program, unknowns = model.program, model.roles.parameters
        likelihood = plain_terms(program, model.roles.static, unknowns)
        super().__init__(program, unknowns, likelihood, _BATCH, gradients=False)
        self.model, self.runner, self.is_tuned = model, runner, size is not None
        self.passes = Passes(model, Scheme(size or _FILTER_SIZES[0], threshold, model.state))

    def cloud(self, x: np.ndarray, temperature: float, generator: Generator) -> Cloud:
        prior, likelihood, values, gradient = self.raw(x)
        keys, likelihood = random_keys(generator, len(x)), likelihood.astype(float)
        if (rows := np.isfinite(prior) & np.isfinite(likelihood)).any():
            likelihood[rows] += self.passes.log_likelihoods(keys[rows], _rows(values, rows), self.runner)
        return Cloud(x, prior, likelihood, gradient, keys)

    def blame(self, cloud: Cloud, rows: np.ndarray, overflow_is_zero: bool) -> None:
        """Unlikely parameters can make states overflow, so a filter is blamed only if many of them fail."""
        super().blame(cloud, rows, overflow_is_zero)
        if 3 * len(rows) > len(cloud.x):
            row, filter = mildest(cloud, rows), Filter(self.model, self.passes.scheme)
            setting, stretches = filter.run(cloud.keys[row], _rows(self.sites(cloud.x[[row]]), 0))
            for stretch in stretches:
                filter.raise_failure(setting, stretch)

    def explore(self, generator: Generator) -> Pilot:
        """A small run of tempering, which finds the posterior and the filter's size."""
        x = self.from_prior(min(150 + 25 * self.dimension, 500), generator)
        cloud = self.start(x, generator)
        if self._enlarge(x[cloud.log_density().argmax()], generator, _FILTER_SIZES[1] // 16):
            cloud = self.start(x, generator)
        pilot = Pilot(self, cloud, generator, rounds=2, are_counts=False)
        pilot.run(0.4, self.runner.advance)
        pilot.mixture = Mixture.fit(pilot.cloud.x, pilot.spread)
        typical = np.argsort(pilot.cloud.log_density())[len(x) // 2]
        self._enlarge(pilot.cloud.x[typical], generator, _FILTER_SIZES[1])
        return pilot

    def _enlarge(self, point: np.ndarray, generator: Generator, most: int) -> bool:
        """Whether the filter had to grow for its estimates at `point` to be steady."""
        first = size = self.passes.scheme.size
        while not self.is_tuned and size < most:
            estimates = self.evaluate(np.tile(point, (_TRIALS, 1)), 1.0, generator).log_likelihood
            excess = (estimates.var(ddof=1) if np.isfinite(estimates).all() else np.inf) / _MOST_NOISE
            if excess <= 1:
                break
            size = min(size << math.ceil(math.log2(min(excess, 4))), most)
            self.passes = Passes(self.model, self.passes.scheme._replace(size=size))
        return size != first

    def draws(
        self, problem: Problem, x: np.ndarray, keys: np.ndarray, layout: tuple[int, int], paths: Arrays
    ) -> Deferred:
        """Every site's draws. Without `paths`, the filters run again when a state is asked for."""
        values = self.sites(x)

        def recovered() -> Arrays:
            _, first, same = np.unique(keys, axis=0, return_index=True, return_inverse=True)
            with running(False) as runner:
                return _rows(self.passes.paths(keys[first], _rows(values, first), runner), same.ravel())

        def complete() -> Completion:
            fresh = random_keys(problem.generator("forward"), len(x))
            return Completion(self.program, values | (paths or recovered()), layout, fresh).checked()

        if values:
            self.audit(values)
        sampled = {name: rows.reshape(*layout, *rows.shape[1:]) for name, rows in values.items()}
        return Deferred(sampled, complete, list(describe_all(self.program)))


def _rows(arrays: Arrays, rows: Any) -> Arrays:
    return {name: array[rows] for name, array in arrays.items()}


def run_nested(problem: Problem, model: StateSpace, settings: SMC) -> Posterior:
    """Tempering finds the posterior, and fresh draws from a fit to it are weighed by a filter each."""
    layout = settings.replicates, settings.particles or _PARTICLES
    count, generator = math.prod(layout), problem.generator("nested")
    with running(problem.progress) as runner:
        runner.begin("tuning")
        space = FilteredSpace(model, None, settings.target_ess, runner)
        pilot = space.explore(generator)
        runner.begin("weighing")
        mixture = widened(pilot.mixture)
        for size in (count // 8 + 2, count):  # the first batch improves the fit
            cloud = space.evaluate(mixture.draw(size, generator), 1.0, generator)
            log_weights = cloud.log_density() - mixture.log_density(cloud.x)
            rows = resample(normalise(log_weights), size, generator)
            if size != count and effective_size(log_weights) > 10 * (2 + space.dimension):
                mixture = widened(Mixture.fit(np.vstack([cloud.x[rows], pilot.cloud.x]), pilot.spread))
    ess, k = float(effective_size(log_weights)), float(pareto_smooth(log_weights)[1])
    log_evidence, error = float(log_mean(log_weights)), math.sqrt(max(1 / ess - 1 / count, 0))
    problems = list(doubts(error, ess, FEWEST_EFFECTIVE, "among the parameters' draws", _REMEDY))
    if k > 0.7 and ess < count / 8:
        problems.append(
            f"The weights of the parameters' draws have heavy tails (Pareto k is {k:.2f}). {_REMEDY}"
        )
    explanation = (
        f"SMC tempered {listing(model.parameters)} through {len(pilot.stages)} temperatures with seed "
        f"{problem.entropy}, and then weighed {count} draws from a fit to the result. Each likelihood "
        f"came from a filter of {space.passes.scheme.size} particles."
    )
    return ParticlePosterior(
        variables=describe_all(model.program),
        arrays=space.draws(problem, cloud.x[rows], cloud.keys[rows], layout, {}),
        evidence=log_evidence,
        improper=space.improper,
        explanation=(explanation, *([] if space.improper else [report(log_evidence, error)])),
        params=model.program.params,
        diagnostics=ParticleDiagnostics(
            problems=tuple(problems),
            method="nested",
            log_evidence_error=error,
            ess=ess,
            temperatures=tuple(float(stage.temperature) for stage in pilot.stages),
            pareto_k=k,
        ),
    )


def widened(mixture: Mixture) -> Mixture:
    """With tails that cover those of the posterior."""
    parts = [
        each._replace(metric=each.metric._replace(scale=1.1 * each.metric.scale))
        for each in mixture.components
    ]
    return Mixture(parts, mixture.degrees / 3 + 1)
