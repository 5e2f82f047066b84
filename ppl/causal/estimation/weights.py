"""Weights that make the treatment independent of the covariates."""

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

    def __init__(self, study: Study) -> None:
        self._arms: list[_Arm] = []
        terms = study.sample.terms(study.covariates)
        for sign, code in (1, study.high), (-1, study.low):
            inside = study.dose.values == code
            if self._arms and len(study.dose.states) == 2:
                fit = self._arms[0].fit
                propensity, log_slope = 1 - fit.mean, -fit.mean
            else:
                fit = study.regress(inside.astype(float), terms, logistic=True)
                propensity, log_slope = fit.mean, 1 - fit.mean
                study.note_model(
                    f"The probability that {study.treatment!r} is {study.dose.states[int(code)]!r}", fit
                )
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
            total += sign * Estimate(mean, deviations + fitted)
        return total


class Shift:
    """For a continuous treatment: weighting by a ratio of normal densities, in the limit of a small shift."""

    def __init__(self, study: Study) -> None:
        if study.contrast is not None:
            raise ModelError(
                f"Weights give the slope of the continuous {study.treatment!r}, not a contrast. "
                'Use method="regression", or name it in `categorical=`.'
            )
        self._fit = fit = study.regress(study.dose.values, study.sample.terms(study.covariates))
        variance = np.mean(fit.residual**2)
        if variance < 1e-12:
            raise Undetermined
        self._unit = 1 / (variance * study.dose.scale)
        self._spread = fit.residual**2 / variance
        self.signed = self._unit * fit.residual
        study.note_model(f"The mean of {study.treatment!r}, about which its spread is constant,", fit)

    def contrast(self, values: np.ndarray) -> Estimate:
        """The slope of `values` in the treatment."""
        fit, weighted = self._fit, self.signed * (values := values - values.mean())
        slope = float(weighted.mean())
        fitted = fit.influence(-self._unit * fit.design.against(values))
        return Estimate(slope, weighted - slope * self._spread + fitted)


def weights(study: Study) -> InverseProbability | Shift:
    return InverseProbability(study) if study.dose.states else Shift(study)
