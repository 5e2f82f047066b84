"""Expectation-maximisation, sped up by squared extrapolation (Varadhan and Roland, 2008)."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ppl.core.errors import warn

Step = Callable[[np.ndarray], tuple[float, np.ndarray]]  # the objective at a point, and the next point

_ROUGH = 1e-6  # the tolerance to which starts are compared


class Ascent(NamedTuple):
    """Where EM ended, and its objective at the start and after each iteration."""

    point: np.ndarray
    history: tuple[float, ...] = ()
    converged: bool = True


class EM(NamedTuple):
    """It stops when an iteration gains less than `tolerance` for each row of the data."""

    restarts: int | None = None
    max_iterations: int = 1000
    tolerance: float = 1e-9
    seed: int | None = 0

    def starts(self, has_hidden: bool) -> int:
        return 1 + (4 * has_hidden if self.restarts is None else self.restarts)

    def run(
        self, step: Step, is_valid: Callable[[np.ndarray], bool], starts: Iterable[np.ndarray], rows: float
    ) -> Ascent:
        """Follow every start roughly, and the best of them to the end."""
        ascents = [Ascent(start) for start in starts]
        if len(ascents) > 1:
            ascents = [
                self._climb(step, is_valid, each, max(_ROUGH, self.tolerance) * rows) for each in ascents
            ]
        best = self._climb(
            step, is_valid, max(ascents, key=lambda each: each.history[-1:]), self.tolerance * rows
        )
        if not best.converged:
            warn(f"EM was still improving after {self.max_iterations} iterations. Raise `max_iterations`.")
        return best

    def _climb(
        self, step: Step, is_valid: Callable[[np.ndarray], bool], start: Ascent, least: float
    ) -> Ascent:
        point, reach = start.point, 4.0
        value, first = step(point)
        history = list(start.history or [value])
        while len(history) <= self.max_iterations:
            plain, second = step(first)
            slope, bend = first - point, second - 2 * first + point
            length = min(reach, np.sqrt(np.vdot(slope, slope) / max(np.vdot(bend, bend), 1e-300)))
            while length > 1 and not is_valid(leap := point + 2 * length * slope + length**2 * bend):
                length /= 2
            leap = leap if length > 1 else second
            value, after = step(leap)
            if value >= plain:
                reach *= 4 if length == reach else 1
            else:
                leap, value, after, reach = first, plain, second, max(2.0, reach / 4)
            gain = value - history[-1]
            if gain >= 0:  # anything else is rounding
                point, first = leap, after
                history.append(value)
            if not gain > least:
                return Ascent(point, tuple(history))
        return Ascent(point, tuple(history), converged=False)
