"""Linear and logistic regression, with each row's influence on whatever is computed from the fit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.causal.estimation.design import Design, Sample, Setting, Term, mentions, with_parts

_COLLINEAR = 1e-12  # of the largest eigenvalue
_MOST_STEPS = 60
_GLANCE = 2**13  # rows, or one in 16 if that is more


class Undetermined(Exception):
    """The terms are collinear in a way that matters to the answer."""


@dataclass(frozen=True)
class Estimate:
    """A value, and each row's influence: to first order, the value's error is their mean."""

    value: float
    influence: np.ndarray

    @classmethod
    def mean(cls, values: np.ndarray) -> Estimate:
        return cls(mean := float(values.mean()), values - mean)

    def __add__(self, other: Estimate) -> Estimate:
        return Estimate(self.value + other.value, self.influence + other.influence)

    def __rmul__(self, factor: float) -> Estimate:
        return Estimate(factor * self.value, factor * self.influence)

    def carrying(self, influence: np.ndarray) -> Estimate:
        """With the further influence that rows have by way of a fitted model."""
        return Estimate(self.value, self.influence + influence)

    @property
    def stderr(self) -> float:
        return float(np.sqrt(self.influence @ self.influence)) / len(self.influence)

    @property
    def freedom(self) -> float:
        """Satterthwaite's degrees of freedom for the variance. They are few if a few rows decide it."""
        shares = np.square(self.influence)
        if not (total := shares.sum()):
            return np.inf
        shares /= total
        return 2 / max(float(shares @ shares) - 1 / len(shares), 1e-12)


class Fit:
    """The regression of `response` on a design. Collinear terms share their coefficient."""

    def __init__(
        self,
        design: Design,
        response: np.ndarray,
        logistic: bool = False,
        start: Mapping[Term, float] | None = None,
    ) -> None:
        design.require_room()
        self.design, self.response, self.logistic = design, response, logistic
        gram, score = self._moments(None, response)
        scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
        kept, vectors = values > _COLLINEAR * values[-1], vectors / scale[:, None]
        self._basis, self._null = vectors[:, kept] / np.sqrt(values[kept]), vectors[:, ~kept]
        self._inverse = self._basis @ self._basis.T
        self.freedom = len(response) - int(kept.sum())
        self.coefficients = self._newton(start or {}) if logistic else self._inverse @ score

    @cached_property
    def mean(self) -> np.ndarray:
        return self._link(self.design.times(self.coefficients))

    @cached_property
    def residual(self) -> np.ndarray:
        if self.logistic:
            return self.response - self.mean
        fitted = self.design.times(self.coefficients)
        return np.subtract(self.response, fitted, out=fitted)  # fresh memory costs more than the sum

    @cached_property
    def glance(self) -> tuple[slice | np.ndarray, Sample]:
        """Rows enough for a rough figure."""
        return self.design.sample.some_rows(max(_GLANCE, len(self.response) // 16))

    def extended(self, terms: Iterable[Term], roughly: bool = False) -> Fit:
        """The fit with more terms, perhaps to the rows of a glance alone."""
        rows, sample = self.glance if roughly else (slice(None), self.design.sample)
        design = Design(sample, with_parts([*self.design.terms, *terms]))
        start = dict(zip(self.design.terms, self.coefficients.tolist(), strict=True))
        return Fit(design, self.response[rows], self.logistic, start)

    def drift(self, terms: Sequence[Term], arms: Sequence[tuple[float, Setting]]) -> float:
        """How far more terms would move a contrast, by one Newton step whose curvature is rough."""
        rough = self.extended(terms, roughly=True)
        score = dict(zip(terms, Design(self.design.sample, terms).against(self.residual), strict=True))
        return float(rough.contrast(arms)[1] @ rough._inverse @ [score.get(t, 0) for t in rough.design.terms])

    def influence(self, gradient: np.ndarray) -> np.ndarray:
        """That of a quantity with this gradient in the coefficients, corrected for their number."""
        if np.linalg.norm(gradient @ self._null) > 1e-6 * np.linalg.norm(gradient @ self._basis) + 1e-12:
            raise Undetermined
        direction = self._inverse @ gradient * np.sqrt(len(self.response) / self.freedom)
        values = self.design.times(direction)
        return np.multiply(values, self.residual, out=values)

    def slope(self, mean: np.ndarray) -> np.ndarray | float:
        """The derivative of the mean in the linear predictor."""
        return mean * (1 - mean) if self.logistic else 1.0

    def contrast(self, arms: Sequence[tuple[float, Setting]]) -> tuple[np.ndarray, np.ndarray]:
        """Each row's weighted sum of predictions under some settings, and the gradient of its mean."""
        terms = self.design.terms
        # The weights add up to zero, so in a linear model the terms that no setting moves cancel.
        moved = [at for at, term in enumerate(terms) if self.logistic or mentions(term, arms[0][1])]
        values, gradient = np.zeros(len(self.response)), np.zeros(len(terms))
        for weight, setting in arms:
            for rows, block in Design(self.design.sample, [terms[at] for at in moved], setting).blocks():
                mean = self._link(self.coefficients[moved] @ block)
                values[rows] += weight * mean
                gradient[moved] += weight * (
                    block.dot(self.slope(mean)) if self.logistic else block.sum(axis=1)
                )
        return values, gradient / len(values)

    def _link(self, predictor: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-predictor.clip(-36, 36))) if self.logistic else predictor

    def _moments(self, weights: np.ndarray | None, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = len(self.design.terms)
        gram, score = np.zeros((size, size)), np.zeros(size)
        for rows, block in self.design.blocks():
            score += block @ values[rows]
            scaled = block if weights is None else block * np.sqrt(weights[rows])
            gram += scaled @ scaled.T
        return gram / len(values), score / len(values)

    def _newton(self, start: Mapping[Term, float]) -> np.ndarray:
        """Where the classes are separated the steps never end, but they soon stop gaining anything."""
        basis, signs = self._basis, 1 - 2 * self.response
        coefficients = np.array([start.get(term, 0.0) for term in self.design.terms])
        predictor = self.design.times(coefficients) if start else np.zeros(len(signs))
        for _ in range(_MOST_STEPS):
            mean = self._link(predictor)
            hessian, score = self._moments(mean * (1 - mean), self.response - mean)
            self._inverse = basis @ np.linalg.pinv(basis.T @ hessian @ basis, hermitian=True) @ basis.T
            step = self._inverse @ score
            if step @ score < 1e-12:
                return coefficients + step
            change = self.design.times(step)
            # A step that moves no predictor by as much as 1 is sure to raise the likelihood.
            while np.abs(change).max() > 1 and _loss(signs * (predictor + change)) > _loss(signs * predictor):
                step, change = step / 2, change / 2
            coefficients, predictor = coefficients + step, predictor + change
        return coefficients


def _loss(margins: np.ndarray) -> float:
    return float((np.maximum(margins, 0) + np.log1p(np.exp(-np.abs(margins)))).mean())
