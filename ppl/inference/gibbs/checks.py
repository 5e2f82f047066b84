"""Judging chains on a field from the mean conditional probabilities of each half of each chain.

The halves are nearly independent, so their spread gives the Monte Carlo error with no draws kept.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl.inference.messages.discrete import Discrete
from ppl.inference.messages.field import is_barred
from ppl.results import Diagnostics

MOST_R_HAT = 1.05
ERRORS_IN_TOLERANCE = 4.5  # standard errors, so that even thousands of marginals all lie within it
_LEAST_VARIANCE = 1e-3  # so that one visit to a rare state is not taken for a disagreement
# R-hat overlooks a few chains among hundreds, though theirs may be the mode that holds the mass.
_STRAY, _LEAST_STRAY = 3.5, 0.25  # standard deviations, and a probability
_FEWEST_STARTS = 1 / 8
_ADVICE = "Raise `ppl.Gibbs(sweeps=)`, or compare with `ppl.Importance()` or `ppl.BeliefPropagation()`."


@dataclass(frozen=True, kw_only=True)
class GibbsDiagnostics(Diagnostics):
    """The worst over all variables. `ess` counts the independent draws that would give the same marginals."""

    r_hat: float
    ess: float
    mcse: float  # of a probability
    chains: int
    sweeps: int  # of each chain, warm-up included


class Tally(NamedTuple):
    """For each half and cell, the total over the chains of their means, and of the squares of those."""

    totals: np.ndarray
    squares: np.ndarray
    peaks: np.ndarray  # for each cell, the greatest mean that some chain reached in both halves
    chains: int
    length: int  # of a half

    @property
    def probs(self) -> np.ndarray:
        return self.totals.mean(0) / self.chains


def few_starts(found: int, chains: int) -> tuple[str, ...]:
    if found >= _FEWEST_STARTS * chains:
        return ()
    return (f"Only {found} of {chains} chains found a possible state to start from, so modes may be missed.",)


def judge(
    model: Discrete, tally: Tally, loose: np.ndarray, tolerance: float, sweeps: int
) -> GibbsDiagnostics:
    """`loose` lists the variables whose zeros no block holds."""
    field, probs, halves = model.field, tally.probs, 2 * tally.chains
    mean_square = tally.squares.sum(0) / halves
    between = np.maximum(mean_square - probs**2, 0) * halves / (halves - 1)
    spread, within = field.totals(between), field.totals(probs - mean_square)
    r_hat = np.sqrt(np.maximum((1 - 1 / tally.length) * (1 + spread / (within + _LEAST_VARIANCE)), 1))
    errors = np.sqrt(between / halves)
    ess = halves * (within + spread)[spread > 1e-14] / spread[spread > 1e-14]

    def holders(cells: np.ndarray) -> np.ndarray:
        return np.flatnonzero(field.totals(cells))

    drift = np.abs(tally.totals[1] - tally.totals[0]) / tally.chains
    problems = []
    if len(apart := np.flatnonzero(r_hat > MOST_R_HAT)):
        problems.append(f"The chains disagree on {model.named(apart)} (R-hat up to {r_hat.max():.3f}).")
    elif len(strayed := holders(tally.peaks - probs > np.maximum(_STRAY * np.sqrt(between), _LEAST_STRAY))):
        problems.append(
            f"A few chains stayed in a mode of their own, and disagree on {model.named(strayed)}."
        )
    elif len(drifting := holders(drift > 10 * errors + tolerance / 4)):
        problems.append(f"The marginals of {model.named(drifting)} still drift, by up to {drift.max():.3f}.")
    if len(vague := holders(ERRORS_IN_TOLERANCE * errors > tolerance)):
        problems.append(
            f"The Monte Carlo error of {model.named(vague)} is up to {errors.max():.3f} ({errors.mean():.2g} "
            f"on average), which is too much for a tolerance of {tolerance}."
        )
    if len(held := np.intersect1d(loose, holders((probs == 0) & ~is_barred(field.unary)))):
        problems.append(f"Zeros in the tables kept every chain from some states of {model.named(held)}.")
    if len(apart := np.intersect1d(loose, apart)):
        problems.append(f"No block holds the tables with zeros that tie {model.named(apart)}.")
    return GibbsDiagnostics(
        problems=(*problems, _ADVICE) if problems else (),
        r_hat=float(r_hat.max(initial=1)),
        ess=float(ess.min(initial=np.inf)),
        mcse=float(errors.max(initial=0)),
        chains=tally.chains,
        sweeps=sweeps,
    )
