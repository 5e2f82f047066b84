"""SMC for a model that has no single trace, by running it again and again on Python values.

Particles are compared at their first piece of evidence, then at their second, and so on. Each has been run
to its end already. After resampling, one copy keeps its future, which no weight has yet looked at, and the
others replay its past and draw their own.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ppl.handlers import Site
from ppl.inference.particles.engine import SMC
from ppl.inference.particles.evidence import (
    FEWEST_EFFECTIVE,
    ParticleDiagnostics,
    chosen_rows,
    doubts,
    pooled,
    report,
)
from ppl.inference.problem import Problem
from ppl.inference.reexecution import Abandoned, Run, Weigher
from ppl.inference.runner import Runner, running
from ppl.program.replay import refuse_continuous_branch
from ppl.results import Posterior
from ppl.results.cases import SampledPosterior
from ppl.results.weights import effective_size, log_mean, normalise, require_usable, resample

_PARTICLES = 500
_MOST_CHECKED_PATHS = 64
_REMEDY = (
    "Use more particles, or choose with `jnp.where` in place of `if`, so that the particles can be moved."
)


class _Evidence(NamedTuple):
    log_weight: float
    draws: int  # how many came before it
    place: str


class _Particle(NamedTuple):
    values: Run
    draws: list[np.ndarray]
    evidence: list[_Evidence]


class _Continuer(Weigher):
    def continued(self, parent: _Particle | None = None, count: int = 0) -> _Particle:
        """A run that shares the parent's past, up to `count` pieces of evidence."""
        self.evidence = parent.evidence[:count] if parent else []
        self.draws = parent.draws[: self.evidence[-1].draws] if parent else []
        self.drawn = self.met = 0
        try:
            values = self.execute()
        except Abandoned:
            values = {}
        return _Particle(values, self.draws, self.evidence)

    def draw(self, site: Site) -> np.ndarray:
        if self.drawn == len(self.draws):
            self.draws.append(super().draw(site))
        self.drawn += 1
        return self.draws[self.drawn - 1]

    def weigh(self, site: Site) -> None:
        if self.met == len(self.evidence):
            super().weigh(site)
        self.met += 1

    def add(self, log_weight: float, place: str) -> None:
        self.evidence.append(_Evidence(log_weight, self.drawn, place))
        if not np.isfinite(log_weight):
            raise Abandoned


class _Unasked(_Continuer):
    """When no engine was named, a branch on a continuous value is taken for a slip."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.checked: set[frozenset[str]] = set()
        self.continuous: set[str] = set()

    def draw(self, site: Site) -> np.ndarray:
        if not site.law.support.is_discrete:
            self.continuous.add(site.name)
        return super().draw(site)

    def execute(self) -> Run:
        values, path = super().execute(), frozenset(self.locations.values())
        if path not in self.checked and len(self.checked) < _MOST_CHECKED_PATHS:
            self.checked.add(path)
            refuse_continuous_branch(self.model, values, self.continuous)
        return values


class _Outcome(NamedTuple):
    particles: list[_Particle]
    log_weights: np.ndarray
    log_evidence: float
    variance: float
    ess: float  # of the first particles, by the weight of their descendants
    steps: int
    where: str


def _replicate(model: _Continuer, size: int, share: float, runner: Runner) -> _Outcome:
    def continued(*past: Any) -> _Particle:
        runner.advance(1)
        return model.continued(*past)

    particles = [continued() for _ in range(size)]
    log_weights, roots, log_evidence, variance, step = np.zeros(size), np.arange(size), 0.0, 0.0, 0
    while met := {
        row: each.evidence[step] for row, each in enumerate(particles) if step < len(each.evidence)
    }:
        log_weights[list(met)] += [each.log_weight for each in met.values()]
        step += 1
        culprit = min(met.values(), key=lambda each: (each.log_weight < np.inf, each.log_weight))
        where = f" at step {step} of the evidence, after the site {culprit.place}"
        if log_weights.max() == -np.inf:
            return _Outcome(particles, log_weights, -np.inf, 0.0, 0.0, step, where)
        require_usable(log_weights, where)
        ess = float(effective_size(log_weights))
        if ess < share * size and any(len(particles[row].draws) > each.draws for row, each in met.items()):
            log_evidence, variance = (
                log_evidence + float(log_mean(log_weights)),
                variance + 1 / ess - 1 / size,
            )
            rows = resample(normalise(log_weights), size, model.generator)
            particles = [
                continued(particles[row], step)
                if is_copy and row in met and len(particles[row].draws) > met[row].draws
                else particles[row]
                for row, is_copy in zip(rows.tolist(), np.diff(rows, prepend=-1) == 0, strict=True)
            ]
            log_weights, roots = np.zeros(size), roots[rows]
    families = np.bincount(roots, normalise(log_weights))
    variance += 1 / float(effective_size(log_weights)) - 1 / size
    log_evidence += float(log_mean(log_weights))
    return _Outcome(particles, log_weights, log_evidence, variance, 1 / float(families @ families), step, "")


def run_branching(problem: Problem, settings: SMC) -> Posterior:
    size, count = settings.particles or _PARTICLES, settings.replicates
    model = _Continuer(problem) if problem.engine else _Unasked(problem)
    with running(problem.progress) as runner:
        runner.begin("running the model")
        outcomes = [_replicate(model, size, settings.target_ess, runner) for _ in range(count)]
    log_evidences = np.array([outcome.log_evidence for outcome in outcomes])
    model.require_names_matched()
    if not np.isfinite(log_evidences).any():
        longest = max(outcomes, key=lambda outcome: outcome.steps)
        require_usable(longest.log_weights, longest.where)
    log_evidence, error = pooled(log_evidences, float(np.mean([outcome.variance for outcome in outcomes])))
    rows = chosen_rows(
        log_evidences, np.array([outcome.log_weights for outcome in outcomes]), model.generator
    )
    variables, columns = model.columns([outcomes[row // size].particles[row % size].values for row in rows])
    ess = math.fsum(outcome.ess for outcome in outcomes)
    explanation = (
        f"SMC ran the model again for each particle, with seed {problem.entropy}: {count} runs of {size} "
        "particles, resampled at the evidence."
    )
    return SampledPosterior(
        variables=variables,
        arrays={name: column.reshape(count, size, *column.shape[1:]) for name, column in columns.items()},
        evidence=log_evidence,
        explanation=(explanation, report(log_evidence, error)),
        diagnostics=ParticleDiagnostics(
            problems=tuple(doubts(error, ess, FEWEST_EFFECTIVE, "for the first sites", _REMEDY)),
            method="re-execution",
            log_evidence_error=error,
            ess=ess,
        ),
    )
