"""Proposals from a model that branches on its sites, one run at a time."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.handlers import Site, condition
from ppl.handlers.named import ByName
from ppl.inference.forward import random_keys
from ppl.inference.importance.programs import partly_missing
from ppl.inference.importance.source import Rows
from ppl.inference.problem import Problem
from ppl.inference.reexecution import Runner, _draw
from ppl.results import Variable
from ppl.results.weights import require_usable


class _Impossible(Exception):
    pass


class RunSource(Runner):
    batch, size = 250, 2**12
    description = "from the prior, running the model once for each"
    affordable = 20_000

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.bound)
        self.params: Mapping[str, Any] = {}
        self.is_bounded, self.is_discrete = True, False
        self.weighed: dict[str, None] = {}
        self.lock = threading.Lock()

    @property
    def evidence(self) -> list[str]:
        return list(self.weighed)

    def propose(self, count: int, generator: np.random.Generator) -> tuple[np.ndarray, Rows]:
        log_weights, runs = np.full(count, -np.inf), np.empty(count, object)
        with self.lock:
            self.generator = generator
            for row in range(count):
                self.log_weight = 0.0
                with suppress(_Impossible):
                    runs[row] = self.execute()
                    log_weights[row] = self.log_weight
        return log_weights, {"runs": runs}

    def completed(self, rows: Rows, count: int) -> tuple[Mapping[str, Variable], Mapping[str, np.ndarray]]:
        self.require_names_matched()
        variables, columns = self.columns(list(rows["runs"]))
        return variables, {name: column[None] for name, column in columns.items()}

    def decide(self, site: Site) -> Site:
        if site.kind == "sample":
            self.require_valid(site)
        if site.value is not None:
            return self._weighed(site, site.log_prob())
        unseen = np.isnan(site.observation) if site.observed else np.ones(site.shape, bool)
        events = tuple(range(-site.event_dim, 0))
        if (unseen.any(events) != unseen.all(events)).any():
            raise partly_missing(site)
        drawn = site.filled(_draw(site.law, random_keys(self.generator, 1)[0]))
        site = replace(site, value=np.asarray(drawn.value, site.dtype))
        if unseen.all() and site.scale is None and site.mask is None:
            return site
        return self._weighed(
            site, site.log_prob() - np.where(unseen.all(events), site.law.log_prob(site.value), 0)
        )

    def unmatched(self, handler: ByName, names: list[str]) -> None:
        """A run that lacks a site cannot be one in which it was seen."""
        super().unmatched(handler, names)
        if isinstance(handler, condition) and (absent := [n for n in names if handler.values[n] is not None]):
            self.weighed.update(dict.fromkeys(absent))
            raise _Impossible

    def _weighed(self, site: Site, terms: Any) -> Site:
        self.weighed[site.name] = None
        self.is_bounded &= site.kind == "sample" and site.law.support.is_discrete and site.scale is None
        self.log_weight += float(np.sum(terms))
        if self.log_weight == -np.inf:
            raise _Impossible
        require_usable([self.log_weight], f" at the site {site.place}")
        return site
