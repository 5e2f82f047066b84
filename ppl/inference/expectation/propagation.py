"""Parallel expectation propagation on matrices."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError

from ppl.inference.expectation.precision import Belief, plan_rounds, stored
from ppl.inference.expectation.quadrature import ACCURACY, POINTS, Moments, Quadrature

_LEAST_CAVITY = 1e-10  # precision, as a share of the marginal's: any less is rounding error
_LEAST_STEP = 2.0**-12
_FIRST_ACCURACY = 1e-2  # serves while the cavities are as wide as the prior, and dearest to integrate
_TRUSTED_DRIFT = 3.0  # standard deviations by which a mean may move unchecked


class Approximation(NamedTuple):
    """Each likelihood stands in as exp(shift * f - precision * f² / 2), which gives f these moments."""

    precisions: np.ndarray
    shifts: np.ndarray
    belief: Belief
    means: np.ndarray
    variances: np.ndarray

    @property
    def cavity_share(self) -> np.ndarray:
        """How much of each projection's precision comes from the other terms."""
        return 1 - self.precisions * self.variances


class Progress(NamedTuple):
    """An approximation, how far an undamped update moved each projection, and each cavity's integral."""

    state: Approximation
    changes: np.ndarray
    log_masses: np.ndarray
    is_accurate: np.ndarray
    log_evidence: float


class Propagation:
    """For exp(-|residuals @ x + offset|² / 2), times a likelihood of each of `projections @ x`."""

    def __init__(
        self,
        residuals: sparse.csr_array,
        offset: np.ndarray,
        projections: sparse.csr_array,
        log_likelihood: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self.residuals, self.offset, self.projections = stored(residuals), offset, stored(projections)
        self.rounds = plan_rounds([self.residuals, self.projections])
        self.precision, self.shift = self.residuals.T @ self.residuals, -offset @ self.residuals
        self.quadrature = Quadrature(log_likelihood, projections.shape[0])

    def approximation(self, precisions: np.ndarray, shifts: np.ndarray) -> Approximation:
        """Raises `LinAlgError` if it is improper."""
        design, precision = self.projections, self.precision
        if len(precisions):
            precision = precision + design.T @ (sparse.diags_array(precisions) @ design)
        belief = Belief(precision, self.shift + shifts @ design, self.rounds)
        return Approximation(precisions, shifts, belief, design @ belief.mean, belief.variances(design))

    def iterate(self, state: Approximation, longest_step: float) -> Iterator[Progress]:
        """The progress at the start and after each update, until no step keeps every cavity proper."""
        step, last = longest_step, np.zeros((2, len(state.means)))
        tilted, is_accurate = self._tilted(state, _FIRST_ACCURACY)
        change = np.full_like(last, np.inf)
        while True:
            log_evidence = self._log_evidence(state, tilted)
            yield Progress(state, np.abs(change).max(0), tilted.log_mass, is_accurate, log_evidence)
            is_usable = np.isfinite(tilted.log_mass) & (tilted.variance > 0)
            means = np.where(is_usable, tilted.mean, state.means)
            variances = np.where(is_usable, tilted.variance, state.variances)
            if (moved := self._towards(state, means, variances, step)) is None:
                return
            following, step = moved
            drift = (following.means - state.means) / np.sqrt(following.variances)
            change = np.stack([drift, np.log(following.variances / state.variances)]) / step
            oscillates = np.vdot(change, last) < -0.5 * np.vdot(last, last)
            step = max(step / 2, _LEAST_STEP) if oscillates else min(1.25 * step, longest_step)
            state, last = self._held_back(state, following, np.abs(drift).max(initial=0)), change
            tilted, is_accurate = self._tilted(state)

    def _tilted(self, state: Approximation, accuracy: float = ACCURACY) -> tuple[Moments, np.ndarray]:
        """The moments of each cavity times its likelihood, and whether they are accurate."""
        variances = state.variances / np.maximum(state.cavity_share, _LEAST_CAVITY)
        means = state.means + variances * (state.precisions * state.means - state.shifts)
        (log_mass, mean, variance), is_accurate = self.quadrature(means, np.sqrt(variances), accuracy)
        # Each mass is relative to the cavity times the stand-in, scaled to one at the marginal's mean.
        log_mass += (np.square(state.means - means) / variances + np.log(variances / state.variances)) / 2
        return Moments(log_mass, means + np.sqrt(variances) * mean, variances * variance), is_accurate

    def _held_back(self, state: Approximation, following: Approximation, drift: float) -> Approximation:
        """With many terms an update is a Newton step, and if that overshoots the mean goes part of the way.

        The log density at the mean of a log-concave distribution is within its dimension of the peak.
        """
        if drift <= _TRUSTED_DRIFT:
            return following
        shares = np.geomspace(1, _TRUSTED_DRIFT / drift, POINTS)[:, None]
        start, move = state.belief.mean, following.belief.mean - state.belief.mean
        residuals = self.residuals @ start + self.offset + shares * (self.residuals @ move)
        means = state.means + shares * (following.means - state.means)
        heights = self.quadrature.heights(means).sum(1) - np.square(residuals).sum(1) / 2
        if heights[0] >= heights.max() - len(move):
            return following
        share = shares[heights.argmax()]
        still = state.shifts + (following.precisions - state.precisions) * state.means  # keeps the old mean
        following.belief.mean = start + share * move
        return following._replace(
            shifts=still + share * (following.shifts - still), means=means[heights.argmax()]
        )

    def _log_evidence(self, state: Approximation, tilted: Moments) -> float:
        residuals = self.residuals @ state.belief.mean + self.offset
        return float(state.belief.log_volume - residuals @ residuals / 2 + tilted.log_mass.sum())

    def _towards(
        self, state: Approximation, means: np.ndarray, variances: np.ndarray, step: float
    ) -> tuple[Approximation, float] | None:
        """A step towards these moments, halved until the result and its cavities are proper."""
        precisions, shifts = (
            1 / variances - 1 / state.variances,
            means / variances - state.means / state.variances,
        )
        while step >= _LEAST_STEP:
            with suppress(LinAlgError):
                moved = self.approximation(state.precisions + step * precisions, state.shifts + step * shifts)
                if (moved.cavity_share > -1e-6).all() and (moved.variances > 0).all():
                    return moved, step
            step /= 2
        return None
