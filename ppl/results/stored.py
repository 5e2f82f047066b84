"""A posterior that was read from a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.results.cases import SampledPosterior
from ppl.results.diagnostics import Diagnostics
from ppl.results.posterior import Evidence, Marginal

LEVELS = (0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975)  # of the quantiles that are stored


@dataclass(frozen=True, kw_only=True)
class StoredDiagnostics(Diagnostics):
    """The measurements of whichever engine ran, as attributes."""

    measurements: Mapping[str, Any] = field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["measurements"][name]
        except KeyError:
            raise AttributeError(name) from None


@dataclass(eq=False, repr=False, kw_only=True)
class StoredPosterior(SampledPosterior):
    """`answers` holds, by site, what an exact or weighted posterior knew better than its draws show.

    `record` is the run's seed, engine, settings and versions, and `question` what it was asked.
    """

    answers: Mapping[str, Mapping[str, Any]]
    record: Mapping[str, Any]
    question: Mapping[str, Any]
    seen: Evidence

    def marginal(self, name: str, *others: str) -> Marginal:
        known = self.answers.get(name, {})
        return (
            dict(known["marginal"]) if "marginal" in known and not others else super().marginal(name, *others)
        )

    def mean(self, name: str) -> np.ndarray:
        known = self.answers.get(name, {})
        return known["mean"].copy() if "mean" in known else super().mean(name)

    def sd(self, name: str) -> np.ndarray:
        known = self.answers.get(name, {})
        return known["sd"].copy() if "sd" in known else super().sd(name)

    def quantile(self, name: str, q: ArrayLike) -> np.ndarray:
        known = self.answers.get(name, {})
        if "quantiles" in known and np.isin(q, LEVELS).all():
            return known["quantiles"].take(np.searchsorted(LEVELS, np.asarray(q)), 0)
        return super().quantile(name, q)

    def monte_carlo_statistics(self, name: str) -> dict[str, np.ndarray]:
        known = self.answers.get(name, {})
        return dict(known["statistics"]) if "statistics" in known else super().monte_carlo_statistics(name)

    def pointwise(self, most: float, predictive: bool) -> Evidence:
        is_whole = self.seen.observed.keys() == self.seen.log_likelihood.keys()
        return self.seen if is_whole or self.origin is None else super().pointwise(most, predictive)
