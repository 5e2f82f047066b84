"""A table read for one effect: its outcome, the treatments to compare, and the terms of its regressions."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ppl.causal.columns import Columns, States, coded, is_discrete, position
from ppl.causal.estimation.design import (
    Design,
    Feature,
    Sample,
    Setting,
    Term,
    Variable,
    crossed,
    fewest_rows,
    mentions,
    named,
    spelt,
    with_parts,
)
from ppl.causal.estimation.polarity import absent_then_present
from ppl.causal.estimation.regression import Fit
from ppl.causal.estimation.selection import fit_enough
from ppl.core.errors import DataError, ModelError
from ppl.core.names import listing, require_known
from ppl.syntax.query import Expression, Operation, Word, parse_query

_STEP = 1e-3  # in standard deviations, for the slope of a polynomial
_LEAST_IN_STRATUM = 5
_HIGHEST_DEGREE = 6
_HIGHEST_CURVE = 4


@dataclass(frozen=True, eq=False)
class Study:
    """The effect is `scale` times the change in the outcome as the treatment goes from `low` to `high`.

    Those are in the sample's coding, and `contrast` gives them in the table's. It is None for a slope, and
    they are then small steps from each row's own dose.
    `terms` is None if the data are to choose them. Estimators add to `notes` and `problems`.
    """

    sample: Sample
    treatment: str
    outcome: str
    response: np.ndarray
    event: Hashable | None
    covariates: Sequence[str]
    mediators: Sequence[str]
    contrast: tuple[Hashable, Hashable] | None
    low: float
    high: float
    scale: float
    terms: Sequence[Term] | None
    is_stratified: bool = False
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def dose(self) -> Variable:
        return self.sample.variables[self.treatment]

    @property
    def arms(self) -> list[tuple[float, Setting]]:
        start = self.dose.values if self.contrast is None else 0
        high, low = ({self.treatment: start + end} for end in (self.high, self.low))
        return [(self.scale, high), (-self.scale, low)]

    @cached_property
    def fewest(self) -> int:
        """The rows of the smaller arm, or all of them if the treatment is continuous."""
        if not self.dose.states:
            return len(self.sample)
        return min(int(np.count_nonzero(self.dose.values == arm)) for arm in (self.low, self.high))

    @property
    def freedom(self) -> int:
        """The degrees of freedom of an interval. As in Welch's test, a small arm leaves few."""
        return max(1, min(len(self.sample) - len(self.sample.variables) - 1, 2 * self.fewest - 2))

    def regress(self, response: np.ndarray, terms: Sequence[Term], logistic: bool = False) -> Fit:
        """A fit to `terms`, and to the products of their variables that the user or the data call for."""
        if self.terms is None:
            return fit_enough(self.sample, terms, response, self.covariates, logistic)
        others = self.sample.variables.keys() - set(named(terms))
        wanted = [term for term in self.terms if not mentions(term, others)]
        return Fit(Design(self.sample, with_parts([*terms, *wanted])), response, logistic)

    def curves(self) -> list[Term]:
        """The squares of the numeric covariates. One with few values gets powers enough to fit each."""
        terms: list[Term] = []
        for name in self.covariates:
            if not (variable := self.sample.variables[name]).states:
                levels = variable.categories()
                is_full = levels and fewest_rows([levels, self.dose]) >= _LEAST_IN_STRATUM
                degree = min(len(levels.states) - 1, _HIGHEST_CURVE) if levels and is_full else 2
                terms += [(Feature(name),) * power for power in range(2, degree + 1)]
        return terms

    def note_model(self, what: str, fit: Fit) -> None:
        """Say what a regression assumes. One that has a term for each cell assumes nothing."""
        terms = fit.design.terms
        names = named(terms)
        if len(terms) != np.prod([len(self.sample.variables[name].states) for name in names], dtype=float):
            shown = [*names, *spelt(terms)]
            strata = " Covariates enter by their joint strata." if self.is_stratified else ""
            self.notes.append(
                f"{what} is {'logistic' if fit.logistic else 'linear'} in {listing(shown)}.{strata}"
            )

    def stratified(self) -> Study:
        """With a term for every combination of the covariates, if each has rows enough."""
        if (
            self.terms is not None
            or not self.covariates
            or not (strata := self.sample.strata(self.covariates))
        ):
            return self
        if fewest_rows([strata, self.dose]) < _LEAST_IN_STRATUM:
            return self
        sample = self.sample.merged(self.covariates, strata)
        return replace(self, sample=sample, covariates=self.covariates[:1], is_stratified=True)


def read_study(
    columns: Columns,
    treatment: str,
    outcome: str,
    covariates: Sequence[str],
    mediators: Sequence[str],
    contrast: Sequence[Hashable] | None,
    categorical: Mapping[str, States],
    terms: Iterable[str] | None,
) -> Study:
    if contrast is not None and np.array(contrast, dtype=object).shape != (2,):
        raise ModelError(f"`contrast` is a pair (untreated, treated), not {contrast!r}.")
    if contrast is not None and is_discrete(columns[treatment]):
        categorical = {treatment: (), **categorical}
    names = [name for name in columns if name != outcome]
    sample = Sample({name: Variable.of(columns[name], name in categorical) for name in names})
    response, event = _response(outcome, columns[outcome], categorical.get(outcome, ()))
    arms = _arms(treatment, sample.variables[treatment], contrast, categorical.get(treatment, ()))
    products = None if terms is None else [t for text in terms for t in _products(sample, parse_query(text))]
    if any(len(term) > _HIGHEST_DEGREE for term in products or ()):
        raise ModelError(f"A term may have at most {_HIGHEST_DEGREE} factors. Give a higher one as a column.")
    return Study(sample, treatment, outcome, response, event, covariates, mediators, *arms, products)


def _response(name: str, column: np.ndarray, order: States) -> tuple[np.ndarray, Hashable | None]:
    """The outcome as numbers. If it is 0 or 1, also the state that counts as 1."""
    if column.dtype != object:
        return column.astype(float, copy=False), 1 if ((column == 0) | (column == 1)).all() else None
    states, codes = coded(column)
    if len(states) != 2:
        raise DataError(
            f"The outcome {name!r} has the states {listing(states)}, so it has no average. "
            "Give a column of numbers, or one with two states."
        )
    _, present = absent_then_present(states, order)
    return (codes == present).astype(float), states[present]


def _arms(
    name: str, dose: Variable, contrast: Sequence[Hashable] | None, order: States
) -> tuple[tuple[Hashable, Hashable] | None, float, float, float]:
    if len(dose.states) == 1:
        raise DataError(
            f"The treatment {name!r} is {dose.states[0]!r} in every row, so there is no overlap and nothing "
            "to compare. Give rows with other values too."
        )
    if dose.states:
        if contrast is None and len(dose.states) > 2:
            raise DataError(
                f"The treatment {name!r} has the states {listing(dose.states)}. "
                f"Say which two to compare, as in contrast={dose.states[:2]!r}."
            )
        low, high = (
            (position(name, dose.states, v) for v in contrast)
            if contrast is not None
            else absent_then_present(dose.states, order)
        )
        if low == high:
            raise ModelError(f"`contrast` compares {dose.states[low]!r} with itself. Give two states.")
        for code in low, high:
            if np.count_nonzero(dose.values == code) < 2:
                raise DataError(f"Only one row has {name}={dose.states[code]}. A standard error needs more.")
        return (dose.states[low], dose.states[high]), low, high, 1.0
    if contrast is None:
        return None, -_STEP, _STEP, 1 / (2 * _STEP * dose.scale)
    try:
        start, end = np.array(contrast, dtype=float).tolist()
    except ValueError:
        raise DataError(f"The treatment {name!r} is a number, so it cannot be {listing(contrast)}.") from None
    least, most = (dose.centre + dose.scale * edge for edge in (dose.values.min(), dose.values.max()))
    if not all(least - 1e-9 * dose.scale <= value <= most + 1e-9 * dose.scale for value in (start, end)):
        raise DataError(
            f"The treatment {name!r} runs from {least:.6g} to {most:.6g}, so the contrast {(start, end)} has "
            "no overlap with the data. Compare values in that range."
        )
    return (start, end), (start - dose.centre) / dose.scale, (end - dose.centre) / dose.scale, 1.0


def _products(sample: Sample, node: Expression) -> list[Term]:
    match node:
        case Word(name):
            require_known([name], sample.variables, "treatment, covariate or mediator")
            return sample.terms([name])[1:]
        case Operation("*", (left, right)):
            return crossed(_products(sample, left), _products(sample, right))
        case Operation("^", (Word(name) as base, Word("1" | "2" | "3" | "4" | "5" | "6" as power))):
            return [term * (1 if term[0].level else int(power)) for term in _products(sample, base)]
    raise ModelError("A term is a product of names and their powers up to 6, such as 'age^2' or 'dose*sex'.")
