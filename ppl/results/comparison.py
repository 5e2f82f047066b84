"""Comparing models by leave-one-out cross-validation (Vehtari, Gelman and Gabry 2017)."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppl.core.errors import DataError, ModelError, warn
from ppl.core.names import listing
from ppl.results.convergence import mcse_mean
from ppl.results.posterior import Posterior
from ppl.results.weights import MOST_PARETO_K, log_mean, pareto_smooth

_COLUMNS_AT_A_TIME = 1024


class _Scores(NamedTuple):
    """Each has an entry for each observation."""

    held_out: np.ndarray
    fitted: np.ndarray
    pareto_k: np.ndarray


def compare(posteriors: Mapping[str, Posterior]) -> pd.DataFrame:
    """A row for each model, best first, by the expected log density of an observation that is held out.

    `elpd_diff` is the shortfall from the best model and `dse` its standard error. `p_loo` is the effective
    number of parameters. `unreliable` counts the observations whose Pareto k is above 0.7.
    """
    if not (isinstance(posteriors, Mapping) and posteriors) or not all(
        isinstance(each, Posterior) for each in posteriors.values()
    ):
        raise ModelError("`compare` takes posteriors by name, as in {'pooled': first, 'by county': second}.")
    scores, observed = {}, {}
    for name, posterior in posteriors.items():
        scores[name], observed[name] = _score(name, posterior)
        first = next(iter(scores))
        is_same = np.array_equal(observed[name], observed[first], equal_nan=True)
        if not is_same or len(scores[name].held_out) != len(scores[first].held_out):
            raise DataError(
                f"{first!r} and {name!r} did not see the same observations, so their scores cannot be "
                "compared. Fit both to the same rows in the same order, on the same scale: for the "
                "logarithm of an outcome, observe the outcome itself under `dist.LogNormal`."
            )
    order = sorted(scores, key=lambda name: -scores[name].held_out.sum())
    best = scores[order[0]].held_out
    table = pd.DataFrame([_row(scores[name], best) for name in order], order)
    table.insert(0, "rank", range(len(order)))
    if doubtful := [name for name in order if table.loc[name, "unreliable"]]:
        warn(
            f"Some observations sway {listing(doubtful)} too much for this estimate (Pareto k is above "
            f"{MOST_PARETO_K}), so the score may be too high. Refit without them, or allow for outliers."
        )
    return table


def _row(scores: _Scores, best: np.ndarray) -> dict[str, float]:
    held_out, root = scores.held_out, math.sqrt(len(best))
    return {
        "elpd_loo": held_out.sum(),
        "se": root * held_out.std(),
        "p_loo": (scores.fitted - held_out).sum(),
        "elpd_diff": (best - held_out).sum(),
        "dse": root * (best - held_out).std(),
        "pareto_k": np.fmax.reduce(scores.pareto_k),
        "unreliable": int((scores.pareto_k > MOST_PARETO_K).sum()),
    }


def _score(name: str, posterior: Posterior) -> tuple[_Scores, np.ndarray]:
    observed, log_likelihood, _ = posterior.pointwise(math.inf, predictive=False)
    if not log_likelihood or log_likelihood.keys() != observed.keys():
        raise ModelError(
            f"{name!r} has no log likelihood for each observation. That takes a program with one trace whose "
            "data enter by `ppl.observe`, and for a large saved posterior, `ppl.load(path, model=)`."
        )
    sites = sorted(log_likelihood)
    blocks = []
    for site in sites:
        terms = log_likelihood[site].reshape(*log_likelihood[site].shape[:2], -1)
        is_left_out = np.isnan(terms[0, 0])
        if not np.isnan(observed[site].reshape(len(is_left_out), -1)[is_left_out]).all():
            raise ModelError(
                f"Some vectors of {site!r} in {name!r} are partly missing, and its family has no formula for "
                "the part seen. Compare fits to the complete rows."
            )
        seen = np.flatnonzero(~is_left_out)
        blocks += [
            _smoothed(terms[..., seen[start : start + _COLUMNS_AT_A_TIME]])
            for start in range(0, len(seen), _COLUMNS_AT_A_TIME)
        ]
    return _Scores(*np.hstack(blocks)), np.concatenate([np.ravel(observed[site]) for site in sites])


def _smoothed(terms: np.ndarray) -> np.ndarray:
    flat, totals = terms.reshape(-1, terms.shape[-1]), terms.sum(-1)
    with np.errstate(all="ignore"):
        efficiency = np.nan_to_num(totals.var() / mcse_mean(totals) ** 2 / len(flat), nan=1.0)
    log_weights, k = pareto_smooth(-flat, float(np.clip(efficiency, 0.05, 1)))
    return np.stack([log_mean(log_weights + flat) + math.log(len(flat)), log_mean(flat), k])
