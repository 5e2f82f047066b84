"""Exact inference by running the model once for each combination of its choices."""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ppl.core.errors import ImpossibleEvidence, ModelError, TooLarge
from ppl.core.names import listing
from ppl.distributions.arrays import jit_for_now
from ppl.handlers import Site, condition
from ppl.handlers.named import ByName
from ppl.inference.problem import Problem
from ppl.inference.reexecution import Run, Runner, has_summed_gaps
from ppl.results.cases import WeightedPosterior

_WINDOW = 64  # values of a large support that are opened at a time
_MOST_EVENTS = 2**16
_SETBACK = math.log(1e3)  # how far a run may fall behind the likeliest waiting one before it waits too
_PATIENCE = (
    20  # with weights that can exceed one, this share of the budget is spent before any run is left out
)


class Unlistable(ModelError):
    """Some run of the model draws a site whose values cannot be listed, so it must be sampled."""


class _Abandoned(BaseException):
    """Ends a run. It is no `Exception`, so that a model's own `except` lets it through."""


class _Enumerator(Runner):
    """A run replays a prefix of decisions, then takes each choice's likeliest option and queues the rest.

    A decision is a chosen value with its log probability, or the log weight of evidence, so that replaying
    computes neither again.
    """

    def __init__(self, problem: Problem, budget: int) -> None:
        super().__init__(problem.bound)
        self.budget, self.visits = budget, 0
        self.order = itertools.count()
        self.waiting: list[tuple[float, int, tuple[Any, ...]]] = [(0.0, -1, ())]
        self.is_bounded = True  # whether every weight so far was a probability
        self.weighed: dict[str, None] = {}  # the names of the evidence
        self.over_values = jit_for_now(_over_values, 0)

    def next_run(self) -> tuple[Run, float, float] | None:
        """The values, log prior and log weight of the likeliest waiting run, if it gets to its end."""
        cost, _, prefix = heapq.heappop(self.waiting)
        self.decisions, self.position = list(prefix), 0
        self.log_prior, self.log_weight = -cost, 0.0
        try:
            return self.execute(), self.log_prior, self.log_weight
        except _Abandoned:
            return None

    def decide(self, site: Site) -> Site:
        self.visits += 1
        if self.visits > self.budget:
            raise TooLarge(
                f"Enumeration reached its budget of {self.budget} visits to sites, with "
                f"{len(self.waiting)} runs still to try. Raise `ppl.Enumerate(budget=)`, or replace `if` by "
                "`jnp.where` and bound counts with `dist.Truncated`, so that elimination can run the model."
            )
        is_new = self.position >= len(self.decisions)
        if is_new and site.kind == "sample":
            self.require_valid(site)
        if site.value is None or (has_summed_gaps(site) and site.law.support.is_discrete):
            site = replace(site, value=self._choose_value(site))
            is_plain = not site.observed and site.scale is None and site.mask is None
            if is_plain:
                return site
            self.log_weight = self.weight_before
        if self.position >= len(self.decisions):
            self.decisions.append(self._weigh(site))
        self.log_weight += self.decisions[self.position]
        self.position += 1
        return site

    def unmatched(self, handler: ByName, names: list[str]) -> None:
        """A run that lacks a site cannot be one in which it was seen."""
        super().unmatched(handler, names)
        if isinstance(handler, condition) and (absent := [n for n in names if handler.values[n] is not None]):
            self.weighed.update(dict.fromkeys(absent))
            raise _Abandoned

    def _weigh(self, site: Site) -> float:
        self.is_bounded &= site.kind == "sample" and site.law.support.is_discrete
        self.weighed[site.name] = None
        log_weight = float(np.sum(site.log_prob()))
        if math.isnan(log_weight) or log_weight == math.inf:
            raise ModelError(
                f"The site {site.place} has the log weight {log_weight}. Check how it is computed."
            )
        if log_weight == -math.inf:
            raise _Abandoned
        return log_weight

    def _choose_value(self, site: Site) -> np.ndarray:
        support = site.law.support
        if not support.is_discrete or support.bounds is None or np.isinf(support.bounds[0]).any():
            raise Unlistable(
                f"Enumeration cannot list the values of {site.place}, which are {support}. Choose with "
                "`jnp.where` in place of `if`, so that `ppl.NUTS()` can run the model, or use `ppl.SMC()`."
            )
        self.weight_before = self.log_weight
        self.is_bounded &= site.law.is_proper
        value = np.zeros(site.shape, site.dtype)
        unseen = np.ones(site.shape, bool)
        if site.observed:
            unseen = np.isnan(site.observation)
            value[~unseen] = site.observation[~unseen]
        for index in np.ndindex(site.law.batch_shape):
            if unseen[index].any():
                value[index] = self._choose_event(site, index, value[index], unseen[index])
        return value

    def _choose_event(self, site: Site, index: tuple[int, ...], seen: Any, unseen: Any) -> Any:
        window, value = 0, None
        while value is None:
            if self.position >= len(self.decisions):
                self._branch(_options(site, index, seen, unseen, window, self.over_values))
            value, log_prob = self.decisions[self.position]
            self.position += 1
            window += 1
        self.log_weight += log_prob
        return value

    def _branch(self, options: list[tuple[Any, float]]) -> None:
        last = self.decisions[-1] if self.decisions else None
        opened = last[1] if isinstance(last, tuple) and last[0] is None else 0.0  # the mass of this window on
        options = sorted(
            (option for option in options if option[1] > -math.inf), key=lambda option: -option[1]
        )
        base = self.log_prior - opened
        goes_on = options and (not self.waiting or base + options[0][1] > -self.waiting[0][0] - _SETBACK)
        for option in options[1:] if goes_on else options:
            heapq.heappush(self.waiting, (-base - option[1], next(self.order), (*self.decisions, option)))
        if not goes_on:
            raise _Abandoned
        self.decisions.append(options[0])
        self.log_prior = base + options[0][1]


def _options(
    site: Site, index: Any, seen: Any, unseen: Any, window: int, over_values: Callable[..., Any]
) -> list[tuple[Any, float]]:
    """The values of one event with their log probabilities. None stands for all those of later windows."""
    low, high = (np.broadcast_to(end, site.shape)[index] for end in site.law.support.bounds or ())
    if site.event_dim:
        spans = np.where(unseen, high - low + 1, 1)
        if np.prod(spans, dtype=float) > _MOST_EVENTS:
            raise TooLarge(f"The site {site.place} has too many values to list. Put its elements in a plate.")
        offsets = (
            np.indices(spans.ravel().astype(int).tolist()).reshape(spans.size, -1).T.reshape(-1, *spans.shape)
        )
        values, more = np.where(unseen, low + offsets, seen), False
    else:
        start = int(low) + window * _WINDOW
        is_small = high - low < _MOST_EVENTS
        values, more = np.arange(start, int(high) + 1 if is_small else start + _WINDOW), not is_small
    values = values.astype(site.dtype)
    tried = np.expand_dims(values, tuple(range(1, 1 + len(index))))
    log_probs = np.asarray(over_values("log_prob", site.law, tried))[:, *index].tolist()
    options = list(zip(values, log_probs, strict=True))
    if more:
        options.append((None, float(np.asarray(over_values("log_sf", site.law, tried[-1:]))[0, *index])))
    return options


def _over_values(method: str, distribution: Any, values: Any) -> Any:
    def one(value: Any) -> Any:
        return getattr(distribution, method)(jax.numpy.broadcast_to(value, distribution.shape))

    return jax.vmap(one)(values)


def enumerate_runs(problem: Problem, budget: int, tolerance: float) -> WeightedPosterior:
    enumerator = _Enumerator(problem, budget)
    runs, log_weights = [], []
    log_evidence, log_likeliest, left_out = -math.inf, 0.0, 0.0
    while enumerator.waiting:
        if outcome := enumerator.next_run():
            run, log_prior, log_weight = outcome
            runs.append(run)
            log_weights.append(log_weight)
            log_evidence = float(np.logaddexp(log_evidence, log_weight))
            log_likeliest = max(log_likeliest, log_weight - log_prior)
        if runs and enumerator.waiting and (enumerator.is_bounded or enumerator.visits > budget / _PATIENCE):
            log_share = (
                math.log(len(enumerator.waiting)) - enumerator.waiting[0][0] + log_likeliest - log_evidence
            )
            if log_share < 0 and (left_out := math.exp(log_share)) < tolerance:
                break
    enumerator.require_names_matched()
    if not runs:
        raise ImpossibleEvidence(
            f"The evidence is impossible: every run of the model gives probability zero to what was seen of "
            f"{listing(enumerator.weighed)}. Correct or drop that evidence."
        )
    variables, columns = enumerator.columns(runs)
    explanation = [f"The model was run to its end in {len(runs)} ways."]
    if enumerator.waiting:
        assumption = (
            "" if enumerator.is_bounded else ", if none has a higher likelihood than those that were run"
        )
        explanation.append(f"The runs left out weigh less than {left_out:.1e} of the evidence{assumption}.")
    return WeightedPosterior(
        variables=variables,
        columns=columns,
        log_weights=np.array(log_weights),
        seed=problem.entropy,
        explanation=tuple(explanation),
    )
