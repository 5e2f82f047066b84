"""What the engines that run a model again and again on Python values share."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from ppl.core.errors import ModelError, TooLarge
from ppl.core.names import require_known
from ppl.distributions.arrays import jit_for_now
from ppl.handlers import Site, condition
from ppl.handlers.named import ByName, Reexecution
from ppl.handlers.stack import Forward, isolated
from ppl.handlers.tracing import repeated_name
from ppl.inference.forward import random_keys
from ppl.inference.particles.noise import key_of, sampled
from ppl.inference.problem import Problem
from ppl.inference.variables import axes, listed_values
from ppl.program.faults import distribution_fault, partly_missing
from ppl.program.reading import do_above_factor
from ppl.program.replay import audit_run
from ppl.results import Variable

Run = dict[tuple[str, tuple[int, ...]], Any]  # each site's value at each step
_MOST_SITES_IN_A_RUN = 100_000
_POOL = 32  # numbers drawn at a time
_MOST_REMEMBERED = 1024


class Runner(Reexecution):
    """Runs a model, checking its sites as they come. A subclass decides values and weighs evidence."""

    def __init__(self, model: Callable[[], Any]) -> None:
        self.model = model
        self.sites: dict[str, Site] = {}  # the first seen of each name
        self.unused: dict[str, None] = {}  # names given to handlers that some run lacked
        self.matched: dict[str, None] = {}
        self.gapped: set[str] = set()
        self.audited: set[tuple[Any, ...]] = set()

    def decide(self, site: Site) -> Site:
        """The site with a value, whether it is latent, observed or a factor."""
        raise NotImplementedError

    def execute(self) -> Run:
        self.run_values: Run = {}
        self.locations: dict[tuple[str, tuple[int, ...]], str] = {}
        self.last_intervened: str | None = None
        try:
            with isolated(), self:
                self.model()
        except RecursionError:
            raise TooLarge(
                "The model recurses deeper than Python allows. Check that it ends, or write a loop."
            ) from None
        if not self.audited.issuperset(choices := self._choices()):
            self.audited |= choices
            audit_run(self.model, self.run_values)
        return self.run_values

    def _choices(self) -> set[tuple[Any, ...]]:
        """Indices are audited in each run that first draws some integer at some line, on some path."""
        path = frozenset(self.locations.values())
        drawn = ((self.sites[name], value) for (name, _), value in self.run_values.items())
        return {
            (path, site.location, site.name.rstrip("0123456789"), number)
            for site, value in drawn
            if site.kind == "sample" and value.dtype.kind == "i"
            for number in value.ravel().tolist()
        }

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind in ("param", "subsample"):
            return forward(site)
        key = site.name, site.steps
        if key in self.locations:
            raise repeated_name(site, self.locations[key])
        self.locations[key] = site.location
        if len(self.locations) > _MOST_SITES_IN_A_RUN:
            raise TooLarge(f"One run of the model passed {_MOST_SITES_IN_A_RUN} sites. Check that it ends.")
        if site.kind == "factor" and self.last_intervened:
            raise do_above_factor(self.last_intervened, site.place)
        if site.intervened:
            self.last_intervened = site.name
        if site.kind != "deterministic":
            site = self.decide(site)
        self.sites.setdefault(site.name, site)
        if site.observed and np.isnan(site.observation).any():
            self.gapped.add(site.name)
        if site.kind != "factor":
            self.run_values[key] = np.asarray(site.value)
        return forward(site)

    def unmatched(self, handler: ByName, names: list[str]) -> None:
        self.unused.update(dict.fromkeys(names))
        self.matched.update(handler.seen)

    def require_names_matched(self) -> None:
        require_known(self.unused, self.matched | dict.fromkeys(self.sites))

    def require_valid(self, site: Site) -> None:
        if error := distribution_fault(site, site.law):
            raise error

    def columns(self, runs: Sequence[Run]) -> tuple[dict[str, Variable], dict[str, np.ndarray]]:
        """Each site's description, and its value in each run, with NaN where a run lacks it."""
        entries: dict[str, list[tuple[tuple[int, ...], np.ndarray]]] = {}
        for row, run in enumerate(runs):
            for (name, steps), value in run.items():
                entries.setdefault(name, []).append(((row, *steps), value))
        variables, columns = {}, {}
        for name, placed in entries.items():
            site = self.sites[name]
            shapes = [(*(step + 1 for step in index[1:]), *value.shape) for index, value in placed]
            if len(set(map(len, shapes))) > 1:
                raise ModelError(f"The site {site.place} has different numbers of axes in different runs.")
            shape = tuple(map(max, zip(*shapes, strict=True)))
            column = np.full((len(runs), *shape), np.nan)
            for index, value in placed:
                corner: Any = (*index, *map(slice, value.shape))
                column[corner] = value
            is_integer = all(value.dtype.kind in "biu" for _, value in placed)
            is_optional = bool(np.isnan(column).any())
            columns[name] = column.astype(int) if is_integer and not is_optional else column
            variables[name] = Variable(
                name,
                axes(shape, site.frames_by_axis(shape)),
                listed_values(site, site.law.support if site.kind == "sample" else None),
                site.states,
                observed=site.is_set or (site.observed and name not in self.gapped),
                is_helper=site.stands_for is not None,
                is_integer=is_integer,
                is_optional=is_optional,
            )
        return variables, columns


class Abandoned(BaseException):
    """Ends a run. It is no `Exception`, so that a model's own `except` lets it through."""


class Weigher(Runner):
    """Draws what is unseen from the prior, and hands the log weight of each piece of evidence to `add`."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.bound)
        self.generator = problem.generator("forward")
        self.is_bounded = True  # whether every weight so far was a probability
        self.weighed: dict[str, None] = {}  # the names of the evidence
        self._spare: dict[Hashable, list[np.ndarray]] = {}
        self._log_weights: dict[Hashable, float] = {}

    def add(self, log_weight: float, place: str) -> None:
        """Raises `Abandoned` if the run need not go on."""
        raise NotImplementedError

    def decide(self, site: Site) -> Site:
        if site.value is None:
            value = self.draw(site)
            if site.observed:
                value = np.where(np.isnan(site.observation), value, site.observation)
            site = replace(site, value=np.asarray(value, site.dtype))
            if not site.observed and site.scale is None and site.mask is None:
                return site
        self.weigh(site)
        return replace(site, value=np.asarray(self.draw(site), site.dtype)) if has_summed_gaps(site) else site

    @cached_property
    def drawn_from(self) -> Callable[..., Any]:
        return jit_for_now(_drawn_from, 2)

    def draw(self, site: Site) -> np.ndarray:
        """Most of a draw's cost is the call, so one call makes many, and keeps the rest for the same law."""
        if has_summed_gaps(site):
            return imputed(site, random_keys(self.generator, 1)[0])
        key = fingerprint(site.law)
        if not (spare := self._spare.get(key)):
            self.require_drawable(site)
            count = max(1, _POOL // max(math.prod(site.shape), 1))
            spare = list(np.asarray(self.drawn_from(site.law, random_keys(self.generator, 1)[0], count)))
            _remember(self._spare, key, spare)
        return spare.pop()

    def require_drawable(self, site: Site) -> None:
        self.require_valid(site)
        if not site.law.is_proper:
            raise ModelError(f"The site {site.place} has an improper prior, which cannot be drawn from.")

    def weigh(self, site: Site) -> None:
        self.weighed[site.name] = None
        self.is_bounded &= site.kind == "sample" and site.law.support.is_discrete and site.scale is None
        key = fingerprint((site.distribution, site.value, site.observation, site.scale, site.mask))
        if key not in self._log_weights:
            _remember(self._log_weights, key, self._log_weight(site))
        self.add(self._log_weights[key], site.place)

    def _log_weight(self, site: Site) -> float:
        terms = np.asarray(site.log_prob())
        if site.kind == "factor":
            return float(terms.sum())
        self.require_valid(site)
        unseen = np.isnan(site.observation) if site.observed else np.ones(site.shape, bool)
        if unseen.any() and not np.isnan(site.value).any():  # what was drawn brings its own density
            events = tuple(range(-site.event_dim, 0))
            if (unseen.any(events) != unseen.all(events)).any():
                raise partly_missing(site)
            terms = terms - np.where(unseen.all(events), replace(site, scale=None, mask=None).log_prob(), 0)
        return float(terms.sum())

    def unmatched(self, handler: ByName, names: list[str]) -> None:
        """A run that lacks a site cannot be one in which it was seen."""
        super().unmatched(handler, names)
        if isinstance(handler, condition) and (absent := [n for n in names if handler.values[n] is not None]):
            self.weighed.update(dict.fromkeys(absent))
            self.add(-np.inf, f"{absent[0]!r}, which the run never reached")


def has_summed_gaps(site: Site) -> bool:
    """Whether it is a sequence whose value still has NaN, which its own likelihood leaves out."""
    return site.observed and site.value is not None and bool(np.isnan(site.value).any())


def imputed(site: Site, words: Any) -> np.ndarray:
    sequence: Any = site.family
    return np.asarray(sequence.impute(jax.random.wrap_key_data(words), site.observation))


def fingerprint(tree: Any) -> Hashable:
    leaves, layout = jax.tree.flatten(tree)
    return layout, *((array.shape, array.dtype, array.tobytes()) for array in map(np.asarray, leaves))


def _remember(cache: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    if len(cache) >= _MOST_REMEMBERED:
        cache.clear()
    cache[key] = value


def _drawn_from(distribution: Any, words: Any, count: int) -> Any:
    return sampled(lambda key: distribution.sample(key, (count,)), key_of((words[0], words[1])))


class _Simulator(Weigher):
    def weigh(self, site: Site) -> None:
        if site.kind == "factor":
            raise ModelError(f"Forward draws would ignore the factor {site.place}. Use `ppl.infer`.")


def simulate_runs(problem: Problem, draws: int) -> tuple[dict[str, Variable], dict[str, np.ndarray]]:
    """Prior draws of a model whose control flow is random, as one chain."""
    simulator = _Simulator(problem)
    variables, columns = simulator.columns([simulator.execute() for _ in range(draws)])
    simulator.require_names_matched()
    return variables, {name: column[None] for name, column in columns.items()}
