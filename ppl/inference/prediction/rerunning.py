"""Predicting from a model that has no single trace, by running it once on each draw.

There is no graph to read. A site descends from others if its distribution changes, in some draw, when they
are drawn afresh or set. One that a run merely skips or reaches keeps its draws, as it would under `where`.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.records import Part
from ppl.handlers import Site
from ppl.handlers.values import finite_range
from ppl.inference.forward import random_keys
from ppl.inference.prediction.crosstalk import require_separate_rows
from ppl.inference.prediction.histories import History, unfilled
from ppl.inference.prediction.replays import Replay, Steps, first_step, observations
from ppl.inference.prediction.retention import Plan, confounded, forecast_series, resized
from ppl.inference.problem import Problem
from ppl.inference.reexecution import fingerprint
from ppl.inference.simulation import without_observations
from ppl.inference.variables import axes
from ppl.results import Posterior, Variable


class Rerun(Plan):
    most_repeats = 8
    replay: Replay

    def __init__(self, fitted: Problem, posterior: Posterior, asked: Problem, has_new_data: bool) -> None:
        self.posterior = posterior
        unconditioned = replace(asked, model=without_observations(asked.model), given={})
        before = replace(unconditioned, data=fitted.data)
        self.graph = graph = _Dependence(replace(before, do={}), posterior)
        old = observations(fitted, posterior)
        seen = [*old]
        seen += [name for name in graph.random() if posterior.variable(name).observed]
        self.fresh: Steps = dict.fromkeys(seen, 0)
        self.steps: Steps = {}  # how many were fitted, of each site whose scan is now longer
        new = observations(replace(asked, given={}, do={}), posterior) if has_new_data else {}
        if has_new_data:
            renewed = Replay(replace(unconditioned, do={}), posterior)
            histories = self._histories(renewed, old, new)
            same = {name for name, history in histories.items() if history.repeats}
            self._renew(renewed, same - asked.given.keys())
        # A site is downstream of an intervention even if every draw has that value already.
        wholly_set = {name: 0 for name, value in asked.do.items() if not isinstance(value, Part | Mapping)}
        with suppress(ModelError):  # not every prior can be drawn from
            moved, _ = graph.moved(_earliest(self.fresh, wholly_set), graph.replay.some_rows)
            self.fresh = _earliest(self.fresh, moved)
        self._spread(before, graph.replay.some_rows)
        if has_new_data and (supplied := self._supplied(asked, seen, histories)):
            unconditioned = replace(unconditioned, model=without_observations(asked.model, supplied))
        self.problem = replace(unconditioned, given=asked.given)
        # A site that is kept before anything has changed in its run cannot depend on what changes.
        if self._spread(before, self._run_all(unconditioned)):
            self._run_all(unconditioned)
        for name, site in self.replay.misfits.items():
            raise resized(site, posterior.variable(name).shape, site.time_shape + site.shape)
        self.kept, self.drawn = [*self.replay.kept], [*self.replay.drawn]
        if has_new_data:
            require_separate_rows(fitted, posterior, asked.data, self.drawn)
        if asked.given:
            self.replay = Replay(self.problem, posterior)

    def log_weights(self, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        log_weights = np.array([self.replay.log_weight for _ in self._runs(rows, keys)])
        self.replay.require_names_matched()
        return log_weights

    def completed(self, rows: np.ndarray | None, keys: np.ndarray) -> tuple[dict[str, Variable], Any]:
        variables, columns = self.replay.columns(self.runs if rows is None else [*self._runs(rows, keys)])
        layout = self.replay.layout
        return variables, {name: each.reshape(*layout, *each.shape[1:]) for name, each in columns.items()}

    def _runs(self, rows: Iterable[int], keys: np.ndarray) -> Iterable[Any]:
        for row, key in zip(rows, keys, strict=True):
            self.replay.visit(row, key, self.fresh)
            yield self.replay.run_values

    def _run_all(self, problem: Problem) -> list[int]:
        """Make the prediction's runs. Gives the rows in which a site that was kept came after a change."""
        self.replay = replay = Replay(problem, self.posterior, audits=True)
        keys = random_keys(problem.generator("prediction"), replay.count)
        runs = [(run, replay.keeps_late) for run in self._runs(range(replay.count), keys)]
        replay.require_names_matched()
        self.runs = [run for run, _ in runs]
        sets_arguments = bool(problem.do.keys() - replay.sites.keys())
        return [row for row, (_, keeps_late) in enumerate(runs) if keeps_late or sets_arguments]

    def _spread(self, before: Problem, rows: list[int]) -> bool:
        """Make fresh what descends from the fresh and the set sites in these rows. Whether any was new."""
        earlier = self.fresh
        moved, skipped = self.graph.moved(earlier, rows, Replay(before, self.posterior))
        for name in [*moved, *skipped]:
            if (site := self.graph.replay.sites.get(name)) and site.kind == "factor":
                raise ModelError(
                    f"The factor {site.place} bears on sites that would be drawn. Write it with `observe`."
                )
        self.fresh = _earliest(earlier, moved)
        return self.fresh != earlier

    def _histories(
        self, renewed: Replay, old: Mapping[str, np.ndarray], new: Mapping[str, np.ndarray]
    ) -> dict[str, History]:
        sites = {site.name: site for row in renewed.some_rows for site in renewed.visit(row)}
        histories = {}
        for name in sorted(new.keys() & sites.keys() & self.posterior.variables.keys()):
            site, variable, shape = sites[name], self.posterior.variable(name), new[name].shape
            earlier = old.get(name, np.full(variable.shape, np.nan))
            was = variable.axes if earlier.shape == variable.shape else axes(earlier.shape, {})
            histories[name] = History(earlier, was, new[name], axes(shape, site.frames_by_axis(shape)))
            if getattr(site.family, "marginalises_missing", False) and histories[name].asks_for_gaps:
                raise unfilled(name, "a sequence in a model that branches in Python")
        return histories

    def _renew(self, new: Replay, repeated: set[str]) -> None:
        """New rows are fresh, as is what the data changes and no evidence bears on. Forecasts keep a past."""
        variables, seen, graph = self.posterior.variables, self.fresh, self.graph
        seen_axes = (axis for name in seen for axis in variables[name].axes)
        rows = {axis.name for axis in seen_axes if axis.name and not (axis.is_time or axis.labels)}
        changed = _earliest(*(graph.differences(row, new.visit(row))[0] for row in new.some_rows))
        sites = {name: new.sites[name] for name in graph.random() if name in new.sites}
        series = forecast_series((variables[name].axes, site) for name, site in sites.items())
        rows -= {frame.name for site in series for frame in site.frames}
        self.steps = {
            name: variables[name].shape[0]
            for name, site in sites.items()
            if site.steps and site.time_shape[0] > variables[name].shape[0]
        }
        fresh = dict(seen)
        for name in graph.random():
            is_row = any(axis.name in rows and axis.labels is None for axis in variables[name].axes)
            if name in seen:
                if name in self.steps and graph.reached(name):
                    fresh[name] = self.steps[name]
                elif series and name in repeated and graph.reached(name) - {name}:
                    del fresh[name]
            elif is_row or (name in changed and not graph.reached(name) & {*seen, *graph.factors()}):
                fresh[name] = 0
        self.fresh = fresh

    def _supplied(self, asked: Problem, seen: list[str], new: Mapping[str, History]) -> set[str]:
        """The observed sites that new data gives as covariates or history, and that so keep their values."""
        graph, rows = self.graph, self.graph.replay.some_rows
        given = [name for name in seen if name in new and not new[name].gaps.all()]
        if not (given and any(graph.moved(dict.fromkeys(given, 0), rows))):
            return set()
        changed = {*asked.given, *asked.do}.union(*map(graph.reached, asked.do))
        supplied = {
            name
            for name in given
            if name not in changed and (reached := graph.reached(name))
            # A whole series that only its own later steps read is the outcome.
            if reached != {name} or new[name].gaps.any()
        }
        unpadded = {name for name in supplied if not (name in self.steps and new[name].is_padded)}
        for cause, step in _earliest(self.fresh, self.steps).items():
            exposed = unpadded if step == self.steps.get(cause) else supplied
            if effects := cause not in supplied and exposed and sorted(graph.reached(cause) & exposed):
                raise confounded(effects[0], [cause])
        for name in sorted(supplied):
            history, keeps_steps = new[name], self.fresh.get(name) != 0
            for reader in graph.reached(name) & supplied:
                history.require_informed(name, history.unchanged & keeps_steps, new[reader])
                # A replay keeps the fitted steps of all the units, or of none.
                if keeps_steps and (history.gaps & history.fitted & ~history.unchanged).any():
                    raise unfilled(name, "a changed history in a model that branches in Python")
        return supplied


class _Stirred(Replay):
    """Draws a finite site's possible values evenly, so that what a rare one changes shows too."""

    def sample(self, site: Site, words: np.ndarray) -> np.ndarray:
        usual, span = super().sample(site, words), finite_range(site.law.support)
        if not span or site.event_dim:
            return usual
        even = np.random.default_rng(words).integers(span.start, span.stop, site.shape)
        return np.where(np.asarray(replace(site, value=even).log_prob()) > -np.inf, even, usual)


class _Dependence:
    """Compares runs with those of the draws themselves. `problem` has the fitted data, but sees nothing."""

    def __init__(self, problem: Problem, posterior: Posterior) -> None:
        self.replay, self.stirred = Replay(problem, posterior), _Stirred(problem, posterior)
        self.keys = random_keys(problem.generator("dependence"), self.replay.count)
        self.usual = cache(lambda row: _terms(self.replay.visit(row)))
        self.reached = cache(self._reached)
        # Each site is met in some draw that has it.
        optional = (name for name, variable in posterior.variables.items() if variable.is_optional)
        lacking = (np.isnan(self.replay.values(name)).reshape(self.replay.count, -1) for name in optional)
        for row in {0, *(int(each.all(1).argmin()) for each in lacking)}:
            self.usual(row)

    def random(self) -> list[str]:
        sites = self.replay.sites.items()
        return [name for name, site in sites if site.kind == "sample" and name in self.replay.variables]

    def factors(self) -> list[str]:
        return [name for name, site in self.replay.sites.items() if site.kind == "factor"]

    def differences(self, row: int, sites: list[Site]) -> tuple[Steps, set[str]]:
        """The sites whose terms are not those of the draw's own run, and those that only one run has."""
        usual, terms = self.usual(row), _terms(sites)
        moved = (
            {place[0]: step}
            for place, (step, term) in terms.items()
            if place in usual and usual[place][1] != term
        )
        return _earliest(*moved), {name for name, _ in usual.keys() ^ terms.keys()}

    def moved(self, fresh: Steps, rows: list[int], replay: Replay | None = None) -> tuple[Steps, set[str]]:
        """The `differences` that follow when the `fresh` sites are drawn, and then whatever they move."""
        moved: Steps = {}
        skipped: set[str] = set()
        while True:
            before = _earliest(fresh, moved)
            for row in rows:
                sites = (replay or self.stirred).visit(row, self.keys[row], _earliest(fresh, moved))
                found, absent = self.differences(row, sites)
                moved, skipped = _earliest(moved, found), skipped | absent
            if _earliest(fresh, moved) == before:
                return moved, skipped

    def _reached(self, name: str) -> set[str]:
        with suppress(ModelError):  # a prior that cannot be drawn from must have been fitted to something
            moved, skipped = self.moved({name: 0}, self.replay.some_rows)
            return {*moved, *skipped}
        return set(self.replay.sites)


def _terms(sites: list[Site]) -> Mapping[tuple[str, Any], tuple[int, Any]]:
    """Each site's step, and what tells its distribution or factor from any other."""
    return {
        (site.stands_for or site.name, site.steps): (
            first_step(site),
            fingerprint(site.value if site.kind == "factor" else site.law),
        )
        for site in sites
    }


def _earliest(*steps: Steps) -> Steps:
    merged: dict[str, int] = {}
    for each in steps:
        merged |= {name: min(step, merged.get(name, step)) for name, step in each.items()}
    return merged
