"""Bending single coordinates, so that a lopsided posterior looks more Gaussian.

The logarithm of a scale that may be near zero has a long tail on one side and a wall on the other. No one
step suits both. So the sampler moves v, where x = v + amount * hypot(v - centre, width) stretches one side.
"""

from typing import Any, NamedTuple

import numpy as np

from ppl.inference.mcmc.nuts import Point

_AMOUNTS = np.array([0.0, 0.15, 0.3, 0.45, 0.6, 0.75])
_LEAST_SKEWNESS = 0.5
_FEWEST_DRAWS = 200
_MOST_BENT = 16  # so that the product of the slopes cannot underflow


class Skew(NamedTuple):
    """An amount lies between -1 and 1, and at 0 leaves its coordinate as it is."""

    amount: Any
    centre: Any
    width: Any

    @classmethod
    def none(cls, size: int) -> "Skew":
        return cls(np.zeros(size), np.zeros(size), np.ones(size))

    def at(self, v: Any) -> tuple[Any, Any, Any]:
        """x, its slope in v, and the slope of that slope's logarithm. NumPy and JAX can both run this."""
        offset = v - self.centre
        radius = v.__array_namespace__().sqrt(offset**2 + self.width**2)
        slope = 1 + self.amount * offset / radius
        return v + self.amount * radius, slope, self.amount * self.width**2 / (radius**3 * slope)

    def bent(self, points: Point) -> Point:
        """From x to v."""
        offset, room = points.position - self.centre, 1 - self.amount**2
        v = self.centre + (offset - self.amount * np.sqrt(offset**2 + room * self.width**2)) / room
        _, slope, curving = self.at(v)
        return Point(v, points.log_density + np.log(slope).sum(-1), points.gradient * slope + curving)

    def straight(self, points: Point) -> Point:
        """From v to x."""
        x, slope, curving = self.at(points.position)
        return Point(x, points.log_density - np.log(slope).sum(-1), (points.gradient - curving) / slope)


def fit_skew(draws: np.ndarray, gradients: np.ndarray) -> Skew | None:
    """For the most lopsided coordinates, the amounts at which spread times gradient's spread is least."""
    if len(draws) < _FEWEST_DRAWS:
        return None
    with np.errstate(all="ignore"):
        spread = draws.std(0)
        standard = (draws - draws.mean(0)) / spread
        skewness = np.nan_to_num((standard * standard * standard).mean(0))
        columns = np.argsort(-np.abs(skewness))[:_MOST_BENT]
        if not len(columns := columns[np.abs(skewness[columns]) > _LEAST_SKEWNESS]):
            return None
        amounts, width = _AMOUNTS[:, None, None] * np.sign(skewness[columns]), spread[columns] / 1.4
        tried = Skew(amounts, np.median(draws[:, columns], axis=0) - amounts * width, width)
        v, _, slopes = tried.bent(Point(draws[:, columns], 0, gradients[:, columns]))
        best = np.nan_to_num(v.std(1) * slopes.std(1), nan=np.inf).argmin(0)
    skew, chosen = Skew.none(draws.shape[1]), (best, 0, np.arange(len(columns)))
    skew.amount[columns], skew.centre[columns], skew.width[columns] = (
        amounts[chosen],
        tried.centre[chosen],
        width,
    )
    return skew if best.any() else None
