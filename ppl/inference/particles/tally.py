"""What independent runs of a filter say of the evidence, and whether they can be trusted."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ppl.inference.particles.evidence import ParticleDiagnostics, agreement, doubts, pooled

_BLOCK = 16  # steps whose errors are taken to be unrelated to those of the next
_FEWEST_IN_A_RUN = 4
_FEWEST_PATHS_IN_A_RUN = 12
_USUAL_INFLATION = 10  # of the variance that the weights alone would cause
_MOST_SURPLUS = 0.1
_LEAST_DISCRETE_VARIANCE = 0.05  # so that a rare state, met by one run, counts for little
_REMEDY = "Use more particles or a guide, and check the data there; or use `ppl.NUTS()`."


class Tally(NamedTuple):
    """The account of all runs so far, which does not grow with the steps.

    Particles that trail behind the data keep even weights, while all depends on a few in their tail. The
    runs then differ far more than their weights explain, and each is likely to be too low.
    """

    size: int  # of each run
    steps: int
    totals: np.ndarray  # each run's log evidence
    open_block: np.ndarray  # its part since the last whole block, and last that of `explained`
    variance: float = 0.0  # of one run's, summed over whole blocks
    explained: float = 0.0  # the most variance that the weights would usually cause
    surplus: tuple[float, int] = (0.0, 0)  # the most beyond that in a whole block, and its last step
    weakest: tuple[float, int] = (np.inf, 0)  # the least effective size, and its step

    def after(self, statistics: np.ndarray) -> "Tally":
        """`statistics` is (run, step, 2)."""
        gains, sizes = np.moveaxis(statistics.astype(float), -1, 0)
        totals = self.totals[:, None] + gains.cumsum(1)
        explained = _USUAL_INFLATION * (1 / sizes.mean(0) - 1 / self.size)
        sizes = np.where(np.isfinite(totals), sizes, 0).sum(0)
        steps = self.steps + gains.shape[1]
        blocks = np.arange(self.steps, steps) // _BLOCK - self.steps // _BLOCK
        count = steps // _BLOCK - self.steps // _BLOCK + 1
        sums = np.stack([np.bincount(blocks, row, count) for row in (*gains, explained)])
        sums[:, 0] += self.open_block
        variances = _variance(sums[:-1, :-1], totals[:, -1])
        ends = (self.steps // _BLOCK + np.arange(1, count)) * _BLOCK
        return Tally(
            self.size,
            steps,
            totals[:, -1],
            sums[:, -1],
            self.variance + variances.sum(),
            self.explained + explained.sum(),
            max([self.surplus, *zip(variances - sums[-1, :-1], ends, strict=True)]),
            min(self.weakest, (float(sizes.min()), self.steps + int(sizes.argmin()) + 1)),
        )

    @property
    def estimate(self) -> tuple[float, float]:
        return pooled(self.totals, self.variance + float(_variance(self.open_block[:-1], self.totals)))

    def diagnostics(self) -> ParticleDiagnostics:
        stderr, (ess, step) = self.estimate[1], self.weakest
        problems = list(doubts(stderr, ess, _FEWEST_IN_A_RUN * len(self.totals), f"at step {step}", _REMEDY))
        latest = _variance(self.open_block[:-1], self.totals) - self.open_block[-1]
        overall = _variance(self.totals, self.totals) - self.explained
        surplus, step = max(self.surplus, (max(latest, overall), self.steps))
        if surplus > _MOST_SURPLUS and not problems:
            problems.append(
                f"By step {step} the runs differ far more than their weights explain, so the particles have "
                f"lost track of the state, and the log evidence is likely to be too low. {_REMEDY}"
            )
        return ParticleDiagnostics(
            problems=tuple(problems), method="filter", log_evidence_error=stderr, ess=ess
        )


def _variance(rows: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Among the runs that are alive."""
    alive = rows[np.isfinite(totals)]
    return alive.var(0, ddof=1) if len(alive) > 1 else np.zeros(rows.shape[1:])


def merging(paths: Mapping[str, np.ndarray]) -> Iterator[str]:
    """A complaint if the runs' smoothed draws, of shape (run, draw, ...), disagree at some step."""
    for name, draws in paths.items():
        runs, count, *shape = draws.shape
        sizes = agreement(draws, 0 if draws.dtype.kind == "f" else _LEAST_DISCRETE_VARIANCE)
        if (sizes < min(_FEWEST_PATHS_IN_A_RUN, count / 8) * (runs - 1)).any():
            place = list(map(int, np.unravel_index(sizes.argmin(), shape))) or ""
            yield (
                f"The smoothed paths have merged: the draws of {name}{place} are worth only about "
                f"{sizes.min():.0f} independent ones. Let the scan carry just its last step's sites, or use "
                "more particles or `ppl.NUTS()`."
            )
            return
