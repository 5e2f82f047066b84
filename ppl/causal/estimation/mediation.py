"""Effects by way of mediators: the front door, and natural direct and indirect effects.

All are contrasts of θ(a, b): the mean outcome with the treatment at a, and the mediators distributed as they
would be under b. The outcome is linear in some functions of the mediators, so θ needs only their means, and
each of those has a regression on the treatment and the covariates.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.causal.estimation.design import Design, Setting, Term, crossed, fewest_rows
from ppl.causal.estimation.overlap import check_overlap
from ppl.causal.estimation.regression import Estimate, Fit
from ppl.causal.estimation.study import Study

World = tuple[float, Setting, Setting]  # a weight, a and b


def front_door(study: Study) -> Estimate:
    """Each row keeps its own treatment, as a stand-in for the hidden causes, while the mediators respond."""
    low, high = _settings(study)
    return _contrast(study, [(study.scale, {}, high), (-study.scale, {}, low)])


def direct(study: Study) -> Estimate:
    """E[y(high, m(low))] - E[y(low, m(low))]."""
    low, high = _settings(study)
    return _contrast(study, [(study.scale, high, low), (-study.scale, low, low)])


def indirect(study: Study) -> Estimate:
    """E[y(high, m(high))] - E[y(high, m(low))], which with the direct effect makes up the total."""
    low, high = _settings(study)
    return _contrast(study, [(study.scale, high, high), (-study.scale, high, low)])


def _settings(study: Study) -> tuple[Setting, Setting]:
    """A slope is taken at the mean treatment."""
    if study.contrast is None:
        study.notes.append(f"The slope is that at the mean of {study.treatment!r}.")
    return {study.treatment: study.low}, {study.treatment: study.high}


def _models(study: Study) -> tuple[Study, list[Term], list[Term]]:
    """The terms for the mediators and for the outcome. Discrete columns interact fully, rows permitting."""
    if study.terms is not None:
        names = [study.treatment, *study.covariates]
        return study, study.sample.terms(names), study.sample.terms([*names, *study.mediators])
    study = study.stratified()
    sample, mediators = study.sample, study.mediators
    if (strata := sample.strata(mediators)) and fewest_rows([strata, study.dose]):
        sample, mediators = sample.merged(mediators, strata), mediators[:1]
    treated, carried, covariates = map(sample.terms, ([study.treatment], mediators, study.covariates))
    causes = crossed(treated, covariates)
    is_full = study.is_stratified and fewest_rows(sample.variables.values())
    terms = list(dict.fromkeys(causes + crossed(causes if is_full else treated, carried)))
    return replace(study, sample=sample, mediators=mediators), causes, terms


def _contrast(study: Study, worlds: Sequence[World]) -> Estimate:
    check_overlap(study)
    study, causes, terms = _models(study)
    sample, mediators = study.sample, study.mediators
    outcome = study.regress(study.response, terms)
    study.note_model(f"The mean of {study.outcome!r}", outcome)

    groups: dict[Term, dict[int, Term]] = {}  # for each function of the mediators, what multiplies it
    for at, term in enumerate(outcome.design.terms):
        function, rest = (tuple(f for f in term if (f.name in mediators) == side) for side in (True, False))
        groups.setdefault(function, {})[at] = rest
    values, influence = np.zeros((2, len(sample)))
    gradient = np.zeros(len(outcome.coefficients))
    for function, group in groups.items():
        places, slopes = list(group), Design(sample, list(group.values()))
        model = study.regress(sample.column(function), causes) if function else None
        pull: np.ndarray = np.zeros(len(model.coefficients) if model else 0)
        for weight, own, passed in worlds:
            slope = weight * slopes.at(own).times(outcome.coefficients[places])
            level = _mean(model, passed) if model else np.ones(len(sample))
            values += slope * level
            gradient[places] += weight * slopes.at(own).against(level)
            if model:
                pull += model.design.at(passed).against(slope)
        if model:
            influence += model.influence(pull)
            if len(function) == 1 and function[0].level <= 1:
                study.note_model(f"The mean of {function[0].name!r}", model)
    return Estimate.mean(values).carrying(influence + outcome.influence(gradient))


def _mean(model: Fit, setting: Setting) -> np.ndarray:
    return model.design.at(setting).times(model.coefficients)
