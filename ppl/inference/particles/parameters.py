"""The unknown parameters of a state-space model, whose likelihood a particle filter estimates.

A particle is the parameters together with the filter's key. Any sampler of those pairs is exact for the
parameters, however noisy the estimate, and running the filter again with a key gives the states.
"""

import math
from collections.abc import Callable, Sequence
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
from ppl.inference.particles.mixture import Mixture
from ppl.inference.particles.moves import Cloud, Generator
from ppl.inference.particles.space import Space, plain_terms
from ppl.inference.particles.stepping import Arrays, StateSpace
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
    """`runner` spreads filters over threads. It is None while the callers are jobs themselves."""

    def __init__(self, model: StateSpace, size: int | None, threshold: float, runner: Runner) -> None:
        program, unknowns = model.program, model.roles.parameters
        likelihood = plain_terms(program, model.roles.static, unknowns)
        super().__init__(program, unknowns, likelihood, _BATCH, gradients=False)
        self.model, self.is_tuned = model, size is not None
        self.filter = Filter(model, Scheme(size or _FILTER_SIZES[0], threshold, model.state))
        self.runner: Runner | None = runner

    def cloud(self, x: np.ndarray, temperature: float, generator: Generator) -> Cloud:
        prior, likelihood, values, gradient = self.raw(x)
        keys, likelihood = random_keys(generator, len(x)), likelihood.astype(float)

        def estimate(rows: np.ndarray) -> None:
            for row in rows:
                likelihood[row] += self.filter.log_likelihood(keys[row], row_of(values, row))

        with np.errstate(invalid="ignore"):
            possible = np.flatnonzero(np.isfinite(prior + likelihood))
        if self.runner:
            self.runner.map(estimate, np.array_split(possible, 1 + len(possible) // _TRIALS))
            self.runner.advance(0)
        else:
            estimate(possible)
        return Cloud(x, prior, likelihood, gradient, keys)

    def blame(self, cloud: Cloud, rows: np.ndarray, overflow_is_zero: bool) -> None:
        """Unlikely parameters can make states overflow, so a filter is blamed only if many of them fail."""
        super().blame(cloud, rows, overflow_is_zero)
        row = rows[np.abs(cloud.x[rows]).max(1, initial=0).argmin()]
        setting, stretches = self.filter.run(cloud.keys[row], row_of(self.sites(cloud.x[[row]]), 0))
        for stretch in stretches if 3 * len(rows) > len(cloud.x) else ():
            self.filter.raise_failure(setting, stretch)

    def explore(self, generator: Generator, runner: Runner) -> Pilot:
        """A small run of tempering, which finds the posterior and the filter's size."""
        x = self.from_prior(min(150 + 25 * self.dimension, 500), generator)
        cloud = self.start(x, generator)
        if self._enlarge(x[cloud.log_density().argmax()], generator, _FILTER_SIZES[1] // 16):
            cloud = self.start(x, generator)
        pilot = Pilot(self, cloud, generator, rounds=2, are_counts=False)
        pilot.run(0.4, runner.advance)
        self._enlarge(
            pilot.cloud.x[np.argsort(pilot.cloud.log_density())[len(x) // 2]], generator, _FILTER_SIZES[1]
        )
        return pilot

    def _enlarge(self, point: np.ndarray, generator: Generator, most: int) -> bool:
        """Whether the filter had to grow for its estimates at `point` to be steady."""
        first = size = self.filter.scheme.size
        while not self.is_tuned and size < most:
            estimates = self.evaluate(np.tile(point, (_TRIALS, 1)), 1.0, generator).log_likelihood
            excess = (estimates.var(ddof=1) if np.isfinite(estimates).all() else np.inf) / _MOST_NOISE
            if excess <= 1:
                break
            size = min(size << math.ceil(math.log2(min(excess, 4))), most)
            self.filter = Filter(self.model, self.filter.scheme._replace(size=size))
        return size != first

    def states(self, key: np.ndarray, parameters: Arrays) -> Arrays:
        """One path, from the run of the filter that has this key."""
        setting, stretches = self.filter.run(key, parameters, remembers=True)
        return row_of(self.filter.paths(setting, list(stretches), 1, tries=0), 0)

    def draws(self, problem: Problem, cloud: Cloud, layout: tuple[int, int]) -> Deferred:
        """Every site's draws. The states wait until they are asked for."""
        values = self.sites(cloud.x)

        def paths() -> Sequence[Arrays]:
            _, first, same = np.unique(cloud.keys, axis=0, return_index=True, return_inverse=True)
            with running(problem.progress) as runner:
                found = runner.map(lambda row: self.states(cloud.keys[row], row_of(values, row)), first)
            return [found[number] for number in same.ravel()]

        return self.completed(problem, values, paths, layout)

    def completed(
        self, problem: Problem, values: Arrays, paths: Callable[[], Sequence[Arrays]], layout: tuple[int, int]
    ) -> Deferred:
        def complete() -> Completion:
            each = paths()
            states = {name: np.stack([path[name] for path in each]) for name in each[0]}
            keys = random_keys(problem.generator("forward"), len(each))
            return Completion(self.program, values | states, layout, keys).checked()

        if values:
            self.audit(values)
        sampled = {name: rows.reshape(*layout, *rows.shape[1:]) for name, rows in values.items()}
        return Deferred(sampled, complete, list(describe_all(self.program)))


def row_of(arrays: Arrays, row: Any) -> Arrays:
    return {name: rows[row] for name, rows in arrays.items()}


def run_nested(problem: Problem, model: StateSpace, settings: SMC) -> Posterior:
    """Tempering finds the posterior, and fresh draws from a fit to it are weighed by a filter each."""
    layout = settings.replicates, settings.particles or _PARTICLES
    count, generator = math.prod(layout), problem.generator("nested")
    with running(problem.progress) as runner:
        runner.begin("tuning")
        space = FilteredSpace(model, None, settings.target_ess, runner)
        pilot = space.explore(generator, runner)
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
        f"came from a filter of {space.filter.scheme.size} particles."
    )
    return ParticlePosterior(
        variables=describe_all(model.program),
        arrays=space.draws(problem, cloud.take(rows), layout),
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
