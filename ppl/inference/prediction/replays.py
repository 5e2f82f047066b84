"""Running a model that has no single trace on the draws of its posterior."""

import math
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from ppl.handlers import Site
from ppl.handlers.named import ByName
from ppl.inference.prediction.histories import label_places
from ppl.inference.problem import Problem
from ppl.inference.reexecution import Abandoned, Runner, Weigher, fingerprint, has_summed_gaps, imputed
from ppl.inference.variables import axes
from ppl.program.reading import ContinuousControlFlow, RandomControlFlow
from ppl.results import Posterior, Variable

BRANCHES = RandomControlFlow, ContinuousControlFlow
Steps = Mapping[str, int]  # sites, each from a step of its scan on, and otherwise from 0
_SOME_ROWS = 32


class Replay(Weigher):
    """Sites take their values from one draw. Those that are `fresh`, and what the draw lacks, are drawn.

    Only the problem's own `given` is weighed.
    """

    def __init__(self, problem: Problem, posterior: Posterior, audits: bool = False) -> None:
        super().__init__(problem)
        self.problem, self.variables, self.audits = problem, posterior.variables, audits
        self.values = cache(posterior.values)
        self.layout = self.values(next(iter(self.variables))).shape[:2]
        self.count = math.prod(self.layout)
        self.some_rows = np.random.default_rng(0).permutation(self.count)[:_SOME_ROWS].tolist()
        self.kept: dict[str, None] = {}  # over all runs, as are the next two
        self.drawn: dict[str, None] = {}
        self.misfits: dict[str, Site] = {}  # drawn for having another shape than they had
        self._valid: set[Any] = set()

    def visit(self, row: int, key: Any = (0, 0), fresh: Steps | None = None) -> list[Site]:
        """The random sites and factors, as they came. The `key` and a site's name decide its noise."""
        self.place, self.key, self.fresh = divmod(row, self.layout[1]), key, fresh or {}
        self.visited: list[Site] = []
        self.log_weight, self.has_drawn, self.keeps_late = 0.0, False, False
        with suppress(Abandoned):
            self.execute()
        return self.visited

    def decide(self, site: Site) -> Site:
        self.visited.append(site := super().decide(site))
        return site

    def draw(self, site: Site) -> np.ndarray:
        known = self._known(site)
        unknown = np.isnan(known)
        if not unknown.all():
            self.kept[site.name] = None
            self.keeps_late |= self.has_drawn or self.last_intervened is not None
        if not unknown.any():
            return known
        self.drawn[site.name], self.has_drawn = None, True
        if (law := hash(fingerprint(site.law))) not in self._valid:
            self.require_drawable(site)
            self._valid.add(law)
        own = zlib.crc32(repr((site.stands_for or site.name, site.steps)).encode())
        words = np.array([self.key[0], self.key[1] ^ own], np.uint32)
        return np.where(unknown, (imputed if has_summed_gaps(site) else self.sample)(site, words), known)

    def sample(self, site: Site, words: np.ndarray) -> np.ndarray:
        return np.asarray(self.drawn_from(site.law, words, 1))[0]

    def _known(self, site: Site) -> np.ndarray:
        """What the site keeps of the draw, with NaN elsewhere. A natural value has that of its site."""
        nothing = np.full(site.shape, np.nan)
        variable = self.variables.get(site.name) or self.variables.get(site.stands_for or "")
        if (
            variable is None
            or site.name in self.problem.do
            or first_step(site) >= self.fresh.get(variable.name, math.inf)
            or any(step >= size for step, size in zip(site.steps, variable.shape, strict=False))
        ):
            return nothing
        value = np.asarray(self.values(variable.name)[(*self.place, *site.steps[: len(variable.shape)])])
        if variable.is_optional and np.isnan(value).all():
            return nothing
        if value.ndim:
            value = _matched(value, variable, site)
        if value.shape == site.shape:
            return value
        self.misfits[variable.name] = site
        return nothing

    def weigh(self, site: Site) -> None:
        if site.observed and (site.stands_for or site.name) in self.problem.given:
            super().weigh(site)

    def add(self, log_weight: float, place: str) -> None:
        self.log_weight += log_weight
        if self.log_weight == -np.inf:
            raise Abandoned

    def unmatched(self, handler: ByName, names: list[str]) -> None:
        """Evidence that the posterior has learnt from already asks nothing of a new run."""
        Runner.unmatched(self, handler, names)
        super().unmatched(handler, [name for name in names if name in self.problem.given])

    def _choices(self) -> set[tuple[Any, ...]]:
        return super()._choices() if self.audits else set()


def _matched(value: np.ndarray, variable: Variable, site: Site) -> np.ndarray:
    """One step's value without the padding of larger runs, in the order of the site's labels."""
    if variable.is_optional:
        value = value[tuple(map(slice, np.argwhere(~np.isnan(value)).max(0) + 1))]
    shape, scans = site.time_shape + site.shape, len(site.steps)
    pairs = zip(variable.axes[scans:], axes(shape, site.frames_by_axis(shape))[scans:], strict=False)
    for position, (was, now) in enumerate(pairs):
        if was.labels and now.labels and was.labels != now.labels and was.size == value.shape[position]:
            value = np.insert(value.astype(float), was.size, np.nan, position)
            value = value.take(label_places(was, now), position)
    return value


def first_step(site: Site) -> int:
    return site.steps[0] if site.steps else 0


def stacked(parts: Iterable[tuple[Site, Any]]) -> dict[str, np.ndarray]:
    """Arrays by site, with those of a scan's steps along leading axes."""
    lists: dict[str, tuple[Site, list[Any]]] = {}
    for site, part in parts:
        lists.setdefault(site.name, (site, []))[1].append(part)
    return {
        name: np.reshape(steps, (*site.time_shape, *np.shape(steps[0])))
        for name, (site, steps) in lists.items()
        if len(steps) == math.prod(site.time_shape)
    }


def observations(problem: Problem, posterior: Posterior) -> dict[str, np.ndarray]:
    """What was seen of each site. A model that branches shows that in some of the posterior's draws."""
    with suppress(*BRANCHES):
        nodes = problem.program.nodes.items()
        return {name: node.observation for name, node in nodes if node.observation is not None}
    replay, seen = Replay(problem, posterior), dict[str, np.ndarray]()
    for row in replay.some_rows:
        seen |= stacked((site, site.observation) for site in replay.visit(row) if site.observed)
    return seen
