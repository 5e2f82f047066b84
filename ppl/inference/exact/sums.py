"""Running sum-product plans without underflow: in plain numbers where that is safe, else in logarithms.

No factor exceeds one, so an error of e in any intermediate table moves a total by at most e times the number
of assignments to those variables that have no conditional. What underflow loses is below 1e-307 an entry, so
a total above the `floor`, 1e-250 times that number, is right to the last digit, and so are its parts down to
1e-40 of it. Smaller parts are guarded by the processor's underflow flag.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.core.contraction.semirings import BLOCK, LOG_SUM, SUM, Semiring
from ppl.core.contraction.steps import Plan
from ppl.core.contraction.terms import CALL
from ppl.core.errors import ModelError
from ppl.inference.exact.limits import require_memory

_STEP_BYTES = 700  # the Python objects of one step


def log_floor(log_assignments: float) -> float:
    return math.log(1e-250) + log_assignments


def bytes_needed(plans: Sequence[Plan], logs: bool) -> int:
    """The most memory that the tables of some plans take, when they are run in turn."""
    kept = sum(plan.kept for plan in plans)
    spare = (min(BLOCK, plan.work + plan.setup) + plan.largest for plan in plans)
    return 8 * (kept + max(plan.peak - plan.kept for plan in plans) + 3 * logs * max(spare))


def bytes_cached(plans: Sequence[Plan]) -> int:
    return sum(8 * plan.kept + _STEP_BYTES * (1 + len(plan.ahead) + len(plan.live)) for plan in plans)


def run_in_logs(plan: Plan, evidence: Any, max_bytes: int | None) -> list[np.ndarray]:
    require_memory(bytes_needed([plan], logs=True), max_bytes)
    with np.errstate(all="ignore"):
        return plan.run(evidence, LOG_SUM)


class Sums:
    """Plans whose outputs, laid end to end, fall into segments of the given `lengths`.

    A segment is an unnormalised distribution. One of length one is just the total of a connected part.
    """

    def __init__(self, plans: Sequence[Plan], lengths: Sequence[int], log_floor: float) -> None:
        self.plans = plans
        self.lengths = np.array(lengths, dtype=np.intp)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.bytes_needed = bytes_needed(plans, logs=False) + 16 * sum(lengths)
        self.nbytes = bytes_cached(plans)
        self.cost = sum(plan.work + CALL // 4 * len(plan.live) for plan in plans)
        self._floor = math.exp(log_floor) if log_floor < 70 else math.inf  # beyond that, totals may overflow

    def run(self, evidence: Any, max_bytes: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The segments normalised, NaN where one is all zero, and the logarithms of their totals."""
        require_memory(self.bytes_needed, max_bytes)
        if self._floor < math.inf:
            try:
                probs, totals = self._plain(evidence)
            except FloatingPointError:
                pass
            else:
                if totals.ndim == 1 and min(totals.tolist(), default=1) > self._floor:
                    return probs, np.log(totals)
                if totals.ndim == 2:
                    return self._mend_rows(probs, totals, evidence, max_bytes)
        return self._logarithmic(evidence, max_bytes)

    def _outputs(self, evidence: Any, semiring: Semiring) -> np.ndarray:
        outputs = [output for plan in self.plans for output in plan.run(evidence, semiring)]
        return np.concatenate(outputs) if len(outputs) > 1 else outputs[0]

    @np.errstate(under="raise", over="raise", divide="ignore", invalid="ignore")
    def _plain(self, evidence: Any) -> tuple[np.ndarray, np.ndarray]:
        flat = self._outputs(evidence, SUM)
        totals = np.add.reduceat(flat, self.starts)
        return flat / totals.repeat(self.lengths, axis=0), totals

    @np.errstate(all="ignore")
    def _logarithmic(self, evidence: Any, max_bytes: int | None) -> tuple[np.ndarray, np.ndarray]:
        require_memory(bytes_needed(self.plans, logs=True), max_bytes)
        logs = self._outputs(evidence, LOG_SUM)
        peaks = np.maximum.reduceat(logs, self.starts)
        if not (peaks < np.inf).all():
            raise ModelError(
                "A table of the model holds NaN or infinity. Check its probabilities and weights."
            )
        peaks[peaks == -np.inf] = 0.0
        flat = np.exp(logs - peaks.repeat(self.lengths, axis=0))
        totals = np.add.reduceat(flat, self.starts)
        return flat / totals.repeat(self.lengths, axis=0), peaks + np.log(totals)

    @np.errstate(all="ignore")
    def _mend_rows(
        self, probs: np.ndarray, totals: np.ndarray, evidence: np.ndarray, max_bytes: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        log_totals = np.log(totals)
        doubtful = ~(totals.min(axis=0) > self._floor)
        if doubtful.any():
            probs[:, doubtful], log_totals[:, doubtful] = self._logarithmic(evidence[:, doubtful], max_bytes)
        return probs, log_totals
