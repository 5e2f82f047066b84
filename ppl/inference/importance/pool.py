"""Keeping the proposals that matter, in bounded memory.

This is priority sampling (Duffield, Lund and Thorup 2007). A proposal stays while its weight over a uniform
number exceeds a threshold, and then counts as the larger of its weight and the threshold, which is unbiased.
With a threshold above every weight, it is rejection sampling.
"""

import math

import numpy as np

from ppl.inference.importance.source import Rows


class Pool:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.tried = 0
        self.threshold = self.largest = -math.inf
        self._log_sums = np.full(2, -np.inf)  # of all the weights, and of their squares
        self._parts: list[tuple[np.ndarray, np.ndarray, Rows]] = []  # priorities, log weights and proposals

    def add(self, log_weights: np.ndarray, rows: Rows, generator: np.random.Generator) -> None:
        self.tried += len(log_weights)
        possible = np.flatnonzero(log_weights > -np.inf)
        if not len(possible):
            return
        log_weights = log_weights[possible]
        peak = float(log_weights.max())
        weights = np.exp(log_weights - peak)
        sums = np.log([weights.sum(), np.square(weights).sum()]) + np.array([peak, 2 * peak])
        self.largest, self._log_sums = max(self.largest, peak), np.logaddexp(self._log_sums, sums)
        priorities = log_weights + generator.standard_exponential(len(possible))
        kept = priorities > self.threshold
        chosen = {name: column[possible[kept]] for name, column in rows.items()}
        self._parts.append((priorities[kept], log_weights[kept], chosen))
        if len(self) > 2 * self.capacity:
            self._thin()

    def raise_threshold(self, threshold: float) -> None:
        if threshold <= self.threshold:
            return
        self.threshold = threshold
        for position, (priorities, log_weights, rows) in enumerate(self._parts):
            kept = priorities > threshold
            chosen = {name: column[kept] for name, column in rows.items()}
            self._parts[position] = priorities[kept], log_weights[kept], chosen

    def kept(self) -> tuple[np.ndarray, Rows]:
        """The proposals that are left, with the log weights that make up for the others."""
        self._thin()
        _, log_weights, rows = zip(*self._parts, strict=True)
        columns = {name: np.concatenate([each[name] for each in rows]) for name in rows[0]}
        return np.maximum(np.concatenate(log_weights), self.threshold), columns

    def __len__(self) -> int:
        return sum(len(priorities) for priorities, _, _ in self._parts)

    @property
    def effective(self) -> float:
        """The effective sample size of all the proposals so far."""
        return math.exp(2 * self._log_sums[0] - self._log_sums[1]) if self._parts else 0.0

    @property
    def log_evidence(self) -> float:
        return float(self._log_sums[0] - math.log(self.tried))

    @property
    def log_evidence_error(self) -> float:
        return math.sqrt(max(1 / self.effective - 1 / self.tried, 0))

    def _thin(self) -> None:
        if (excess := len(self) - self.capacity) > 0:
            priorities = np.concatenate([part[0] for part in self._parts])
            self.raise_threshold(float(np.partition(priorities, excess - 1)[excess - 1]))
