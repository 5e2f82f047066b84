"""Linear-Gaussian families from the data's moments, which EM completes where cells are empty."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ppl.core.counting import distinct_rows
from ppl.core.errors import DataError
from ppl.core.names import listing
from ppl.learning.dataset import Dataset
from ppl.learning.graphs import Parents
from ppl.learning.parameters.em import EM, Ascent

_JITTER = 1e-13  # the share of its variance that is added to a column, so that none is a function of others
_LOG_TAU = float(np.log(2 * np.pi))


class Moments(NamedTuple):
    """Of so many rows. The covariance divides by their number."""

    rows: float
    mean: np.ndarray
    covariance: np.ndarray


class Regressions(NamedTuple):
    """x = intercepts + slopes @ x + noise."""

    intercepts: np.ndarray
    slopes: np.ndarray
    variances: np.ndarray

    def joint(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance of x."""
        effects = np.linalg.inv(np.eye(len(self.slopes)) - self.slopes)
        return effects @ self.intercepts, (effects * self.variances) @ effects.T


def family_moments(data: Dataset) -> list[Moments]:
    """For each variable, the moments of the complete rows in which it was not set by intervention."""
    _check_varies(data)
    whole = _moments(data)
    moments = [whole] * len(data.names)
    for variable in data.forced:
        if (natural := data.natural(variable)).total == 0:
            raise DataError(
                f"{data.names[variable]!r} is set in every row, so its mechanism cannot be learned."
            )
        moments[variable] = _moments(natural)
    jitter = _JITTER * np.diag(np.diag(whole.covariance))
    for each in {id(each): each for each in moments}.values():
        each.covariance[...] += jitter
    return moments


def saturated_moments(data: Dataset) -> list[Moments]:
    """Like `family_moments`, but empty cells are filled in by EM under a multivariate normal."""
    if not data.gappy:
        return family_moments(data)
    return [_Completion(data, None).run(EM(tolerance=1e-7))[0]] * len(data.names)


def estimate_regressions(data: Dataset, parents: Parents, em: EM) -> tuple[Regressions, float, Ascent]:
    """The maximum of the likelihood, and its logarithm."""
    if data.gappy:
        moments, ascent = _Completion(data, parents).run(em)
        return _regress([moments] * len(parents), parents), ascent.history[-1], ascent
    each = family_moments(data)
    fitted = _regress(each, parents)
    rows = np.array([moments.rows for moments in each])
    return fitted, float(-rows @ (np.log(fitted.variances) + _LOG_TAU + 1) / 2), Ascent(fitted.slopes)


def _check_varies(data: Dataset) -> None:
    if not data.total:
        raise DataError("The table has no rows to learn from.")
    constant = np.fmin.reduce(data.values, axis=1) == np.fmax.reduce(data.values, axis=1)
    if names := [data.names[variable] for variable in np.flatnonzero(constant)]:
        raise DataError(f"{listing(names)} never varies, so it has no Gaussian distribution. Drop it.")


def _moments(data: Dataset) -> Moments:
    mean = data.values @ data.row_weights / data.total
    centred = data.values - mean[:, None]
    if data.weights is not None:
        centred *= np.sqrt(data.weights)
    return Moments(data.total, mean, centred @ centred.T / data.total)


def _regress(moments: list[Moments], parents: Parents) -> Regressions:
    fitted = Regressions(np.empty(len(parents)), np.zeros((len(parents),) * 2), np.empty(len(parents)))
    for child, (_, mean, covariance) in enumerate(moments):
        others = list(parents[child])
        slopes = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, child])
        fitted.slopes[child, others] = slopes
        fitted.intercepts[child] = mean[child] - slopes @ mean[others]
        own = covariance[child, child]
        fitted.variances[child] = max(own - slopes @ covariance[others, child], _JITTER * own)
    return fitted


class _Completion:
    """EM on the second moments of (1, x), x being standardised. With no `parents` any covariance will do."""

    def __init__(self, data: Dataset, parents: Parents | None) -> None:
        if data.forced:
            raise DataError(
                "Numeric columns cannot have both interventions and empty cells. Drop the rows with gaps."
            )
        _check_varies(data)
        self.parents, self.rows = parents, data.total
        self.hidden = np.isin(np.arange(len(data.names)), data.hidden)
        filled = np.where(self.hidden[:, None], 0, data.values)
        self.centre, self.scale = np.nanmean(filled, axis=1), np.nanstd(filled, axis=1) + self.hidden
        self.log_jacobian = -np.log(self.scale) @ (~data.empty @ data.row_weights)
        scaled = np.vstack(
            [np.ones(filled.shape[1]), (data.values - self.centre[:, None]) / self.scale[:, None]]
        )
        scaled *= np.sqrt(data.row_weights)
        examples, kinds = distinct_rows(data.empty, [2] * len(data.names))
        groups = np.split(np.argsort(kinds, kind="stable"), np.bincount(kinds).cumsum()[:-1])
        # The rows of one pattern matter only through their triangular factor.
        self.patterns: list[tuple[np.ndarray, Any]] = [
            (np.flatnonzero(~empty), np.linalg.qr(scaled[np.ix_(np.r_[True, ~empty], rows)].T, "r"))
            for empty, rows in zip(data.empty[:, examples].T, groups, strict=True)
        ]

    def run(self, em: EM) -> tuple[Moments, Ascent]:
        ascent = em.run(
            self._step, lambda point: bool(np.linalg.eigvalsh(point)[0] > 0), self._starts(em), self.rows
        )
        _, mean, covariance = self._central(ascent.point)
        return Moments(
            self.rows, self.centre + self.scale * mean, covariance * np.outer(self.scale, self.scale)
        ), ascent

    def _starts(self, em: EM) -> Iterator[np.ndarray]:
        generator = np.random.default_rng(em.seed)
        for number in range(em.starts(bool(self.hidden.any()))):
            root = np.eye(len(self.hidden) + 1)
            root[1:, 1:] += generator.normal(0, 0.5, root[1:, 1:].shape) * (self.hidden | bool(number))
            yield root @ root.T

    def _central(self, second: np.ndarray) -> Moments:
        mean = second[0, 1:]
        return Moments(self.rows, mean, second[1:, 1:] - np.outer(mean, mean) + _JITTER * np.eye(len(mean)))

    def _step(self, second: np.ndarray) -> tuple[float, np.ndarray]:
        moments = self._central(second)
        mean, covariance = (
            moments[1:]
            if self.parents is None
            else _regress([moments] * len(self.parents), self.parents).joint()
        )
        total, expected = self.log_jacobian, np.zeros_like(second)
        for seen, factor in self.patterns:
            ones, weight, beside = factor[:, :1], factor[0, 0] ** 2, covariance[seen]
            residuals, precision = factor[:, 1:] - ones * mean[seen], np.linalg.inv(beside[:, seen])
            total += (
                weight * (np.linalg.slogdet(precision)[1] - len(seen) * _LOG_TAU)
                - np.vdot(residuals @ precision, residuals)
            ) / 2
            slopes = precision @ beside
            filled = np.hstack([ones, ones * mean + residuals @ slopes])
            expected += filled.T @ filled
            expected[1:, 1:] += weight * (covariance - beside.T @ slopes)
        return float(total), (expected + expected.T) / (2 * self.rows)
