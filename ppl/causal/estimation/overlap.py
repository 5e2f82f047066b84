"""Whether rows of every kind could have had either treatment. Where they could not, an answer is a guess."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from ppl.causal.estimation.design import Sample
from ppl.causal.estimation.regression import Undetermined
from ppl.causal.estimation.study import Study
from ppl.core.names import listing

_EXTREME = 100  # the odds of an arm are this many times smaller than over all rows
_ROWS = 2500  # of the smaller arm, which are enough to tell
_SHARE = 0.05  # of the rows
_EXPECTED = 10  # an arm's absence is no accident where this many rows were due


def check_overlap(study: Study, weighting: bool = False) -> None:
    """Add a problem to the study if there is one. Weighting is undefined with no overlap at all."""
    if not study.covariates:
        return
    # With a rare arm, it takes more rows to see as much of it.
    sample, name = study.sample.some_rows(_ROWS * len(study.sample) // study.fewest), study.treatment
    values, part = sample.variables[name].values, replace(study, sample=sample)
    if study.dose.states:
        codes = int(study.high), int(study.low)
        findings = list(_absences(study, codes))
        fit = None
        for code in codes:
            inside = values == code
            if fit and len(study.dose.states) == 2:
                propensity = 1 - fit.mean
            else:
                fit = part.regress(inside.astype(float), sample.terms(study.covariates), logistic=True)
                propensity = fit.mean
            if weighting and np.abs(fit.residual).max() < 1e-3:
                raise Undetermined
            findings += _extremes(study, sample, inside, propensity, study.dose.states[code])
    else:
        findings = list(_rigidity(part, values))
    if findings:
        study.problems.append(
            f"Lack of overlap (positivity): {findings[0]}. There the effect of {name!r} is extrapolated, not "
            "measured. Keep only rows that could have had either treatment, or adjust for another set."
        )


def _absences(study: Study, codes: tuple[int, int]) -> Iterator[str]:
    """Categories, and combinations of them, in which an arm never occurs."""
    sample, dose = study.sample, study.dose
    groupings = [(f"{name}=", sample.variables[name].categories()) for name in study.covariates]
    discrete = [name for name, (_, found) in zip(study.covariates, groupings, strict=True) if found]
    for prefix, groups in [*groupings, ("", sample.strata(discrete) if len(discrete) > 1 else None)]:
        if groups is None:
            continue
        sizes = np.bincount(groups.values)
        for code in codes:
            counts = np.bincount(groups.values, dose.values == code)
            due = sizes * counts.sum() / len(sample)
            is_large = (due >= _EXPECTED) | (sizes > max(_SHARE * len(sample), _EXPECTED))
            for at in np.flatnonzero((counts == 0) & is_large):
                yield (
                    f"none of the {sizes[at]:,} rows with {prefix}{groups.states[at]} "
                    f"has {study.treatment}={dose.states[code]}"
                )


def _extremes(
    study: Study, sample: Sample, inside: np.ndarray, propensity: np.ndarray, state: Hashable
) -> Iterator[str]:
    """Ranges of a covariate that an arm never reaches, and propensities near zero."""
    overall = inside.mean()
    rare = propensity * (1 - overall) * _EXTREME < overall * (1 - propensity)
    for name in study.covariates:
        values, states, centre, scale = sample.variables[name]
        for side, sign in () if states else (("above", 1), ("below", -1)):
            edge = np.where(inside, sign * values, -np.inf).max()
            beyond = sign * values > edge
            if propensity @ beyond >= _EXPECTED or (rare & beyond).mean() > _SHARE:
                edge = centre + scale * sign * edge
                yield (
                    f"in {beyond.mean():.1%} of the rows {name!r} is {side} {edge:.4g}, "
                    f"and none of those has {study.treatment}={state}"
                )
    if rare.mean() > _SHARE:
        yield (
            f"in {rare.mean():.0%} of the rows {listing(study.covariates)} make the odds of "
            f"{study.treatment}={state} over {_EXTREME} times smaller than they are overall"
        )


def _rigidity(study: Study, dose: np.ndarray) -> Iterator[str]:
    """A continuous treatment that its covariates all but determine."""
    left = study.regress(dose, study.sample.terms(study.covariates)).residual.var()
    if left < 1e-12:
        raise Undetermined
    if left < 1e-3:
        yield f"{listing(study.covariates)} leave only {left:.2g} of the variance of {study.treatment!r}"
