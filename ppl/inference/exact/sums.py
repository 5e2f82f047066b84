"""Running sum-product plans without underflow: in plain numbers where that is safe, else in logarithms.

No factor exceeds one, so an error of e in any intermediate table moves a total by at most e times the number
of assignments to those variables that have no conditional. What underflow loses is below 1e-307 an entry, so
a total above the `floor`, 1e-250 times that number, is right to the last digit, and so are its parts down to
1e-40 of it. Smaller parts are guarded by the processor's underflow flag.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppl.core.contraction.semirings import BLOCK, LOG_SUM, SUM, Semiring
from ppl.core.contraction.steps import Plan
from ppl.core.contraction.terms import CALL
from ppl.core.errors import ModelError
from ppl.inference.exact.limits import require_memory

_STEP_BYTES = 700  # the Python objects of one step, and as many again while it is planned
_LEAST_BYTES = 2**14


def log_floor(log_assignments: float) -> float:
    return math.log(1e-250) + log_assignments


def bytes_needed(plans: Sequence[Plan], logs: bool) -> int:
    """The most memory that some plans take, when they are run in turn."""
    outputs = sum(plan.yielded for plan in plans)
    steps = sum(len(plan.ahead) + len(plan.live) for plan in plans)
    spare = (min(BLOCK, plan.work + plan.setup) + plan.largest for plan in plans)
    entries = 3 * outputs + max(plan.peak - plan.kept for plan in plans) + 3 * logs * max(spare)
    return _LEAST_BYTES + bytes_cached(plans) + _STEP_BYTES * steps + 8 * entries


def bytes_cached(plans: Sequence[Plan]) -> int:
    return sum(8 * plan.kept + _STEP_BYTES * (1 + len(plan.ahead) + len(plan.live)) for plan in plans)


def run_in_logs(plan: Plan, evidence: Any, max_bytes: int | None) -> list[np.ndarray]:
    require_memory(bytes_needed([plan], logs=True), max_bytes)
    with np.errstate(all="ignore"):
        return plan.run(evidence, LOG_SUM)


class Sums:
    """Plans whose outputs, laid end to end, fall into segments of the given `lengths`.

    A segment is an unnormalised distribution. One of length one is just the total of a connected part.
    `cost` is that of a run and `first_cost` that of the first, both in table entries.
    """

    def __init__(self, plans: Sequence[Plan], lengths: Sequence[int], log_floor: float) -> None:
        self.plans = plans
        self.lengths = np.array(lengths, dtype=np.intp)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.bytes_needed = bytes_needed(plans, logs=False)
        self.nbytes = bytes_cached(plans)
        self.cost = sum(plan.work + CALL // 4 * len(plan.live) for plan in plans)
        self.first_cost = self.cost + sum(plan.setup + 4 * CALL * len(plan.ahead) for plan in plans)
        self._constant: np.ndarray | None = None
        self._segments = np.arange(len(lengths)).repeat(self.lengths)
        self._floor = math.exp(log_floor) if log_floor < 70 else math.inf  # beyond that, totals may overflow

    def all_positive(self, evidence: Any, max_bytes: int | None) -> bool:
        """Whether every total is. Underflow cannot make a zero look positive, so only a zero is in doubt."""
        require_memory(self.bytes_needed, max_bytes)
        if self._always_positive or all(total > 0 for total in self._unchecked(evidence).tolist()):
            return True
        return bool(self._logarithmic(evidence, max_bytes)[1].min() > -np.inf)

    def probabilities(self, evidence: Any, max_bytes: int | None) -> np.ndarray:
        """The segments, normalised. The result must not be written to."""
        if self._constant is not None:
            return self._constant
        probs = (self._checked(evidence, max_bytes) or self._logarithmic(evidence, max_bytes))[0]
        if not self.cost:  # no step reads the evidence
            self._constant = probs
        return probs

    def log_totals(self, evidence: Any, max_bytes: int | None) -> np.ndarray:
        plain = self._checked(evidence, max_bytes)
        return np.log(plain[1]) if plain else self._logarithmic(evidence, max_bytes)[1]

    @np.errstate(all="ignore")
    def for_rows(self, codes: np.ndarray, max_bytes: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The normalised segments and their log totals, with a last axis for the rows of evidence."""
        require_memory(self.bytes_needed, max_bytes)
        if not (plain := self._plain(codes)):
            return self._logarithmic(codes, max_bytes)
        probs, log_totals = plain[0], np.log(plain[1])
        doubtful = ~(plain[1].min(axis=0) > self._floor)
        if doubtful.any():
            probs[:, doubtful], log_totals[:, doubtful] = self._logarithmic(codes[:, doubtful], max_bytes)
        return probs, log_totals

    @cached_property
    @np.errstate(all="ignore")
    def _always_positive(self) -> bool:
        constants = (table for plan in self.plans for table in plan.constants(SUM) if table is not None)
        return all(table.min() > 0 for table in constants)

    def _outputs(self, evidence: Any, semiring: Semiring) -> np.ndarray:
        outputs = []
        for plan in self.plans:
            outputs += plan.run(evidence, semiring)
        return np.concatenate(outputs) if len(outputs) > 1 else outputs[0]

    @np.errstate(all="ignore")
    def _unchecked(self, evidence: Any) -> np.ndarray:
        return self._outputs(evidence, SUM)

    def _checked(self, evidence: Any, max_bytes: int | None) -> tuple[np.ndarray, np.ndarray] | None:
        require_memory(self.bytes_needed, max_bytes)
        plain = self._plain(evidence)
        totals = plain[1].tolist() if plain else [0.0]
        return plain if min(totals) > self._floor and sum(totals) < math.inf else None

    @np.errstate(under="raise", over="raise", divide="ignore", invalid="ignore")
    def _plain(self, evidence: Any) -> tuple[np.ndarray, np.ndarray] | None:
        if self._floor == math.inf:
            return None
        try:
            return self._normalised(self._outputs(evidence, SUM))
        except FloatingPointError:
            return None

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
        probs, totals = self._normalised(np.exp(logs - peaks[self._segments]))
        return probs, peaks + np.log(totals)

    def _normalised(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        totals = np.add.reduceat(flat, self.starts)
        return flat / totals[self._segments], totals
