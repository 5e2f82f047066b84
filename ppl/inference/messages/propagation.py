"""Passing messages on a field: once in and out along its trees, and round its loops until they settle."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.inference.messages.field import BARRED, Field, Stack, along, averaged, is_barred, others

_CHUNK = 2**15  # table entries handled at a time: they stay in the cache, and later chunks get fresh news
_WIDEST_RANGE = 600.0  # of a table's logarithms, within which plain numbers cannot underflow
_LOUDEST = 1e6  # a cap on log messages round loops, where zeros can make them grow without end
_PATIENCE = 12  # iterations in which the residual must fall, or damping is raised
_DAMPINGS = (0.0, 0.5, 0.75, 0.9)


class Beliefs(NamedTuple):
    logs: np.ndarray  # a normalised log belief for each cell
    log_total: float  # minus the Bethe free energy
    iterations: int
    residual: float
    damping: float


class _Sender:
    """Some factors and the log messages that they last sent, (state, factor) for each of their axes."""

    def __init__(self, field: Field, stack: Stack, maximise: bool) -> None:
        self.cells, self.logs, self.maximise = field.cells_of(stack), stack.logs, maximise
        self.messages = [np.zeros(cells.shape) for cells in self.cells]
        peaks = stack.flat.max(0)
        self.is_mild = bool((peaks - stack.flat.min(0)).max() < _WIDEST_RANGE)
        self.weights = np.exp(stack.logs - peaks) if self.is_mild and not maximise else None

    def send(self, beliefs: np.ndarray, damping: float = 0.0, floor: float = BARRED) -> float:
        """Renew the messages and the beliefs that hold them. Gives the largest change before damping."""
        largest = 0.0
        for cells, old, new in zip(self.cells, self.messages, self._outgoing(beliefs), strict=True):
            new -= new.max(0)
            if self.is_mild:
                change = np.subtract(new, old, out=new)
                largest = max(largest, change.max(), -change.min())
            else:  # a message may tend to zero, and its logarithm never settle
                largest = max(largest, np.abs(np.exp(new) - np.exp(old)).max())
                change = np.maximum(new, floor) - old
            if damping:
                change *= 1 - damping
            old += change
            np.add.at(beliefs, cells.ravel(), change.ravel())
        return largest

    def log_totals(self, beliefs: np.ndarray) -> np.ndarray:
        incoming = [beliefs.take(cells) - own for cells, own in zip(self.cells, self.messages, strict=True)]
        return _log_sum(self._joint(incoming), tuple(range(len(incoming))))

    def _outgoing(self, beliefs: np.ndarray) -> list[np.ndarray]:
        incoming, rank = [beliefs.take(cells, mode="clip") for cells in self.cells], len(self.cells)
        for logs, own in zip(incoming, self.messages, strict=True):
            logs -= own
            logs -= logs.max(0)
        if self.weights is not None:
            odds = [np.exp(logs, out=logs) for logs in incoming]
            return [np.log(averaged(self.weights, odds, axis)) for axis in range(rank)]
        joint, outgoing = self._joint(incoming), []
        for axis, logs in enumerate(incoming):
            total = joint.max(others(axis, rank)) if self.maximise else _log_sum(joint, others(axis, rank))
            # In a consistent field only a barred cell gets a barred total, and it needs no telling.
            outgoing.append(np.where(is_barred(total), total.max(0), total - logs))
        return outgoing

    def _joint(self, incoming: Sequence[np.ndarray]) -> np.ndarray:
        return sum((along(logs, axis, len(incoming)) for axis, logs in enumerate(incoming)), self.logs)


def propagate(
    field: Field,
    iterations: int,
    tolerance: float,
    damping: float | None = None,
    maximise: bool = False,
    advance: Callable[[int], None] = lambda _: None,
) -> Beliefs:
    """Sum-product or max-product on a consistent field."""
    loops, rounds = field.without_leaves()
    hanging = [_Sender(field, stack, maximise) for stacks in rounds for stack in stacks]
    looping = [_Sender(field, chunk, maximise) for stack in loops.stacks for chunk in _chunks(stack)]
    beliefs = field.unary.copy()
    for sender in hanging:
        sender.send(beliefs)
    dampings, residuals = list(_DAMPINGS if damping is None else [damping]), [np.inf if looping else 0.0]
    while residuals[-1] > tolerance and len(residuals) <= iterations:
        residuals.append(max(sender.send(beliefs, dampings[0], -_LOUDEST) for sender in looping))
        advance(1)
        if len(dampings) > 1 and len(residuals) % _PATIENCE == 0 and _has_stalled(residuals):
            dampings.pop(0)
    for sender in reversed(hanging):
        sender.send(beliefs)
    logs, totals = field.normalised(beliefs)
    log_total = field.constant + totals.sum() + sum(each.log_totals(logs).sum() for each in hanging + looping)
    return Beliefs(logs, float(log_total), len(residuals) - 1, float(residuals[-1]), dampings[0])


def _has_stalled(residuals: Sequence[float]) -> bool:
    return min(residuals[-_PATIENCE:]) >= 0.95 * min(residuals[-2 * _PATIENCE : -_PATIENCE], default=np.inf)


def _chunks(stack: Stack) -> Iterator[Stack]:
    step = max(1, _CHUNK // len(stack.flat))
    for start in range(0, stack.length, step):
        yield stack.part(np.arange(start, min(start + step, stack.length)))


def _log_sum(logs: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    peaks = logs.max(axes, keepdims=True)
    return np.log(np.exp(logs - peaks).sum(axes)) + peaks.squeeze(axes)
