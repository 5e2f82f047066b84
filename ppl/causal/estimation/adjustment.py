"""Estimators that close the back door: by a model of the outcome, of the treatment, or of both."""

from contextlib import suppress
from dataclasses import replace

from ppl.causal.estimation.design import MOST_TERMS, crossed, mentions
from ppl.causal.estimation.overlap import check_overlap
from ppl.causal.estimation.regression import Estimate, Fit, Undetermined
from ppl.causal.estimation.study import Study
from ppl.causal.estimation.weights import weights

_NEGLIGIBLE = 0.25  # standard errors; a bias of this size takes a 95% interval to 94.3%


def regression(study: Study) -> Estimate:
    """Standardisation: the mean over the rows of the difference between two predictions."""
    check_overlap(study)
    return _outcome_model(study.stratified())[1]


def ipw(study: Study) -> Estimate:
    check_overlap(study, weighting=True)
    return weights(study.stratified()).contrast(study.response)


def doubly_robust(study: Study) -> Estimate:
    """Standardisation plus the weighted residuals. The error allows for either model being wrong."""
    check_overlap(study, weighting=True)
    study = study.stratified()
    before = len(study.notes)
    (fit, _), weighting = _outcome_model(study), weights(study)
    if models := study.notes[before:]:
        study.notes[before:] = [f"At least one of the two regressions is right. {' '.join(models)}"]
    differences, gradient = fit.contrast(study.arms)
    gradient -= fit.design.against(weighting.signed * fit.slope(fit.mean))
    return (Estimate.mean(differences) + weighting.contrast(fit.residual)).carrying(fit.influence(gradient))


def _outcome_model(study: Study) -> tuple[Fit, Estimate]:
    """The effect may vary with every covariate. If that hardly moves the answer, the simpler model stands."""
    sample, treatment = study.sample, [study.treatment]
    logistic = study.event is not None and bool(study.covariates or not study.dose.states)
    terms = sample.terms([*treatment, *study.covariates])
    if study.is_stratified:
        terms = crossed(sample.terms(treatment), sample.terms(study.covariates))
        logistic &= not study.dose.states
    fit = study.regress(study.response, terms, logistic)
    estimate = _standardised(study, fit)
    untreated = [term for term in fit.design.terms if not mentions(term, treatment)]
    terms = list(dict.fromkeys([*fit.design.terms, *crossed(sample.terms(treatment), untreated)]))
    if study.terms is None and len(fit.design.terms) < len(terms) < min(len(sample) / 3, MOST_TERMS):
        with suppress(Undetermined):  # some category lacks an arm
            varying = Fit(replace(fit.design, terms=terms), study.response, logistic)
            other = _standardised(study, varying)
            if abs(other.value - estimate.value) > _NEGLIGIBLE * estimate.stderr:
                fit, estimate = varying, other
    study.note_model(f"The mean of {study.outcome!r}", fit)
    return fit, estimate


def _standardised(study: Study, fit: Fit) -> Estimate:
    differences, gradient = fit.contrast(study.arms)
    return Estimate.mean(differences).carrying(fit.influence(gradient))
