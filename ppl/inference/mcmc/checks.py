"""Judging a run of chains."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ppl.core.names import listing
from ppl.results import Diagnostics
from ppl.results.convergence import Mixing, e_bfmi

MOST_R_HAT = 1.01
FEWEST_EFFECTIVE = 400
MOST_DIVERGENT = 0.002  # as a share of the draws
LEAST_E_BFMI = 0.2


@dataclass(frozen=True, kw_only=True)
class ChainDiagnostics(Diagnostics):
    """`r_hat` and the sample sizes are the worst over all sampled elements. `summary()` has each one's."""

    r_hat: float
    ess_bulk: float
    ess_tail: float
    divergences: int
    e_bfmi: np.ndarray
    step_size: float
    gradient_evaluations: int

    @property
    def has_mixed(self) -> bool:
        return self.r_hat <= MOST_R_HAT and min(self.ess_bulk, self.ess_tail) >= FEWEST_EFFECTIVE


def diverges(diverged: np.ndarray) -> bool:
    return bool(diverged.mean() > MOST_DIVERGENT)


def judge(
    mixing: Mapping[str, Mixing],
    draws: Mapping[str, np.ndarray],
    diverged: np.ndarray,
    energy: np.ndarray,
    step_size: float,
    gradient_evaluations: int,
) -> ChainDiagnostics:
    r_hat = {name: float(np.max(each.r_hat, initial=0)) for name, each in mixing.items()}
    bulk = {name: float(np.min(each.ess_bulk, initial=np.inf)) for name, each in mixing.items()}
    tail = {name: float(np.min(each.ess_tail, initial=np.inf)) for name, each in mixing.items()}
    problems = []
    if undefined := [name for name in mixing if np.isnan(r_hat[name] + bulk[name] + tail[name])]:
        problems.append(
            f"R-hat and ESS are undefined for {listing(undefined)}, whose draws are too few, constant or not finite. "
            "Take more draws, and check that the posterior is proper."
        )
    if apart := [name for name in mixing if r_hat[name] > MOST_R_HAT]:
        problems.append(
            f"The chains disagree on {listing(apart)} (R-hat up to {max(map(r_hat.get, apart)):.3f}). Take more draws, "
            "tighten the priors of what the data cannot identify, or order parameters that can swap roles."
        )
    if slow := [name for name in mixing if min(bulk[name], tail[name]) < FEWEST_EFFECTIVE]:
        least = min(min(bulk[name], tail[name]) for name in slow)
        problems.append(
            f"The effective sample size of {listing(slow)} is as low as {least:.0f}. Take more draws."
        )
    if diverges(diverged):
        problems.append(
            f"{diverged.sum():.0f} of {diverged.size} transitions diverged, at unusual values of "
            f"{listing(_suspects(draws, diverged > 0))}. Raise `target_accept`, non-centre with `ppl.handlers.reparam`, "
            "or replace hard edges in the density by constraints."
        )
    fraction = e_bfmi(energy)
    if problems and (fraction < LEAST_E_BFMI).any():
        problems.append(f"E-BFMI is as low as {fraction.min():.2f}, which points to a funnel or heavy tails.")
    return ChainDiagnostics(
        problems=tuple(problems),
        r_hat=float(np.max(list(r_hat.values()))),
        ess_bulk=float(np.min(list(bulk.values()))),
        ess_tail=float(np.min(list(tail.values()))),
        divergences=int(diverged.sum()),
        e_bfmi=fraction,
        step_size=step_size,
        gradient_evaluations=gradient_evaluations,
    )


def _suspects(draws: Mapping[str, np.ndarray], diverged: np.ndarray) -> list[str]:
    """The sites whose values at divergences stand furthest from their medians."""

    def imbalance(values: np.ndarray) -> float:
        above = values[diverged] > np.median(values, axis=(0, 1))
        return float(np.abs(above.mean(0) - 0.5).max(initial=0))

    scores = {name: imbalance(values) for name, values in draws.items()}
    return [
        name
        for name in sorted(scores, key=lambda name: -scores[name])[:3]
        if scores[name] >= 0.8 * max(scores.values())
    ]
