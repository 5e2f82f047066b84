"""Judging an approximation by the importance weights of its draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.results import Diagnostics
from ppl.results.weights import MOST_PARETO_K, effective_size, normalise, pareto_smooth

# A spread that is far too small along a direction shared by many elements hardly moves any one of them.
# Only the weights' tail shows it, so they must then have a finite variance.
_MANY_ELEMENTS, MOST_PARETO_K_OF_MANY = 16, 0.5
_JUDGED_ROWS = 16
_EVEN_SHARE = 0.5  # of the draws that count, above which a tail is too slight for its shape to matter
_MOST_SHIFT = 0.18  # of a mean, in standard deviations
_MOST_STRETCH = 1.13  # of a standard deviation
_FEWEST_RESAMPLED = 400


@dataclass(frozen=True, kw_only=True)
class VariationalDiagnostics(Diagnostics):
    """`ess` and `pareto_k` describe the importance weights of `weighed` draws of the approximation.

    Where the rows of a plate are independent, they are those of the worst row.
    """

    elbo: float
    elbo_error: float
    elbo_history: np.ndarray = field(repr=False, compare=False)  # an estimate for each round of the search
    pareto_k: float
    ess: float
    weighed: int
    steps: int
    converged: bool
    log_evidence_is: str  # "a lower bound" or "an estimate"


@dataclass(frozen=True)
class Run:
    """What a search says of itself."""

    steps: int
    converged: bool
    remedy: str  # for a poor approximation
    problems: tuple[str, ...] = ()
    log_evidence_is: str = "a lower bound"
    history: Sequence[float] = ()


class Rows(NamedTuple):
    """Independent parts of a posterior. Each array has an axis of draws, and then one of rows."""

    plate: str
    log_weights: np.ndarray
    values: Mapping[str, np.ndarray]


class _Verdict(NamedTuple):
    fault: str
    pareto_k: float
    ess: float


def judge(
    log_weights: np.ndarray, columns: Mapping[str, np.ndarray] | Rows | None, run: Run
) -> VariationalDiagnostics:
    """`columns` holds the weighed draws of each site, unless they will be resampled by their weights."""
    is_possible, problems = np.isfinite(log_weights), list(run.problems)
    if not is_possible.any():
        raise ModelError(
            f"The model's density is zero or NaN at every draw of the approximation. {run.remedy}"
        )
    log_weights = np.where(is_possible, log_weights, -np.inf)
    verdict = _worst_row(columns) if isinstance(columns, Rows) else _verdict(log_weights, columns)
    if not run.converged:
        problems.append(
            f"The ELBO had not settled after {run.steps} steps. Allow more `steps` or `particles`, and "
            "check that the posterior is proper."
        )
    if verdict.fault:
        problems.append(f"The approximation is poor: {verdict.fault}. {run.remedy}")
    return VariationalDiagnostics(
        problems=tuple(problems),
        elbo=float(log_weights.mean()),
        elbo_error=float(log_weights[is_possible].std() / np.sqrt(is_possible.sum())),
        elbo_history=np.array(run.history, float),
        pareto_k=verdict.pareto_k,
        ess=verdict.ess,
        weighed=len(log_weights),
        steps=run.steps,
        converged=run.converged,
        log_evidence_is=run.log_evidence_is,
    )


def _verdict(log_weights: np.ndarray, columns: Mapping[str, np.ndarray] | None) -> _Verdict:
    smoothed, k = pareto_smooth(log_weights)
    ess, impossible = float(effective_size(log_weights)), np.isinf(log_weights).mean()
    has_many = columns is not None and sum(rows.shape[1] for rows in columns.values()) > _MANY_ELEMENTS
    most_k = MOST_PARETO_K_OF_MANY if has_many else MOST_PARETO_K
    if impossible > 0.01 and columns is not None:
        fault = f"{impossible:.0%} of its draws are impossible under the model"
    elif k > most_k and ess < _EVEN_SHARE * len(log_weights):
        fault = f"Pareto k is {k:.2f}, above {most_k}, so it misses part of the posterior"
    elif columns is None:
        is_thin = effective_size(smoothed) < max(_FEWEST_RESAMPLED, len(smoothed) / 5)
        fault = f"only {ess:.0f} of its {len(smoothed)} draws count" if is_thin else ""
    else:
        weights = normalise(smoothed)
        moved = [name for name, rows in columns.items() if _moves(rows[: len(weights)], weights)]
        fault = f"weighing its draws moves the mean or spread of {listing(moved)}" if moved else ""
    return _Verdict(fault, float(k), ess)


def _worst_row(rows: Rows) -> _Verdict:
    """Jointly, the slightest error in each of enough rows would leave one draw with all the weight."""
    log_weights = np.where(np.isfinite(rows.log_weights), rows.log_weights, -np.inf)
    sizes, verdicts = effective_size(log_weights), []
    for row in np.argsort(sizes)[:_JUDGED_ROWS]:
        columns = {name: each[:, row].reshape(len(each), -1) for name, each in rows.values.items()}
        verdicts.append(verdict := _verdict(log_weights[:, row], columns))
        if verdict.fault:
            share = np.median(sizes) / len(log_weights)
            place = f"{rows.plate!r} ({share:.0%} of the draws count in the median one)"
            return verdict._replace(fault=f"in row {row} of {place}, {verdict.fault}")
    return verdicts[0]


@np.errstate(all="ignore")
def _moves(rows: np.ndarray, weights: np.ndarray) -> bool:
    both = np.stack([np.full(len(rows), 1 / len(rows)), weights])
    offsets = np.subtract(rows, rows[0], dtype=float)  # so that the squares cancel little
    means = both @ offsets
    plain, weighted = both @ np.square(offsets, offsets) - np.square(means)
    shift, log_stretch = (means[1] - means[0]) / np.sqrt(plain), np.log(weighted / plain) / 2
    is_still = (np.abs(shift) < _MOST_SHIFT) & (np.abs(log_stretch) < np.log(_MOST_STRETCH))
    return not (is_still | (plain == 0)).all()
