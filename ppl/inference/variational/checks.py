"""Judging an approximation by the importance weights of its draws."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.results import Diagnostics
from ppl.results.weights import effective_size, normalise, pareto_smooth

MOST_PARETO_K = 0.7
_EVEN_SHARE = 0.5  # of the draws that count, above which a tail is too slight for its shape to matter
_MOST_SHIFT = 0.18  # of a mean, in standard deviations
_MOST_STRETCH = 1.13  # of a standard deviation
_FEWEST_RESAMPLED = 400


@dataclass(frozen=True, kw_only=True)
class VariationalDiagnostics(Diagnostics):
    """`ess` and `pareto_k` describe the importance weights of `weighed` draws of the approximation."""

    elbo: float
    elbo_error: float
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


def judge(
    log_weights: np.ndarray, columns: Mapping[str, np.ndarray] | None, run: Run
) -> VariationalDiagnostics:
    """`columns` holds the weighed draws of each site, unless they will be resampled by their weights."""
    is_possible, problems = np.isfinite(log_weights), list(run.problems)
    if not is_possible.any():
        raise ModelError(
            f"The model's density is zero or NaN at every draw of the approximation. {run.remedy}"
        )
    log_weights = np.where(is_possible, log_weights, -np.inf)
    smoothed, k = pareto_smooth(log_weights)
    ess = float(effective_size(log_weights))
    if not run.converged:
        problems.append(
            f"The ELBO had not settled after {run.steps} steps. Allow more `steps` or `particles`, and "
            "check that the posterior is proper."
        )
    if is_possible.mean() < 0.99 and columns is not None:
        fault = f"{1 - is_possible.mean():.0%} of its draws are impossible under the model"
    elif k > MOST_PARETO_K and ess < _EVEN_SHARE * len(log_weights):
        fault = f"Pareto k is {k:.2f}, above {MOST_PARETO_K}, so it misses part of the posterior"
    elif columns is None:
        is_thin = effective_size(smoothed) < max(_FEWEST_RESAMPLED, len(smoothed) / 5)
        fault = f"only {ess:.0f} of its {len(smoothed)} draws count" if is_thin else ""
    else:
        weights = normalise(smoothed)
        moved = [name for name, rows in columns.items() if _moves(rows[: len(weights)], weights)]
        fault = f"weighing its draws moves the mean or spread of {listing(moved)}" if moved else ""
    if fault:
        problems.append(f"The approximation is poor: {fault}. {run.remedy}")
    return VariationalDiagnostics(
        problems=tuple(problems),
        elbo=float(log_weights.mean()),
        elbo_error=float(log_weights[is_possible].std() / np.sqrt(is_possible.sum())),
        pareto_k=float(k),
        ess=ess,
        weighed=len(log_weights),
        steps=run.steps,
        converged=run.converged,
        log_evidence_is=run.log_evidence_is,
    )


@np.errstate(all="ignore")
def _moves(rows: np.ndarray, weights: np.ndarray) -> bool:
    rows = rows[:, (rows != rows[0]).any(0)]
    standard = (rows - rows.mean(0)) / rows.std(0)
    shift = weights @ standard
    log_stretch = np.log(weights @ np.square(standard - shift)) / 2
    return not ((np.abs(shift) < _MOST_SHIFT) & (np.abs(log_stretch) < np.log(_MOST_STRETCH))).all()
