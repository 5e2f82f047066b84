"""The posterior of a state-space model with known parameters: filtered, smoothed and resumed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from ppl.inference.forward import Completion, Deferred, random_keys
from ppl.inference.particles.engine import SMC
from ppl.inference.particles.evidence import report
from ppl.inference.particles.filters import Filter, Setting, Stretch
from ppl.inference.particles.stepping import StateSpace
from ppl.inference.particles.sweeps import Particles, Scheme
from ppl.inference.particles.tally import Tally, merging
from ppl.inference.problem import Problem
from ppl.inference.router import announced, solve
from ppl.inference.runner import running
from ppl.inference.streaming import History, Resumed, Stream
from ppl.inference.variables import describe_all
from ppl.results import Posterior, Variable
from ppl.results.cases import SampledPosterior
from ppl.results.posterior import Assignments

_PARTICLES = 4096
_MOST_PATHS, _FEWEST_PATHS = 500, 25  # from each run
_MOST_PATH_ELEMENTS = 2**25


class Run(NamedTuple):
    setting: Setting
    stretches: list[Stretch]

    @property
    def statistics(self) -> np.ndarray:
        return np.concatenate([stretch.statistics for stretch in self.stretches])


def run_filter(problem: Problem, model: StateSpace, settings: SMC, constant: float) -> Posterior:
    """`constant` is the log density of the evidence outside the scan."""
    scheme = Scheme(settings.particles or _PARTICLES, settings.target_ess, model.state)
    filter, count = Filter(model, scheme), settings.replicates
    with running(problem.progress) as runner:
        runner.begin("filtering", count * model.length)

        def replicate(key: np.ndarray) -> Run:
            setting, stretches = filter.run(key, {})
            run = Run(setting, [])
            for stretch in stretches:
                run.stretches.append(stretch)
                runner.advance(int(stretch.chunk.count))
            return run

        runs = runner.map(replicate, random_keys(problem.generator("filter"), count))
    tally = _checked(filter, runs, Tally(scheme.size, 0, np.full(count, constant), np.zeros(count + 1)))
    manner = (
        f"resampled when fewer than {scheme.threshold:.0%} were effective"
        if not scheme.state
        else "sorted and resampled at each step, with noise on a shifted lattice"
    )
    explanation = (
        f"A {'guided' if settings.guide else 'bootstrap'} particle filter ran {count} times with seed "
        f"{problem.entropy}. Its {scheme.size} particles were {manner}. Smoothing is by backward sampling."
    )
    posterior = FilterPosterior(
        variables=describe_all(model.program),
        arrays={},
        evidence=tally.estimate[0],
        diagnostics=tally.diagnostics(),
        explanation=(explanation, report(*tally.estimate)),
        params=model.program.params,
        problem=replace(problem, seed=problem.entropy),
        filter=filter,
        runs=runs,
        tally=tally,
    )
    if not model.is_markov:  # paths are then likely to merge, which the diagnostics must show from the start
        _ = posterior.paths
    return posterior


def _checked(filter: Filter, runs: Sequence[Run], tally: Tally) -> Tally:
    """The tally after the runs. A run whose weights all vanish estimates zero, unless every run does."""
    statistics = np.stack([run.statistics for run in runs])
    totals = tally.totals[:, None] + statistics[..., 0].cumsum(1)
    is_broken = ~(totals[:, -1] < np.inf)
    if is_broken.any() or not np.isfinite(totals[:, -1]).any():
        run = runs[is_broken.argmax() if is_broken.any() else np.isfinite(totals).sum(1).argmax()]
        for stretch in run.stretches:
            filter.raise_failure(run.setting, stretch)
    return tally.after(statistics)


@dataclass(eq=False, repr=False, kw_only=True)
class FilterPosterior(SampledPosterior):
    """Filtered moments and smoothed draws are worked out when they are first asked for."""

    problem: Problem
    filter: Filter
    runs: list[Run]
    tally: Tally

    def __post_init__(self) -> None:
        self.arrays = Deferred({}, self._completed, list(self.variables))

    def filtered(self, name: str) -> Any:
        return self._resumed.filtered(name) if name in self.filter.model.reported else super().filtered(name)

    def update(self, data: Any = None, *, given: Assignments | None = None) -> Posterior:
        return self._resumed.update(data, given=given)

    @cached_property
    def paths(self) -> dict[str, np.ndarray]:
        """Smoothed draws of the latent sites, of shape (run, draw, ...)."""
        model = self.filter.model
        runs = [run for run, total in zip(self.runs, self.tally.totals, strict=True) if np.isfinite(total)]
        width = len(runs) * model.length * sum(value.size for value in model.latent.values())
        count = int(np.clip(_MOST_PATH_ELEMENTS // width, _FEWEST_PATHS, _MOST_PATHS))
        with running(False) as runner:
            parts = runner.map(lambda run: self.filter.paths(*run, count), runs)
        paths = {name: np.stack([part[name] for part in parts]) for name in parts[0]}
        merged = tuple(merging(paths))
        self.diagnostics = replace(self.diagnostics, problems=self.diagnostics.problems + merged)
        if merged and self.origin:  # the run is over, so no one else will tell
            announced(self)
        return paths

    def _completed(self) -> Completion:
        layout = next(iter(self.paths.values())).shape[:2]
        known = {name: draws.reshape(-1, *draws.shape[2:]) for name, draws in self.paths.items()}
        keys = random_keys(self.problem.generator("forward"), layout[0] * layout[1])
        return Completion(self.filter.model.program, known, layout, keys).checked()

    @cached_property
    def _resumed(self) -> "ResumedFilter":
        with running(False) as runner:
            moments = _moments(self.filter, self.runs, np.zeros(len(self.runs)), self.variables, runner.map)
        return ResumedFilter(
            variables=self.variables,
            explanation=self.explanation,
            params=self.params,
            stream=Stream(self.problem, next(iter(self.filter.model.roles.loop.sites))),
            filter=self.filter,
            ends=[(run.setting, run.stretches[-1].after) for run in self.runs],
            tally=self.tally,
            histories=jax.tree.map(History, moments),
        )


@dataclass(eq=False, repr=False, kw_only=True)
class ResumedFilter(Resumed):
    filter: Filter
    ends: list[tuple[Setting, Particles]]
    tally: Tally
    histories: Mapping[str, Any]  # what `filtered` gives, with a `History` for each array

    @property
    def log_evidence(self) -> float:
        return self.tally.estimate[0]

    def filtered(self, name: str) -> Any:
        if name not in self.histories:
            return self.whole.filtered(name)
        # Read-only, since later posteriors share the memory.
        found = jax.tree.map(lambda each: np.broadcast_to(each.array, each.array.shape), self.histories[name])
        variable = self.variables[name]
        if variable.values is None:
            return found
        return dict(zip(variable.states or variable.values, np.moveaxis(found, -1, 0), strict=True))

    def update(self, data: Any = None, *, given: Assignments | None = None) -> Posterior:
        stream, steps = self.stream.extended(data, given)
        columns = self.filter.model.continued(self.tally.steps, steps) if steps else None
        if steps is None or columns is None or self._has_partial_gaps(steps.observations):
            return solve(stream.problem)

        def resume(setting: Setting, particles: Particles) -> Run:
            return Run(
                setting, list(self.filter.resume(setting, particles, columns, self.tally.steps, steps.count))
            )

        runs = [resume(*end) for end in self.ends]
        tally = _checked(self.filter, runs, self.tally)
        moments = _moments(self.filter, runs, self.tally.totals, self.variables, map)
        resumed = replace(
            self,
            variables=stream.variables(self.variables, steps),
            explanation=(self.explanation[0], report(*tally.estimate)),
            diagnostics=tally.diagnostics(),
            stream=stream,
            ends=[(run.setting, run.stretches[-1].after) for run in runs],
            tally=tally,
            histories=jax.tree.map(History.grown, self.histories, moments),
        )
        return announced(resumed)

    def _has_partial_gaps(self, observations: Mapping[str, np.ndarray]) -> bool:
        for name, seen in observations.items():
            gaps, axes = np.isnan(seen), tuple(range(-self.filter.model.program.nodes[name].law.event_dim, 0))
            if (gaps.any(axes) != gaps.all(axes)).any():
                return True
        return False


def _moments(
    filter: Filter, runs: Sequence[Run], totals: np.ndarray, variables: Mapping[str, Variable], each: Any
) -> dict[str, Any]:
    """Each site's filtered distribution, over the runs that are alive at each step. `each` is a `map`."""
    gains = np.stack([run.statistics[:, 0] for run in runs])
    is_alive = np.isfinite(totals[:, None] + gains.cumsum(1))
    shares, first = is_alive / is_alive.sum(0), runs[0].stretches[0].chunk.first

    def of_stretch(number: int) -> dict[str, Any]:
        chunk = runs[0].stretches[number].chunk
        histories = [filter.history(run.setting, run.stretches[number]) for run in runs]
        own = shares[:, chunk.first - first :][:, : chunk.count, None]
        weights = np.hstack(
            [part * history.weights[: chunk.count] for part, history in zip(own, histories, strict=True)]
        )
        return {
            name: _summary(
                variables[name],
                weights,
                np.hstack([history.values[name][: chunk.count] for history in histories]),
            )
            for name in filter.model.reported
        }

    parts: Iterable[dict[str, Any]] = each(of_stretch, range(len(runs[0].stretches)))
    return jax.tree.map(lambda *rows: np.concatenate(rows), *parts)


def _summary(variable: Variable, weights: np.ndarray, values: np.ndarray) -> Any:
    """From (step, particle, ...): probabilities along a last axis for a finite site, or else moments."""
    from ppl.inference.gaussian.moments import Filtered

    def mean(terms: np.ndarray) -> np.ndarray:
        return np.einsum("tn,tn...->t...", weights, terms)

    if variable.values is not None:
        return np.stack([mean(values == value) for value in variable.values], -1)
    values = np.where(np.expand_dims(weights > 0, tuple(range(2, values.ndim))), values, 0.0)
    centre = mean(values)
    offsets = values - centre[:, None]
    is_vector = values.ndim > 2 and variable.axes[-1].name is None
    cov = np.einsum("tn,tn...i,tn...j->t...ij", weights, offsets, offsets) if is_vector else None
    return Filtered(centre, np.sqrt(mean(offsets**2)), cov)
