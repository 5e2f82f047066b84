"""Weights that make the treatment independent of the covariates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.causal.estimation.regression import Estimate, Fit, Undetermined
from ppl.causal.estimation.study import Study
from ppl.core.errors import ModelError


class _Arm(NamedTuple):
    sign: float
    fit: Fit
    weights: np.ndarray  # one over the propensity for the arm's own rows, scaled to a mean of one
    log_slope: np.ndarray  # the derivative of the log propensity in the fit's linear predictor


class InverseProbability:
    """Each arm's rows stand for all the rows (Hájek's estimator)."""

    def __init__(self, study: Study, fits: Sequence[Fit]) -> None:
        self._arms: list[_Arm] = []
        for sign, code, fit in (1, study.high, fits[0]), (-1, study.low, fits[-1]):
            inside = study.dose.values == code
            is_complement = sign < 0 and len(fits) == 1
            propensity, log_slope = (1 - fit.mean, -fit.mean) if is_complement else (fit.mean, 1 - fit.mean)
            inverse = inside / propensity
            self._arms.append(_Arm(sign, fit, inverse / inverse.mean(), log_slope))
        self.signed = self._arms[0].weights - self._arms[1].weights

    def contrast(self, values: np.ndarray) -> Estimate:
        """The difference between the arms' weighted means."""
        total = Estimate(0.0, np.zeros(len(values)))
        for sign, fit, weights, log_slope in self._arms:
            mean = float(weights @ values) / len(values)
            deviations = weights * (values - mean)
            fitted = fit.influence(-fit.design.against(deviations * log_slope))
            # A heavy row draws the mean towards itself, which hides some of its deviation.
            unseen = np.sqrt(np.maximum(1 - weights / len(values), 0.01))
            total += sign * Estimate(mean, deviations / unseen + fitted)
        return total


class Shift:
    """For a continuous treatment: weighting by a ratio of normal densities, in the limit of a small shift."""

    def __init__(self, study: Study, fit: Fit) -> None:
        self._fit = fit
        variance = np.mean(fit.residual**2)
        if variance < 1e-12:
            raise Undetermined
        self._unit = 1 / (variance * study.dose.scale)
        self._spread = fit.residual**2 / variance
        self.signed = self._unit * fit.residual

    def contrast(self, values: np.ndarray) -> Estimate:
        """The slope of `values` in the treatment."""
        fit, weighted = self._fit, self.signed * (values := values - values.mean())
        slope = float(weighted.mean())
        fitted = fit.influence(-self._unit * fit.design.against(values))
        return Estimate(slope, weighted - slope * self._spread + fitted)


def treatment_models(study: Study) -> list[Fit]:
    """A regression of the dose, or of being in each arm. With two states, one serves both arms."""
    dose, terms = study.dose, study.sample.terms(study.covariates)
    if dose.states:
        codes = [study.high] if len(dose.states) == 2 else [study.high, study.low]
        return [study.regress((dose.values == code).astype(float), terms, logistic=True) for code in codes]
    if study.contrast is not None:
        raise ModelError(
            f"Weights give the slope of the continuous {study.treatment!r}, not a contrast. "
            'Use method="regression", or name it in `categorical=`.'
        )
    return [study.regress(dose.values, terms)]


def note_treatment_models(study: Study, fits: Sequence[Fit]) -> None:
    if not study.dose.states:
        study.note_model(f"The mean of {study.treatment!r}, about which its spread is constant,", fits[0])
        return
    for code, fit in zip((study.high, study.low), fits, strict=False):
        study.note_model(f"The probability that {study.treatment!r} is {study.dose.states[int(code)]!r}", fit)


def weights(study: Study, fits: Sequence[Fit]) -> InverseProbability | Shift:
    return InverseProbability(study, fits) if study.dose.states else Shift(study, fits[0])
