"""A posterior that is exact for each question that fits in memory, and turns to a sampler for the others."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.core.errors import TooLarge
from ppl.core.records import Mode
from ppl.results import Posterior
from ppl.results.posterior import Assignments, Element, Marginal, Outcomes

_REASON = "Some questions were too large for exact inference, so Gibbs sampling answered those."


@dataclass(eq=False, repr=False, kw_only=True)
class FallbackPosterior(Posterior):
    """Once `sample` has run, the diagnostics are its own. No sampler stands in for the mode or the evidence."""

    exact: Posterior
    sample: Callable[[], Posterior]

    @cached_property
    def sampled(self) -> Posterior:
        sampled = self.sample()
        self.explanation = (*self.explanation, _REASON, *sampled.explanation)
        self.diagnostics = sampled.diagnostics
        return sampled

    def _ask(self, question: str, *arguments: Any) -> Any:
        try:
            return getattr(self.exact, question)(*arguments)
        except TooLarge:
            pass  # so that a fault in the sampler does not look like a consequence
        return getattr(self.sampled, question)(*arguments)

    def marginal(self, name: str, *others: str) -> Marginal:
        return self._ask("marginal", name, *others)

    def marginals(self, names: Iterable[str] | None = None) -> dict[str, Marginal]:
        return self._ask("marginals", None if names is None else self._reported(names))

    def mean(self, name: str) -> np.ndarray:
        return self._ask("mean", name)

    def sd(self, name: str) -> np.ndarray:
        return self._ask("sd", name)

    def quantile(self, name: str, q: ArrayLike) -> np.ndarray:
        return self._ask("quantile", name, q)

    def values(self, name: str) -> np.ndarray:
        return self._ask("values", name)

    def outcomes(self, elements: Sequence[Element]) -> Outcomes:
        return self._ask("outcomes", elements)

    def monte_carlo_statistics(self, name: str) -> dict[str, np.ndarray]:
        return self._ask("monte_carlo_statistics", name)

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        return self.exact.mode(names)

    def filtered(self, name: str) -> Any:
        return self.exact.filtered(name)

    def update(self, data: Any = None, *, given: Assignments | None = None) -> Posterior:
        return self.exact.update(data, given=given)

    @property
    def log_evidence(self) -> Any:
        return self.exact.log_evidence

    def __getattr__(self, name: str) -> Any:
        """What else the exact posterior offers, such as `bytes_needed`."""
        if name == "exact":  # not set yet, as while a copy is made
            raise AttributeError(name)
        return getattr(self.exact, name)
