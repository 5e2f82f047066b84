"""Posteriors that hand each question to whichever other posterior knows the answer."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ppl.results.posterior import Element, Marginal, Outcomes, Posterior


class Delegating(Posterior):
    @abstractmethod
    def _knower(self, *names: str) -> Posterior:
        """The posterior that answers for these sites together."""

    def marginal(self, name: str, *others: str) -> Marginal:
        return self._knower(name, *others).marginal(name, *others)

    def mean(self, name: str) -> np.ndarray:
        return self._knower(name).mean(name)

    def sd(self, name: str) -> np.ndarray:
        return self._knower(name).sd(name)

    def quantile(self, name: str, q: ArrayLike) -> np.ndarray:
        return self._knower(name).quantile(name, q)

    def values(self, name: str) -> np.ndarray:
        return self._knower(name).values(name)

    def outcomes(self, elements: Sequence[Element]) -> Outcomes:
        return self._knower(*(name for name, _ in elements)).outcomes(elements)

    def monte_carlo_statistics(self, name: str) -> dict[str, np.ndarray]:
        return self._knower(name).monte_carlo_statistics(name)
