"""Estimators that close the back door: by a model of the outcome, of the treatment, or of both.

A term too faint for a test to show can still bias an effect by a standard error or two. So each model is
tried against a flexible one, and stands only if the answer hardly moves.
"""

from contextlib import suppress

from ppl.causal.estimation.design import MOST_TERMS, Term, crossed, is_spline, mentions
from ppl.causal.estimation.overlap import check_overlap, check_weights
from ppl.causal.estimation.regression import Estimate, Fit, Undetermined
from ppl.causal.estimation.selection import admits
from ppl.causal.estimation.study import Study
from ppl.causal.estimation.weights import note_treatment_models, treatment_models, weights

_NEGLIGIBLE = 0.25  # standard errors; a bias of this size takes a 95% interval to 94.3%
_ROWS_A_CURVE = 10  # of the smaller arm, for each term of a model with curves


def regression(study: Study) -> Estimate:
    """Standardisation: the mean over the rows of the difference between two predictions."""
    check_overlap(study)
    return _outcome_model(study.stratified())[1]


def ipw(study: Study) -> Estimate:
    check_overlap(study, weighting=True)
    study = study.stratified()
    fits = treatment_models(study)
    estimate = (weighting := weights(study, fits)).contrast(study.response)
    if curves := _curves(study, fits[0]):
        with suppress(Undetermined):
            flexible = [fit.extended(curves) for fit in fits]
            other = (reweighting := weights(study, flexible)).contrast(study.response)
            if _matters(other.value - estimate.value, estimate):
                fits, weighting, estimate = flexible, reweighting, other
    note_treatment_models(study, fits)
    check_weights(study, weighting.signed)
    return estimate


def doubly_robust(study: Study) -> Estimate:
    """Standardisation plus the weighted residuals. The error allows for either model being wrong."""
    check_overlap(study, weighting=True)
    study = study.stratified()
    before = len(study.notes)
    (fit, _), fits = _outcome_model(study), treatment_models(study)
    weighting = weights(study, fits)
    note_treatment_models(study, fits)
    check_weights(study, weighting.signed)
    if models := study.notes[before:]:
        study.notes[before:] = [f"At least one of the two regressions is right. {' '.join(models)}"]
    differences, gradient = fit.contrast(study.arms)
    gradient -= fit.design.against(weighting.signed * fit.slope(fit.mean))
    return (Estimate.mean(differences) + weighting.contrast(fit.residual)).carrying(fit.influence(gradient))


def _outcome_model(study: Study) -> tuple[Fit, Estimate]:
    """In the flexible model, covariates curve and the effect varies with each."""
    sample, treatment = study.sample, [study.treatment]
    logistic = study.event is not None and bool(study.covariates or not study.dose.states)
    terms = sample.terms([*treatment, *study.covariates])
    if study.is_stratified:
        terms = crossed(sample.terms(treatment), sample.terms(study.covariates))
        logistic &= not study.dose.states
    fit = study.regress(study.response, terms, logistic)
    estimate = _standardised(study, fit)
    untreated = [term for term in fit.design.terms if not (mentions(term, treatment) or is_spline(term))]
    more = [term for term in crossed(sample.terms(treatment), untreated) if term not in fit.design.terms]
    if study.terms is not None or len(fit.design.terms) + len(more) >= min(len(sample) / 3, MOST_TERMS):
        more = []
    curves = _curves(study, fit)
    for terms in [more + curves, curves] if more and curves else filter(None, [more + curves]):
        with suppress(Undetermined):  # some category lacks an arm, so its own effect is unknown
            if _matters(fit.drift(terms, study.arms), estimate):
                flexible = fit.extended(terms)
                fit, estimate = flexible, _standardised(study, flexible)
            break
    study.note_model(f"The mean of {study.outcome!r}", fit)
    return fit, estimate


def _curves(study: Study, fit: Fit) -> list[Term]:
    """Those that the fit lacks, if the user has fixed no terms and there are rows enough."""
    if study.terms is not None:
        return []
    curves = [term for term in study.curves() if term not in fit.design.terms and admits(fit, term)]
    has_room = len(fit.design.terms) + len(curves) <= min(study.fewest / _ROWS_A_CURVE, MOST_TERMS / 2)
    return curves if has_room else []


def _matters(change: float, estimate: Estimate) -> bool:
    return abs(change) > _NEGLIGIBLE * estimate.stderr


def _standardised(study: Study, fit: Fit) -> Estimate:
    differences, gradient = fit.contrast(study.arms)
    return Estimate.mean(differences).carrying(fit.influence(gradient))
