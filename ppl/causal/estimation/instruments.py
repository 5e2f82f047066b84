"""Two-stage least squares, which with one instrument is the Wald ratio."""

from collections.abc import Sequence
from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from ppl.causal.estimation.design import Design, mentions
from ppl.causal.estimation.regression import Estimate, Fit
from ppl.causal.estimation.study import Study
from ppl.core.errors import DataError, ModelError
from ppl.core.names import listing
from ppl.core.records import Bounds

WEAK = 10  # a first-stage F statistic below this (Staiger and Stock, 1997)


class Instrumented(NamedTuple):
    """`interval` is set only if the instruments are weak, when the usual one would mislead."""

    estimate: Estimate
    strength: float
    interval: Bounds | None


def two_stage(study: Study, instruments: Sequence[str], level: float) -> Instrumented:
    if any(mentions(term, [study.treatment, *instruments]) for term in study.terms or ()):
        raise ModelError("An instrument gives one linear effect. Keep only covariates in `terms`.")
    sample, y, x = study.sample, study.response, _dose(study)
    moved, terms = sample.terms(instruments)[1:], sample.terms(study.covariates)
    # The covariates must capture the mean of the instruments, or else that of the outcome.
    for response in [*(sample.column(term) for term in moved), y] if study.covariates else ():
        terms = list(study.regress(response, terms).design.terms)
    controls, full = Design(sample, terms), Design(sample, [*terms, *moved])
    first, y_left = Fit(full, x), Fit(controls, y)
    x_left, noise, freedom = Fit(controls, x).residual, first.residual, first.freedom
    study.note_model(f"The mean of the instruments, or else that of {study.outcome!r},", y_left)
    shift, count = x_left - noise, y_left.freedom - freedom
    power = shift @ shift
    if not count or power <= 1e-20 * (x @ x):
        raise DataError(
            f"The instrument {listing(instruments)} is too weak to use: in this table it does not move "
            f"{study.treatment!r} at all. Choose another."
        )
    value = float(shift @ y_left.residual / power)
    influence = np.multiply(x_left, -value, out=x_left)
    influence += y_left.residual
    influence *= shift
    influence *= len(y) / power * sqrt(len(y) / (y_left.freedom - 1 or 1))
    estimate = Estimate(value, influence)
    noise *= shift
    noise *= sqrt(len(y) / freedom)
    strength = float(power**2 / spread / count) if (spread := noise @ noise) else inf
    if strength >= WEAK:
        return Instrumented(estimate, strength, None)
    study.problems.append(
        f"Weak instrument: {listing(instruments)} moves {study.treatment!r} too little (first-stage F = "
        f"{strength:.3g}, below {WEAK}). The value and its standard error mislead; only the interval "
        "(Anderson and Rubin's) can be trusted. Find a stronger instrument, or more rows."
    )
    drift = shift * Fit(full, y).residual * sqrt(len(y) / freedom)
    return Instrumented(estimate, strength, _anderson_rubin(value, power, noise, drift, count, level))


def _dose(study: Study) -> np.ndarray:
    """The treatment, in units of the contrast."""
    dose = study.dose
    if len(dose.states) > 2:
        raise DataError(
            f"An instrument gives one slope, but {study.treatment!r} has the states {listing(dose.states)}. "
            "Give it as a number, with no `contrast`."
        )
    if dose.states:
        return (dose.values == study.high).astype(float)
    return dose.values * (dose.scale if study.contrast is None else 1 / (study.high - study.low))


def _anderson_rubin(
    value: float, power: float, noise: np.ndarray, drift: np.ndarray, count: int, level: float
) -> Bounds:
    """The effects b for which the instruments do not predict y - b x, from a quadratic inequality."""
    from scipy.special import chdtri

    critical = chdtri(count, 1 - level)
    a = power**2 - critical * (noise @ noise)
    b = power**2 * value - critical * (noise @ drift)
    c = (power * value) ** 2 - critical * (drift @ drift)
    if a <= 0:
        return Bounds(-inf, inf)
    root = sqrt(max(b * b - a * c, 0))
    return Bounds(float((b - root) / a), float((b + root) / a))
