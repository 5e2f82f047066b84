"""The marginal of each element of a site, as a normal distribution for each discrete case."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ppl.results.variable import quantile_levels

_HALVINGS = 80


class Mixture(NamedTuple):
    """The cases lie along a first axis. A component with no spread is a point."""

    weights: np.ndarray
    means: np.ndarray
    sds: np.ndarray

    def mean(self) -> np.ndarray:
        # About the likeliest component, so that a constant comes out exactly.
        centre = np.take_along_axis(self.means, self.weights.argmax(0)[None], 0)[0]
        return centre + (self.weights * (self.means - centre)).sum(0)

    def sd(self) -> np.ndarray:
        return np.sqrt((self.weights * (self.sds**2 + (self.means - self.mean()) ** 2)).sum(0))

    def quantile(self, q: ArrayLike) -> np.ndarray:
        levels = quantile_levels(q)
        return np.reshape(
            [self._quantile(level) for level in levels.flat], levels.shape + self.means.shape[1:]
        )[()]

    def _quantile(self, level: float) -> np.ndarray:
        """It lies among those of the components."""
        score = NormalDist().inv_cdf(level) if 0 < level < 1 else np.inf * (level - 0.5)
        own = self.means + self.sds * np.where(self.sds > 0, score, 0)
        low = own.min(0, where=self.weights > 0, initial=np.inf)
        high = own.max(0, where=self.weights > 0, initial=-np.inf)
        if len(own) == 1 or level in (0, 1):
            return high if level else low
        high = np.where(self._cdf(low) >= level, low, high)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            is_past = self._cdf(middle) >= level
            low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
        return np.where(
            ((self.sds == 0) & (low < own) & (own <= high)).any(0),
            np.where(own <= high, own, -np.inf).max(0),
            high,
        )

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        spread = ndtr((x - self.means) / np.where(self.sds > 0, self.sds, 1))
        return (self.weights * np.where(self.sds > 0, spread, x >= self.means)).sum(0)
