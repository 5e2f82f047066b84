"""Named sites over the numbered variables of a factor graph, and what their marginals alone can answer."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.core.errors import ModelError
from ppl.results import Posterior, Variable
from ppl.results.variable import quantile_levels

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class DiscreteSite(NamedTuple):
    """A site, and in an array of its shape each element's variable. Code k means `variable.values[k]`."""

    variable: Variable
    ids: np.ndarray

    @property
    def states(self) -> Sequence[Hashable]:
        """What users call each code."""
        return self.variable.states or self.variable.values or ()

    def values(self, codes: Any) -> np.ndarray:
        """What the model calls these codes."""
        return np.asarray(self.variable.values)[codes]


class TabulatedPosterior(Posterior):
    """A posterior that has exact marginals, and so exact means, spreads and quantiles."""

    @abstractmethod
    def _site(self, name: str) -> DiscreteSite: ...

    def mean(self, name: str) -> np.ndarray:
        numbers, probs = self._numbers(name)
        return probs @ numbers

    def sd(self, name: str) -> np.ndarray:
        numbers, probs = self._numbers(name)
        return np.sqrt((probs * (numbers - (probs @ numbers)[..., None]) ** 2).sum(axis=-1))

    def quantile(self, name: str, q: ArrayLike) -> np.ndarray:
        """The least value whose cumulative probability reaches `q`."""
        levels, (numbers, probs) = quantile_levels(q), self._numbers(name)
        levels = levels.reshape(levels.shape + (1,) * probs.ndim)
        reached = (np.cumsum(probs, axis=-1) >= levels * (1 - 1e-12)) & (probs > 0)
        reached &= (levels < 1) | (np.cumsum(probs[..., ::-1] > 0, axis=-1)[..., ::-1] == 1)
        return np.where(reached.any(axis=-1), numbers[reached.argmax(axis=-1)], np.nan)[()]

    def _numbers(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A site's values in ascending order, and their probabilities along a last axis."""
        variable = self._site(name).variable
        numbers = variable.numeric(np.asarray(variable.values))
        order = np.argsort(numbers)
        return numbers[order], np.stack(list(self.marginal(name).values()), axis=-1)[..., order]


def elementwise(sites: Sequence[DiscreteSite]) -> np.ndarray:
    """The variables of some sites side by side, along a last axis."""
    with suppress(ValueError):
        return np.stack(np.broadcast_arrays(*(site.ids for site in sites)), axis=-1)
    shapes = ", ".join(f"{site.variable.name!r} has shape {site.ids.shape}" for site in sites)
    raise ModelError(f"A joint marginal pairs sites element by element, but {shapes}. Use `ppl.query`.")
