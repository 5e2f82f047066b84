"""Passing messages on a field: once in and out along its trees, and round its loops until they settle."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import combinations_with_replacement, pairwise
from typing import Any, NamedTuple

import numpy as np

from ppl.inference.messages.engine import BeliefPropagation
from ppl.inference.messages.field import (
    BARRED,
    WIDEST_RANGE,
    Field,
    Stack,
    along,
    averaged,
    is_barred,
    others,
)

_CHUNK = 2**15  # table entries handled at a time: they stay in the cache, and later chunks get fresh news
_LOUDEST = 1e6  # a cap on log messages round loops, where zeros can make them grow without end
_PATIENCE = 12  # iterations in which the residual must fall, or damping is raised
_LEAN = 12.0  # the log weight by which a start's states are favoured, for one iteration
_NEAR = 0.1  # the residual below which messages move about linearly
_STRIDE = 3  # iterations in each of the moves that are extrapolated
_SLOWEST, _ALIKE = 0.97, 0.7  # bounds on the ratio of two such moves, and on their squared cosine
_DAMPINGS = (0.0, 0.5, 0.75, 0.9)
TIE_BREAK = 1e-9  # noise in the log weights, so that max-product does not mix equal modes


class Beliefs(NamedTuple):
    logs: np.ndarray  # a normalised log belief for each cell
    probs: np.ndarray
    log_total: float  # minus the Bethe free energy
    iterations: int
    residual: float
    damping: float


class _Sender:
    """Some factors and the log messages that they last sent, (state, factor) for each of their axes."""

    def __init__(self, field: Field, stack: Stack, maximise: bool, floor: float = BARRED) -> None:
        self.cells, self.logs, self.floor = field.cells_of(stack), stack.tables, floor
        self.total: Any = np.max if maximise else _log_sum
        self.messages = [np.zeros(cells.shape) for cells in self.cells]
        self.is_bounded = bool(stack.each(np.ptp).max() < WIDEST_RANGE)

    def copy(self) -> "_Sender":
        other = copy(self)
        other.messages = [own.copy() for own in self.messages]
        return other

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

    def log_total(self, logs: np.ndarray) -> float:
        """The factors' share of the Bethe estimate, given normalised beliefs."""
        return _log_sum(self._joint(self._incoming(logs)), tuple(range(len(self.cells)))).sum()

    def _incoming(self, beliefs: np.ndarray) -> list[np.ndarray]:
        return [beliefs.take(cells) - own for cells, own in zip(self.cells, self.messages, strict=True)]

    def _joint(self, incoming: Sequence[np.ndarray]) -> np.ndarray:
        return sum((along(logs, axis, len(incoming)) for axis, logs in enumerate(incoming)), self.logs)


class _PlainSender:
    """Sum-product in plain numbers, which is several times as quick where they fit.

    Messages are odds against the first state, and are kept for the other states alone. Sending along one axis
    at a time costs a pair no more, and the next axis hears the news in the same iteration.
    """

    def __init__(self, field: Field, stack: Stack) -> None:
        self.cells, peaks = field.cells_of(stack), stack.tables.max(tuple(range(len(stack.shape))))
        self.weights, self.shift = np.exp(stack.tables - peaks), peaks.mean() * stack.length
        is_one_pair = self.weights.shape[2:] == (1,)  # as in a grid, whose messages are then one product each
        self.matrices = [self.weights[..., 0], self.weights[..., 0].T] if is_one_pair else []
        self.messages = [np.ones(cells[1:].shape) for cells in self.cells]
        self.targets = [cells[1:].ravel() for cells in self.cells]

    def send(self, beliefs: np.ndarray, damping: float) -> float:
        largest = 0.0
        for axis, (old, targets) in enumerate(zip(self.messages, self.targets, strict=True)):
            total = self._total(beliefs, axis)
            new = total[1:] / total[0]
            change = (new / old).ravel()
            largest = max(largest, change[change.argmax()] - 1, 1 - change[change.argmin()])
            if damping:
                change **= 1 - damping
                new = old * change.reshape(old.shape)
            self.messages[axis] = new
            np.multiply.at(beliefs, targets, change)
        return largest

    def add_messages(self, logs: np.ndarray) -> None:
        for own, targets in zip(self.messages, self.targets, strict=True):
            np.add.at(logs, targets, np.log(own).ravel())

    def log_total(self, probs: np.ndarray) -> float:
        return self.shift + np.log((self._total(probs, 0) * self._incoming(probs, 0)).sum(0)).sum()

    def _total(self, beliefs: np.ndarray, axis: int) -> np.ndarray:
        if self.matrices:
            return self.matrices[axis] @ self._incoming(beliefs, 1 - axis)
        incoming = [own if at == axis else self._incoming(beliefs, at) for at, own in enumerate(self.cells)]
        return averaged(self.weights, incoming, axis)

    def _incoming(self, beliefs: np.ndarray, axis: int) -> np.ndarray:
        odds = beliefs.take(self.cells[axis], mode="clip")
        odds[1:] /= self.messages[axis]
        return odds


class Propagation:
    """Sum-product or max-product on a consistent field, which can be looked at as it goes, and restarted."""

    def __init__(self, field: Field, settings: BeliefPropagation, maximise: bool = False) -> None:
        self.field, self.settings = field, settings
        loops, rounds = field.without_leaves()
        self._hanging = [_Sender(field, stack, maximise) for stacks in rounds for stack in stacks]
        chunks = [chunk for stack in loops.stacks for chunk in _chunks(stack)]
        is_plain = not maximise and _fits_plain_numbers(loops)
        self._plain = [_PlainSender(field, chunk) for chunk in chunks if is_plain]
        self._looping = [_Sender(field, chunk, maximise, -_LOUDEST) for chunk in chunks if not is_plain]
        self._inward = field.unary.copy()
        for sender in self._hanging:
            sender.send(self._inward)
        self._start = np.exp(field.normalised(self._inward)[0]) if self._plain else self._inward
        self.restart()

    @property
    def iterations(self) -> int:
        return len(self._residuals) - 1

    @property
    def is_settled(self) -> bool:
        return self._residuals[-1] <= self.settings.tolerance

    @property
    def is_over(self) -> bool:
        return self.is_settled or self.iterations >= self.settings.iterations

    def restart(self, codes: np.ndarray | None = None) -> None:
        """Go back to uniform messages round the loops, or to those of variables that lean to the `codes`."""
        senders, damping = self._plain or self._looping, self.settings.damping
        self._dampings = list(_DAMPINGS if damping is None else [damping])
        self._residuals = [np.inf if senders else 0.0]
        for own in (own for sender in senders for own in sender.messages):
            own.fill(1 if self._plain else 0)
        self._held = held = self._start.copy()
        self._trail: list[list[np.ndarray]] = []
        if codes is not None:
            cells, join = self.field.starts + codes, np.multiply if self._plain else np.add
            lean, back = np.exp([_LEAN, -_LEAN]) if self._plain else (_LEAN, -_LEAN)
            held[cells] = join(held[cells], lean)
            for sender in senders:
                sender.send(held, 0.0)
            held[cells] = join(held[cells], back)

    def step(self) -> None:
        dampings, residuals = self._dampings, self._residuals
        residuals.append(max(each.send(self._held, dampings[0]) for each in self._plain or self._looping))
        if len(dampings) > 1 and len(residuals) % _PATIENCE == 0 and _has_stalled(residuals):
            dampings.pop(0)
        if self._plain and self.iterations % _STRIDE == 0 and residuals[-1] < _NEAR and not self.is_over:
            self._extrapolate()

    def _extrapolate(self) -> None:
        """Aitken's method: if the messages' last two moves are alike and shrinking, make the rest at once."""
        self._trail.append([own for sender in self._plain for own in sender.messages])
        if len(self._trail) < 3:
            return
        earlier, later = (
            [new / old - 1 for old, new in zip(*pair, strict=True)] for pair in pairwise(self._trail)
        )
        first, both, second = (
            sum(map(np.vdot, *pair)) for pair in combinations_with_replacement((earlier, later), 2)
        )
        del self._trail[0]
        if not (0 < both < _SLOWEST * first and both**2 > _ALIKE * first * second):
            return
        shift, targets = np.zeros(len(self._held)), [own for sender in self._plain for own in sender.targets]
        for cells, move in zip(targets, later, strict=True):
            np.add.at(shift, cells, move.ravel())
        gain = min(both / (first - both), 1 / max(np.abs(each).max() for each in (shift, *later)))
        self._held *= np.exp(gain * shift)
        moves = iter(later)
        for sender in self._plain:
            sender.messages = [own * np.exp(gain * next(moves)) for own in sender.messages]
        self._trail = [[own for sender in self._plain for own in sender.messages]]

    def finish(self, advance: Callable[[int], None] = lambda _: None) -> Beliefs:
        while not self.is_over:
            self.step()
            advance(1)
        return self.beliefs()

    def loop_probs(self) -> np.ndarray:
        """The beliefs before any news goes out along the trees, which are quick to find."""
        if self._plain:
            return self._held / self.field.totals(self._held).repeat(self.field.sizes)
        return np.exp(self.field.normalised(self._held)[0])

    def beliefs(self) -> Beliefs:
        beliefs = (self._inward if self._plain else self._held).copy()
        for each in self._plain:
            each.add_messages(beliefs)
        outward = [sender.copy() for sender in reversed(self._hanging)]
        for sender in outward:
            sender.send(beliefs)
        logs, totals = self.field.normalised(beliefs)
        probs = np.exp(logs)
        shares = [each.log_total(logs) for each in outward + self._looping]
        shares += [each.log_total(probs) for each in self._plain]
        log_total = float(self.field.constant + totals.sum() + sum(shares))
        return Beliefs(logs, probs, log_total, self.iterations, float(self._residuals[-1]), self._dampings[0])


def guess_mode(field: Field, iterations: int, generator: np.random.Generator) -> np.ndarray:
    """The best codes after a few iterations of max-product, which are not run to any fixed point."""
    beliefs = field.unary + TIE_BREAK * generator.random(len(field.unary))
    senders = [_Sender(field, chunk, True, -_LOUDEST) for stack in field.stacks for chunk in _chunks(stack)]
    for sender in senders * iterations:
        sender.send(beliefs)
    return field.best(beliefs)


def _fits_plain_numbers(field: Field) -> bool:
    """A message's range is at most its table's, which bounds the beliefs and every product of them."""
    ranges = np.zeros(len(field))
    for stack in field.stacks:
        np.add.at(ranges, stack.scopes.ravel(), np.tile(stack.each(np.ptp), len(stack.shape)))
    return all(ranges[stack.scopes].sum(0).max() < WIDEST_RANGE for stack in field.stacks)


def _has_stalled(residuals: Sequence[float]) -> bool:
    return min(residuals[-_PATIENCE:]) >= 0.95 * min(residuals[-2 * _PATIENCE : -_PATIENCE], default=np.inf)


def _chunks(stack: Stack) -> Iterator[Stack]:
    step = max(1, _CHUNK // (sum(stack.shape) if stack.tables.shape[-1] == 1 else math.prod(stack.shape)))
    for start in range(0, stack.length, step):
        yield stack.part(np.arange(start, min(start + step, stack.length)))


def _log_sum(logs: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    peaks = logs.max(axes, keepdims=True)
    return np.log(np.exp(logs - peaks).sum(axes)) + peaks.squeeze(axes)
