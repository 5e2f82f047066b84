"""A posterior that is exact for each question that fits in memory, and turns to a sampler for the others."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.core.errors import TooLarge
from ppl.core.records import Mode
from ppl.results import Posterior
from ppl.results.posterior import Assignments, Element, Marginal, Outcomes

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_REASON = "But some questions were too large for exact inference, so Gibbs sampling answered those."


@dataclass(eq=False, repr=False, kw_only=True)
class FallbackPosterior(Posterior):
    """Once `sample` has run, the diagnostics are its own. Modes and the evidence are exact or refused."""

    preferred: Posterior  # the exact one
    sample: Callable[[], Posterior]
    _too_wide: tuple[frozenset[int], ...] = ()  # the parts of the graph that questions have failed on

    @classmethod
    def around(cls, exact: Posterior, sample: Callable[[], Posterior]) -> FallbackPosterior:
        return cls(
            variables=exact.variables,
            explanation=exact.explanation,
            diagnostics=exact.diagnostics,
            params=exact.params,
            origin=exact.origin,
            preferred=exact,
            sample=sample,
        )

    @cached_property
    def sampled(self) -> Posterior:
        sampled = self.sample()
        self.explanation = (*self.explanation, _REASON, *sampled.explanation)
        self.diagnostics = sampled.diagnostics
        return sampled

    def marginal(self, name: str, *others: str) -> Marginal:
        return self._ask((name, *others), "marginal", name, *others)

    def marginals(self, names: Iterable[str] | None = None) -> dict[str, Marginal]:
        chosen = None if names is None else self._reported(names)
        return self._ask(chosen or (), "marginals", chosen)

    def mean(self, name: str) -> np.ndarray:
        return self._ask([name], "mean", name)

    def sd(self, name: str) -> np.ndarray:
        return self._ask([name], "sd", name)

    def quantile(self, name: str, q: ArrayLike) -> np.ndarray:
        return self._ask([name], "quantile", name, q)

    def outcomes(self, elements: Sequence[Element]) -> Outcomes:
        return self._ask((), "outcomes", elements)

    def monte_carlo_statistics(self, name: str) -> dict[str, np.ndarray]:
        source = self.sampled if self._has_failed([name]) else self.preferred
        return source.monte_carlo_statistics(name)

    def values(self, name: str) -> np.ndarray:
        self.variable(name)
        return self._drawer.values(name)

    @cached_property
    def _drawer(self) -> Posterior:
        """One source for the draws of all sites, so that they are joint."""
        with suppress(TooLarge):
            self.preferred.values(next(iter(self._reported(None) or self.variables)))
            return self.preferred
        return self.sampled

    def _ask(self, names: Sequence[str], question: str, *arguments: Any) -> Any:
        """Planning in vain is slow, so it is not tried again where a single site has failed."""
        if not self._has_failed(names):
            try:
                return getattr(self.preferred, question)(*arguments)
            except TooLarge:
                pass  # and a fault in the sampler will not look like its consequence
            if len(names) == 1 and (parts := self._parts(names)):
                self._too_wide += (parts,)
        return getattr(self.sampled, question)(*arguments)

    def _has_failed(self, names: Sequence[str]) -> bool:
        return bool(self._too_wide) and any(map(self._parts(names).issuperset, self._too_wide))

    def _parts(self, names: Sequence[str]) -> frozenset[int]:
        from ppl.inference.gibbs.sampling import GibbsPosterior

        return self.sampled.parts(names) if isinstance(self.sampled, GibbsPosterior) else frozenset()

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        return self.preferred.mode(names)

    def filtered(self, name: str) -> Any:
        return self.preferred.filtered(name)

    def update(self, data: Any = None, *, given: Assignments | None = None) -> Posterior:
        return self.preferred.update(data, given=given)

    @property
    def log_evidence(self) -> Any:
        return self.preferred.log_evidence

    def __getattr__(self, name: str) -> Any:
        """What else the exact posterior offers, such as `bytes_needed`."""
        if name == "preferred":  # not set yet, as while a copy is made
            raise AttributeError(name)
        return getattr(self.preferred, name)
