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

    def __init__(self, field: Field, stack: Stack, maximise: bool, floor: float = BARRED) -> None:
        self.cells, self.logs, self.floor = field.cells_of(stack), stack.logs, floor
        self.total: Callable[..., np.ndarray] = np.max if maximise else _log_sum
        self.messages = [np.zeros(cells.shape) for cells in self.cells]
        self.is_bounded = bool(np.ptp(stack.flat, axis=0).max() < _WIDEST_RANGE)

    def send(self, beliefs: np.ndarray, damping: float = 0.0) -> float:
        """Renew the messages and the beliefs that hold them. Gives the largest change before damping."""
        incoming, largest = self._incoming(beliefs), 0.0
        for logs in incoming:
            logs -= logs.max(0)
        joint = self._joint(incoming)
        for axis, (cells, old, logs) in enumerate(zip(self.cells, self.messages, incoming, strict=True)):
            total = self.total(joint, others(axis, len(incoming)))
            # In a consistent field only a barred cell gets a barred total, and it needs no telling.
            new = np.where(is_barred(total), total.max(0), total - logs)
            new = np.maximum(new - new.max(0), self.floor)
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
    """A sender's sums along one axis in plain numbers, which is several times as quick where they fit.

    Messages are odds against the first state, and are kept for the other states alone. Sending along one axis
    at a time costs a pair no more, and the next axis hears the news in the same iteration.
    """

    def __init__(self, sender: _Sender, weights: np.ndarray, messages: list[np.ndarray], axis: int) -> None:
        self.sender, self.weights, self.messages, self.axis = sender, weights, messages, axis
        self.targets = sender.cells[axis][1:].ravel()

    @classmethod
    def of(cls, sender: _Sender) -> list["_PlainSender"]:
        axes = tuple(range(len(sender.cells)))
        weights = np.exp(sender.logs - sender.logs.max(axes))
        messages = [np.ones(cells[1:].shape) for cells in sender.cells]
        return [cls(sender, weights, messages, axis) for axis in axes]

    def send(self, beliefs: np.ndarray, damping: float) -> float:
        incoming, old = list(self.sender.cells), self.messages[self.axis]
        for other in others(self.axis, len(incoming)):
            incoming[other] = odds = beliefs.take(incoming[other], mode="clip")
            odds[1:] /= self.messages[other]
        total = averaged(self.weights, incoming, self.axis)
        change = total[1:] / (total[0] * old)
        largest = max(change.max() - 1, 1 - change.min())
        if damping:
            change **= 1 - damping
        old *= change
        np.multiply.at(beliefs, self.targets, change.ravel())
        return largest

    def hand_back(self, beliefs: np.ndarray) -> None:
        """Give the sender its messages, and add them to log beliefs."""
        logs = np.log(self.messages[self.axis], out=self.sender.messages[self.axis][1:])
        np.add.at(beliefs, self.targets, logs.ravel())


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
    looping = [
        _Sender(field, chunk, maximise, -_LOUDEST) for stack in loops.stacks for chunk in _chunks(stack)
    ]
    beliefs = field.unary.copy()
    for sender in hanging:
        sender.send(beliefs)
    is_plain = not maximise and _fits_plain_numbers(loops)
    plain = [each for sender in looping if is_plain for each in _PlainSender.of(sender)]
    held = np.exp(field.normalised(beliefs)[0]) if plain else beliefs
    dampings, residuals = list(_DAMPINGS if damping is None else [damping]), [np.inf if looping else 0.0]
    while residuals[-1] > tolerance and len(residuals) <= iterations:
        residuals.append(max(each.send(held, dampings[0]) for each in plain or looping))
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
