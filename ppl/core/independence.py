"""Tests of conditional independence: G², Pearson's chi-square and Fisher's z.

`independence_test` makes one test on plain columns. The others make many at once: each row of their
`questions` is (x, y, *given), by the numbers of the variables.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import erfc, lgamma, prod
from typing import Any, NamedTuple

import numpy as np

from ppl.core.counting import Sample, covers, distinct_rows
from ppl.core.errors import DataError
from ppl.core.names import require_known

TESTS = ("g2", "chi_square", "fisher_z")

_MOST_CELLS = 2**16  # of the tables that are held at once
_MOST_PAIRED = 2**12  # states, up to which all pairs of variables are counted in one product
_WORTH_COVERS = 2**13  # the effort for each test, from which tests share their passes over the rows
_WORTH_MERGING = 2**16
_MOST_PADDING = 2**13  # cells, which cost as much as one more batch of tests would
_TINY = 1e-100  # which keeps empty cells from dividing by zero
_ROUNDING = 1e-14  # the share of a sum that a difference of such sums may be off by
_DETERMINED = 1e-12  # a share of variance so small that it is rounding

Statistic = Callable[..., np.ndarray]  # of tables, from their counts, their two margins and their totals


class Outcome(NamedTuple):
    """Numbers for one test, and arrays for many. With no degrees of freedom left the p-value is 1."""

    statistic: Any
    dof: Any
    p_value: Any


def independence_test(x: Any, y: Any, given: Sequence[Any] = (), test: str = "g2") -> Outcome:
    """Test whether the columns `x` and `y` are independent given the others. No cell may be empty.

    The columns hold numbers for `"fisher_z"`, and labels of any kind for `"g2"` and `"chi_square"`.
    """
    require_known([test], TESTS, "test")
    columns = [np.asarray(column) for column in (x, y, *given)]
    if any((np.equal(column, np.array(None)) | (column != column)).any() for column in columns):
        raise DataError("A test of independence needs complete rows. Drop those with empty cells.")
    question = np.arange(len(columns))[None]
    if test == "fisher_z":
        outcome = fisher_z(np.cov(np.array(columns, dtype=float)), len(columns[0]), question)
    else:
        codes = np.array([np.unique(column, return_inverse=True)[1] for column in columns])
        outcome = contingency_tests(Sample(codes, codes.max(axis=1, initial=0) + 1), question, test)
    return Outcome(*(float(part[0]) for part in outcome))


def fisher_z(covariance: np.ndarray, rows: float | np.ndarray, questions: np.ndarray) -> Outcome:
    """Test partial correlations. A variable that the given ones determine is independent of all."""
    order = questions.T
    block = covariance[order[:, None], order[None]]  # (variable, variable, question)
    floors = _DETERMINED * covariance[order, order]
    for last in range(len(order) - 1, 1, -1):
        pivot = np.where(block[last, last] > floors[last], block[last, last], np.inf)
        block = block[:last, :last] - block[:last, last, None] * (block[last, :last] / pivot)
    varies = (block[0, 0] > floors[0]) & (block[1, 1] > floors[1])
    correlation = block[0, 1] / np.sqrt(np.where(varies, block[0, 0] * block[1, 1], np.inf))
    dof = np.maximum(rows - len(order) - 1, np.zeros(len(questions)))
    statistic = np.sqrt(dof) * np.arctanh(np.clip(correlation, _DETERMINED - 1, 1 - _DETERMINED))
    return Outcome(statistic, dof, _each(erfc, np.abs(statistic) / np.sqrt(2)))


def contingency_tests(sample: Sample, questions: np.ndarray, test: str = "g2") -> Outcome:
    """G² or chi-square tests. In each stratum, only the states that occur add degrees of freedom."""
    merged = sample.merged if sample.rows > _WORTH_MERGING else sample
    measure = partial(_g2, sample.times_log) if test == "g2" else _pearson
    if _is_paired(sample, questions):
        statistic, dof = _in_batches(merged, questions, measure)
    elif (
        sample.rows < _WORTH_COVERS
        or sample.effort(np.take(sample.sizes, questions).prod(axis=1, dtype=float)).mean() < _WORTH_COVERS
    ):
        statistic, dof = _in_batches(sample, questions, measure)
    else:
        statistic, dof = results = np.empty((2, len(questions)))
        for part, scope in covers(questions, sample.sizes):
            if scope is None:
                results[:, part] = _in_batches(merged, questions[part], measure)
            else:
                narrow = np.searchsorted(scope, questions[part])
                results[:, part] = _in_batches(merged.margin(scope), narrow, measure)
    return Outcome(statistic, dof, chi_square_tail(statistic, dof.astype(int)))


def chi_square_tail(statistic: np.ndarray, dof: np.ndarray) -> np.ndarray:
    """By the finite series for whole degrees of freedom, since importing SciPy outlasts most searches."""
    half, lengths, is_odd = statistic / 2 + _TINY, dof // 2, dof % 2 == 1
    tests = np.arange(len(dof)).repeat(lengths)
    degrees = 2 * np.arange(len(tests)) + (is_odd - 2 * (lengths.cumsum() - lengths))[tests]
    log_factorials = _each(lgamma, np.arange(dof.max(initial=0)) / 2 + 1)
    terms = np.exp(degrees * (np.log(half) / 2)[tests] - half[tests] - log_factorials[degrees])
    tails = (dof == 0).astype(float)
    tails[is_odd] = _each(erfc, np.sqrt(half[is_odd]))
    return np.minimum(tails + np.bincount(tests, terms, len(dof)), 1)


def _each(function: Callable[[float], float], values: np.ndarray) -> np.ndarray:
    return np.fromiter(map(function, values.tolist()), float, len(values))


def _in_batches(sample: Sample, questions: np.ndarray, measure: Statistic) -> np.ndarray:
    """The statistics, and below them the degrees of freedom."""
    # Neither test minds the order within the pair or within the rest, so sorting leaves few shapes.
    sizes = np.array(sample.sizes)
    ranks = sizes[questions] + (np.arange(questions.shape[1]) > 1) * sizes.max()
    questions = np.take_along_axis(questions, ranks.argsort(axis=1), axis=1)
    results = np.empty((2, len(questions)))
    for alike, shape in _by_shape(sizes.take(questions.T).astype(float)):
        step = 1 if _is_sparse(sample, prod(shape)) else max(1, _MOST_CELLS // prod(shape))
        for at in range(0, len(alike), step):
            part = alike[at : at + step]
            results[:, part] = _statistics(_strata(sample, questions[part], shape), measure)
    return results


def _by_shape(shapes: np.ndarray) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Groups of the columns of `shapes`, by number, and a shape that holds each with little padding."""
    waiting, cells = [np.arange(shapes.shape[1])], shapes.prod(axis=0)
    while waiting:
        own = shapes.take(group := waiting.pop(), axis=1)
        high, usual = own.max(axis=1), own.sum(axis=1) / len(group)
        padding = len(group) * high.prod() - cells.take(group).sum()
        if padding <= _MOST_PADDING or (usual == high).all():
            yield group, high.astype(int).tolist()
        else:
            axis = (usual / high).argmin()
            is_small = own[axis] <= usual[axis]
            waiting += group[is_small], group[~is_small]


def _is_paired(sample: Sample, questions: np.ndarray) -> bool:
    return questions.shape[1] == 2 and len(sample.sizes) > 2 and sum(sample.sizes) <= _MOST_PAIRED


def _is_sparse(sample: Sample, cells: int) -> bool:
    return cells > max(16 * sample.rows, 2**12)


def _strata(sample: Sample, questions: np.ndarray, shape: list[int]) -> np.ndarray:
    """The tables of the questions, padded to one shape, with axes (x, y, stratum, question)."""
    if _is_paired(sample, questions):
        (x, y), (x_size, y_size) = sample.starts[questions].T, np.take(sample.sizes, questions).T
        across, down = np.indices((*shape, 1, 1), sparse=True)[:2]
        counts = sample.pairs[x + across % x_size, y + down % y_size]
        return counts * ((across < x_size) & (down < y_size))
    if _is_sparse(sample, prod(shape)):  # keep only the strata that occur
        codes = sample.codes[questions[0]]
        examples, strata = distinct_rows(codes[2:], shape[2:])
        narrow = Sample(np.vstack([codes[:2], strata]), [*shape[:2], len(examples)], sample.weights)
        return narrow.table((0, 1, 2))[..., None]
    counts = sample.tables(questions, shape).reshape(len(questions), *shape[:2], -1)
    return np.ascontiguousarray(counts.transpose(1, 2, 3, 0))


def _statistics(counts: np.ndarray, measure: Statistic) -> tuple[np.ndarray, np.ndarray]:
    of_x, of_y = counts.sum(axis=1), counts.sum(axis=0)
    totals = of_x.sum(axis=0)
    dof = ((of_x > 0).sum(axis=0) - 1) * ((of_y > 0).sum(axis=0) - 1) * (totals > 0)
    return measure(counts, of_x, of_y, totals), dof.sum(axis=0)


def _g2(times_log: Callable[[np.ndarray], np.ndarray], *tables: np.ndarray) -> np.ndarray:
    joint, of_x, of_y, totals = [times_log(each).reshape(-1, each.shape[-1]).sum(axis=0) for each in tables]
    statistic = 2 * ((joint - of_x) - (of_y - totals))
    return statistic * (statistic > _ROUNDING * np.abs(totals))


def _pearson(counts: np.ndarray, of_x: np.ndarray, of_y: np.ndarray, totals: np.ndarray) -> np.ndarray:
    expected = of_x[:, None] * (of_y / (totals + _TINY)) + _TINY
    return ((counts - expected) ** 2 / expected).sum(axis=(0, 1, 2))
