"""Passing messages on a field: once in and out along its trees, and round its loops until they settle."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.inference.messages.field import BARRED, Field, Stack, along, averaged, is_barred, others

_CHUNK = 2**15  # table entries handled at a time: they stay in the cache, and later chunks get fresh news
_WIDEST_RANGE = 600.0  # of logarithms, within which plain numbers neither overflow nor underflow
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
        self.cells, self.logs = field.cells_of(stack), stack.logs
        self.total: Callable[..., np.ndarray] = np.max if maximise else _log_sum
        self.messages = [np.zeros(cells.shape) for cells in self.cells]
        self.is_bounded = bool(np.ptp(stack.flat, axis=0).max() < _WIDEST_RANGE)

    def send(self, beliefs: np.ndarray, damping: float = 0.0, floor: float = BARRED) -> float:
        """Renew the messages and the beliefs that hold them. Gives the largest change before damping."""
        incoming, largest = self._incoming(beliefs), 0.0
        for logs in incoming:
            logs -= logs.max(0)
        joint = self._joint(incoming)
        for axis, (cells, old, logs) in enumerate(zip(self.cells, self.messages, incoming, strict=True)):
            total = self.total(joint, others(axis, len(incoming)))
            # In a consistent field only a barred cell gets a barred total, and it needs no telling.
            new = np.where(is_barred(total), total.max(0), total - logs)
            new = np.maximum(new - new.max(0), floor)
            change = new - old
            # A message that tends to zero has settled, though its logarithm never does.
            largest = max(largest, np.abs(change if self.is_bounded else np.exp(new) - np.exp(old)).max())
            change *= 1 - damping
            old += change
            np.add.at(beliefs, cells.ravel(), change.ravel())
        return largest

    def log_totals(self, beliefs: np.ndarray) -> np.ndarray:
        return _log_sum(self._joint(self._incoming(beliefs)), tuple(range(len(self.cells))))

    def _incoming(self, beliefs: np.ndarray) -> list[np.ndarray]:
        return [beliefs.take(cells) - own for cells, own in zip(self.cells, self.messages, strict=True)]

    def _joint(self, incoming: Sequence[np.ndarray]) -> np.ndarray:
        return sum((along(logs, axis, len(incoming)) for axis, logs in enumerate(incoming)), self.logs)


class _PlainSender:
    """A sender's sums in plain numbers, which is several times as quick where their range allows it.

    Messages are odds against the first state, and are kept for the other states alone.
    """

    def __init__(self, sender: _Sender) -> None:
        self.sender, self.cells = sender, sender.cells
        self.weights = np.exp(sender.logs - sender.logs.max(tuple(range(len(self.cells)))))
        self.targets = [cells[1:].ravel() for cells in self.cells]
        self.messages = [np.ones(cells[1:].shape) for cells in self.cells]

    def send(self, beliefs: np.ndarray, damping: float, floor: float) -> float:
        incoming, largest = [beliefs.take(cells, mode="clip") for cells in self.cells], 0.0
        for odds, old in zip(incoming, self.messages, strict=True):
            odds[1:] /= old
        for axis, (targets, old) in enumerate(zip(self.targets, self.messages, strict=True)):
            total = averaged(self.weights, incoming, axis)
            change = total[1:] / (total[0] * old)
            largest = max(largest, change.max() - 1, 1 - change.min())
            if damping:
                change **= 1 - damping
            old *= change
            np.multiply.at(beliefs, targets, change.ravel())
        return largest

    def hand_back(self, beliefs: np.ndarray) -> None:
        """Give the sender its messages, and add them to log beliefs."""
        for targets, odds, logs in zip(self.targets, self.messages, self.sender.messages, strict=True):
            np.add.at(beliefs, targets, np.log(odds, out=logs[1:]).ravel())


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
    plain = [] if maximise or not _fits_plain_numbers(loops) else list(map(_PlainSender, looping))
    held = np.exp(field.normalised(beliefs)[0]) if plain else beliefs
    dampings, residuals = list(_DAMPINGS if damping is None else [damping]), [np.inf if looping else 0.0]
    while residuals[-1] > tolerance and len(residuals) <= iterations:
        residuals.append(max(each.send(held, dampings[0], -_LOUDEST) for each in plain or looping))
        advance(1)
        if len(dampings) > 1 and len(residuals) % _PATIENCE == 0 and _has_stalled(residuals):
            dampings.pop(0)
    for each in plain:
        each.hand_back(beliefs)
    for sender in reversed(hanging):
        sender.send(beliefs)
    logs, totals = field.normalised(beliefs)
    log_total = field.constant + totals.sum() + sum(each.log_totals(logs).sum() for each in hanging + looping)
    return Beliefs(logs, float(log_total), len(residuals) - 1, float(residuals[-1]), dampings[0])


def _fits_plain_numbers(field: Field) -> bool:
    """A message's range is at most its table's, which bounds the beliefs and every product of them."""
    ranges = np.zeros(len(field))
    for stack in field.stacks:
        np.add.at(ranges, stack.scopes.ravel(), np.tile(np.ptp(stack.flat, axis=0), len(stack.shape)))
    return all(ranges[stack.scopes].sum(0).max() < _WIDEST_RANGE for stack in field.stacks)


def _has_stalled(residuals: Sequence[float]) -> bool:
    return min(residuals[-_PATIENCE:]) >= 0.95 * min(residuals[-2 * _PATIENCE : -_PATIENCE], default=np.inf)


def _chunks(stack: Stack) -> Iterator[Stack]:
    step = max(1, _CHUNK // len(stack.flat))
    for start in range(0, stack.length, step):
        yield stack.part(np.arange(start, min(start + step, stack.length)))


def _log_sum(logs: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    peaks = logs.max(axes, keepdims=True)
    return np.log(np.exp(logs - peaks).sum(axes)) + peaks.squeeze(axes)
