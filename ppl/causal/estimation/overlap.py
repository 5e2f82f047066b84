"""Whether rows of every kind could have had either treatment. Where they could not, an answer is a guess."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ppl.causal.estimation.regression import Undetermined
from ppl.causal.estimation.study import Study
from ppl.causal.estimation.weights import treatment_models
from ppl.core.names import listing

_EXTREME = 100  # the odds of an arm are this many times smaller than over all rows
_ROWS = 2500  # of the smaller arm, which are enough to tell
_SHARE = 0.05  # of the rows
_EXPECTED = 10  # an arm's absence is no accident where this many rows were due
_HEAVIEST, _MANY = 0.2, 100  # the share of its arm's weight that one of so many rows may hold


def check_overlap(study: Study, weighting: bool = False) -> None:
    """Add a problem to the study if there is one. Weighting is undefined with no overlap at all."""
    if not study.covariates:
        return
    # With a rare arm, it takes more rows to see as much of it.
    _, sample = study.sample.some_rows(_ROWS * len(study.sample) // study.fewest)
    part = replace(study, sample=sample)
    if not study.dose.states:
        findings = list(_rigidity(part, part.dose.values))
    else:
        # Main effects are quick, but a poor fit raises false alarms.
        suspect = list(_rarities(replace(part, terms=()), weighting))
        findings = [*_absences(study), *(_rarities(part, weighting) if suspect else ())]
    if findings:
        study.problems.append(
            f"Lack of overlap (positivity): {findings[0]}. There the effect of {study.treatment!r} is "
            "extrapolated, not measured. Keep only rows that could have had either treatment, or adjust for "
            "another set."
        )


def check_weights(study: Study, signed: np.ndarray) -> None:
    """Add a problem if one row stands for much of its arm."""
    share = np.abs(signed).max() / len(signed) if study.dose.states and study.fewest >= _MANY else 0
    if share > _HEAVIEST and not study.problems:
        study.problems.append(
            f"Lack of overlap (positivity): one row has so unlikely a value of {study.treatment!r} "
            f'that it holds {share:.0%} of its arm\'s weight. Check that row, or use method="regression".'
        )


def _rarities(study: Study, weighting: bool) -> Iterator[str]:
    fits = treatment_models(study)
    if weighting and any(np.abs(fit.residual).max() < 1e-3 for fit in fits):
        raise Undetermined
    propensities = fits[0].mean, fits[1].mean if len(fits) == 2 else 1 - fits[0].mean
    for code, propensity in zip((study.high, study.low), propensities, strict=True):
        yield from _extremes(study, int(code), propensity)


def _absences(study: Study) -> Iterator[str]:
    """Categories, and combinations of them, in which an arm never occurs."""
    sample, dose = study.sample, study.dose
    groupings = [(f"{name}=", sample.variables[name].categories()) for name in study.covariates]
    discrete = [name for name, (_, found) in zip(study.covariates, groupings, strict=True) if found]
    for prefix, groups in [*groupings, ("", sample.strata(discrete) if len(discrete) > 1 else None)]:
        if groups is None:
            continue
        sizes = np.bincount(groups.values)
        for code in int(study.high), int(study.low):
            counts = np.bincount(groups.values, dose.values == code)
            due = sizes * counts.sum() / len(sample)
            is_large = (due >= _EXPECTED) | (sizes > max(_SHARE * len(sample), _EXPECTED))
            for at in np.flatnonzero((counts == 0) & is_large):
                yield (
                    f"none of the {sizes[at]:,} rows with {prefix}{groups.states[at]} "
                    f"has {study.treatment}={dose.states[code]}"
                )


def _extremes(study: Study, code: int, propensity: np.ndarray) -> Iterator[str]:
    """Ranges of a covariate that an arm never reaches, and propensities near zero."""
    sample, inside, state = study.sample, study.dose.values == code, study.dose.states[code]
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
