"""A posterior that was read from a file."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.core.errors import ModelError, warn
from ppl.core.names import listing
from ppl.core.records import Mode
from ppl.results.cases import SampledPosterior, WeightedPosterior
from ppl.results.diagnostics import Diagnostics
from ppl.results.posterior import Element, Evidence, Marginal, Outcomes, Posterior

LEVELS = (0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975)  # of the quantiles that are stored
_REMEDY = "An exact posterior is solved again if it is loaded with its model: `ppl.load(path, model)`."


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

    `record` is the run's seed, engine, settings and versions, and `question` what it was asked. `joint` is
    the whole of a small exact posterior: each case's value of the unobserved sites, and its probability.
    """

    answers: Mapping[str, Mapping[str, Any]]
    was_exact: bool
    joint: tuple[Mapping[str, np.ndarray], np.ndarray] | None
    record: Mapping[str, Any]
    question: Mapping[str, Any]
    seen: Evidence

    def values(self, name: str) -> np.ndarray:
        if name in self.variables and name not in self.arrays:
            raise ModelError(
                f"The file has each row's marginal of {name!r}, but no draws. Call `ppl.infer_rows`."
            )
        return super().values(name)

    def marginal(self, name: str, *others: str) -> Marginal:
        known = self.answers.get(name, {})
        if "marginal" in known and not others:
            return deepcopy(known["marginal"])
        return self._source([name, *others]).marginal(name, *others)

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
        return self._source([name]).quantile(name, q)

    def outcomes(self, elements: Sequence[Element]) -> Outcomes:
        if not elements:
            return Outcomes([], np.ones(1), self.was_exact)
        name, position = elements[0]
        variable, marginal = self.variable(name), self.answers.get(name, {}).get("marginal")
        if self.was_exact and len(elements) == 1 and marginal and len(marginal) == len(variable.values or ()):
            probs = np.array([np.ravel(each)[position] for each in marginal.values()])
            return Outcomes([np.array(variable.values)], probs, exact=True)
        return self._source([name for name, _ in elements]).outcomes(elements)

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        if self.was_exact and self.joint is None:
            raise ModelError(f"The file does not hold the mode. {_REMEDY}")
        return self._source([]).mode(names)

    def filtered(self, name: str) -> Any:
        self.variable(name)
        raise ModelError(f"The file does not hold the filter for {name!r}. {_REMEDY}")

    def monte_carlo_statistics(self, name: str) -> dict[str, np.ndarray]:
        known = self.answers.get(name, {})
        return dict(known["statistics"]) if "statistics" in known else super().monte_carlo_statistics(name)

    def pointwise(self, most: float, predictive: bool) -> Evidence:
        is_whole = self.seen.observed.keys() == self.seen.log_likelihood.keys()
        return self.seen if is_whole or self.origin is None else super().pointwise(most, predictive)

    def _source(self, names: Sequence[str]) -> Posterior:
        """What answers a question that was not stored. Draws never pass for an exact answer."""
        if self.joint is not None:
            columns, probs = self.joint
            constants = {
                name: np.broadcast_to(self.arrays[name][0, 0], (len(probs), *variable.shape))
                for name, variable in self.variables.items()
                if variable.observed
            }
            return WeightedPosterior(
                variables=self.variables,
                columns={**columns, **constants},
                log_weights=np.log(probs) + self.log_evidence,
                seed=0,
            )
        unseen = [name for name in dict.fromkeys(names) if not self.variable(name).observed]
        arrays = {name: self.values(name) for name in names}
        if self.was_exact and unseen:
            warn(
                f"The posterior was exact, but its file can answer this about {listing(unseen)} only from "
                f"draws, with Monte Carlo error. {_REMEDY}"
            )
        return SampledPosterior(variables=self.variables, arrays=arrays)
