"""Judging a run of chains."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl.core.names import listing
from ppl.inference.runner import Runner
from ppl.results import Diagnostics
from ppl.results.convergence import Mixing, e_bfmi, mixing
from ppl.results.weights import FEWEST_EFFECTIVE

MOST_R_HAT = 1.01
MOST_DIVERGENT = 0.002  # as a share of the transitions
_MOST_STALLED = 0.02
_STALLED_ACCEPTANCE = 0.01
_LEAST_E_BFMI = 0.3
_COLUMNS_TO_A_JOB = 32


@dataclass(frozen=True, kw_only=True)
class ChainDiagnostics(Diagnostics):
    """`r_hat` and the sample sizes are the worst over all sampled elements. `summary()` has each one's."""

    r_hat: float
    ess_bulk: float
    ess_tail: float
    divergences: int  # among the draws that were kept
    divergent_share: float  # of all the transitions after warm-up, which is what is judged
    e_bfmi: np.ndarray
    step_size: float
    gradient_evaluations: int

    @property
    def has_mixed(self) -> bool:
        return self.r_hat <= MOST_R_HAT and min(self.ess_bulk, self.ess_tail) >= FEWEST_EFFECTIVE


class Record(NamedTuple):
    """The sampler's own account. The arrays are (chain, transition), with `stride` transitions to a draw."""

    diverged: np.ndarray
    acceptance: np.ndarray
    energy: np.ndarray
    stride: int
    step_size: float
    gradient_evaluations: int

    @property
    def stalled(self) -> np.ndarray:
        """Which had almost no chance to move: the step is too long there, short of diverging."""
        return self.acceptance < _STALLED_ACCEPTANCE


def judge(columns: Mapping[str, np.ndarray], record: Record, runner: Runner) -> ChainDiagnostics:
    """`columns` holds each site's draws, chain after chain, with a column for each element."""
    edges = np.cumsum([0, *(each.shape[1] for each in columns.values())])

    def measure(first: int) -> Mixing:
        """Of some adjacent columns, of one site or several."""
        ranges = np.maximum([first, first + _COLUMNS_TO_A_JOB] - edges[:-1, None], 0)
        together = np.hstack(
            [rows[:, slice(*own)] for rows, own in zip(columns.values(), ranges, strict=True)]
        )
        return mixing(together.reshape(len(record.energy), -1, together.shape[1]))

    statistics = np.hstack(runner.map(measure, range(0, edges[-1], _COLUMNS_TO_A_JOB)))
    worst = dict(zip(columns, map(worst_of, np.split(statistics, edges[1:-1], axis=1)), strict=True))
    problems = list(mixing_problems(worst))
    if escaped := [name for name, rows in columns.items() if _has_escaped(rows)]:
        problems.append(
            f"The draws of {listing(escaped)} are bounded only by overflow, so the posterior is probably "
            "improper. Use a proper prior."
        )
    for failed, most, verb in (
        (record.diverged, MOST_DIVERGENT, "diverged"),
        (record.stalled & ~record.diverged, _MOST_STALLED, "stalled"),
    ):
        if failed.mean() > most:
            suspects = _suspects(columns, failed.reshape(-1, record.stride).sum(1) > 0)
            problems.append(
                f"{failed.sum()} of {failed.size} transitions {verb}, at unusual values of "
                f"{listing(suspects)}. Raise `target_accept`, non-centre with `ppl.handlers.reparam`, or "
                "replace hard edges in the density by constraints."
            )
    fraction = e_bfmi(record.energy)
    if problems and (fraction < _LEAST_E_BFMI).any():
        problems.append(f"E-BFMI is as low as {fraction.min():.2f}, which points to a funnel or heavy tails.")
    overall = worst_of(statistics)
    return ChainDiagnostics(
        problems=tuple(problems),
        r_hat=float(overall.r_hat),
        ess_bulk=float(overall.ess_bulk),
        ess_tail=float(overall.ess_tail),
        divergences=int(record.diverged[:, record.stride - 1 :: record.stride].sum()),
        divergent_share=float(record.diverged.mean()),
        e_bfmi=fraction,
        step_size=record.step_size,
        gradient_evaluations=record.gradient_evaluations,
    )


def worst_of(statistics: np.ndarray) -> Mixing:
    r_hat, bulk, tail = statistics
    return Mixing(r_hat.max(initial=0), bulk.min(initial=np.inf), tail.min(initial=np.inf))


def mixing_problems(worst: Mapping[str, Mixing]) -> Iterator[str]:
    if undefined := [name for name, each in worst.items() if np.isnan(np.array(each)).any()]:
        yield (
            f"R-hat and ESS are undefined for {listing(undefined)}, whose draws are too few, constant or not "
            "finite. Take more draws, and check that the posterior is proper."
        )
    if apart := {name: float(each.r_hat) for name, each in worst.items() if each.r_hat > MOST_R_HAT}:
        yield (
            f"The chains disagree on {listing(apart)} (R-hat up to {max(apart.values()):.3f}). Take more "
            "draws, tighten the priors of what the data cannot identify, or order parameters that swap roles."
        )
    effective = {name: float(np.min(each[1:])) for name, each in worst.items()}
    if slow := {name: size for name, size in effective.items() if size < FEWEST_EFFECTIVE}:
        yield f"The ESS of {listing(slow)} is as low as {min(slow.values()):.0f}. Take more draws."


def _has_escaped(rows: np.ndarray) -> bool:
    """Whether some element is usually so large that its square nearly overflows. A walk mixes well there."""
    limit = 1e-3 * np.sqrt(np.finfo(np.result_type(rows, np.float32)).max)
    return bool(((np.abs(rows[:: 1 + len(rows) // 32]) > limit).mean(0) > 0.5).any())


def _suspects(columns: Mapping[str, np.ndarray], diverged: np.ndarray) -> list[str]:
    """The sites whose values at divergences fall most to one side of their medians."""

    def imbalance(rows: np.ndarray) -> float:
        middle = np.quantile(rows, 0.5, axis=0, method="lower")  # a mean of two might overflow
        return float(np.abs((rows[diverged] > middle).mean(0) - 0.5).max(initial=0))

    scores = {name: imbalance(rows) for name, rows in columns.items()}
    leading = sorted(scores, key=lambda name: -scores[name])[:3]
    return [name for name in leading if scores[name] >= 0.8 * scores[leading[0]]]
