"""The array operations of a plan, and the loop that runs them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.core.contraction.semirings import LOG_MAX, Semiring

Shape = tuple[int, ...]
Values = list[Any]  # the arrays computed so far, by slot


class View(NamedTuple):
    """Give an array its `axes`, reorder them, and regroup them as `shape`. The row axis has length -1."""

    axes: Shape | None  # None if the order stays
    order: Shape
    shape: Shape
    flip: bool = False  # then swap the last two axes, which costs nothing

    def __call__(self, array: np.ndarray) -> np.ndarray:
        axes, order, shape, flip = self
        if axes is not None:
            array = array.reshape(axes).transpose(order)
        return array.reshape(shape).mT if flip else array.reshape(shape)


class Load(NamedTuple):
    table: Callable[[], np.ndarray]
    log: bool

    def run(self, values: Values, evidence: Any, semiring: Semiring) -> np.ndarray:
        table = np.asarray(self.table(), dtype=float)
        return semiring.from_logs(table) if self.log else semiring.from_probs(table)


class Weigh(NamedTuple):
    position: int

    def run(self, values: Values, evidence: Any, semiring: Semiring) -> np.ndarray:
        return semiring.from_logs(evidence[self.position])


class Arrange(NamedTuple):
    source: int
    view: View

    def run(self, values: Values, evidence: Any, semiring: Semiring) -> np.ndarray:
        return self.view(values[self.source])


class Pick(NamedTuple):
    """Index the leading axes with some of the evidence's codes."""

    source: int
    codes: Callable[[Any], Any]

    def run(self, values: Values, evidence: Any, semiring: Semiring) -> np.ndarray:
        return values[self.source][self.codes(evidence)]


class PickRows(NamedTuple):
    """Take a column of a matrix for each row. The evidence is an array of shape (variable, row)."""

    source: int
    positions: Shape
    sizes: Shape

    def run(self, values: Values, evidence: Any, semiring: Semiring) -> np.ndarray:
        source, positions, sizes = self
        index = evidence[positions[0]] if positions else np.zeros(evidence.shape[1], dtype=np.intp)
        for position, size in zip(positions[1:], sizes[1:], strict=True):
            index = index * size + evidence[position]
        return values[source].take(index, axis=1, mode="clip")  # the fastest mode; codes are in range


class Combine(NamedTuple):
    left: int
    left_view: View | None
    right: int
    right_view: View | None
    kernel: int  # a position in the semiring
    maximise: bool

    def run(self, values: Values, evidence: Any, semiring: Semiring) -> np.ndarray:
        left, left_view, right, right_view, kernel, maximise = self
        x = values[left] if left_view is None else left_view(values[left])
        y = values[right] if right_view is None else right_view(values[right])
        combine: Any = (LOG_MAX if maximise else semiring)[kernel]
        return combine(x, y)


Operation = Load | Weigh | Arrange | Pick | PickRows | Combine
# An operation's `run`, the slot that it fills, and the slots that nothing later reads.
Step = tuple[Callable[[Values, Any, Semiring], np.ndarray], int, Shape]


class Plan:
    """Steps in two stages: `ahead` runs once for each semiring, and `live` for each query.

    Sizes count entries. `work` is that of the live stage and `setup` that of the other; `peak` is the most
    that is in memory at once, `kept` what stays between queries, `largest` the largest table, and `yielded`
    the outputs together.
    """

    def __init__(self, ahead: Sequence[Step], live: Sequence[Step], outputs: Sequence[int]) -> None:
        self.ahead, self.live, self.outputs = ahead, live, outputs
        self.work = self.setup = self.peak = self.kept = self.largest = self.yielded = 0
        self._constants: dict[int, Values] = {}

    def run(self, evidence: Any, semiring: Semiring) -> list[np.ndarray]:
        """The outputs. They may share memory with the plan or its factors, so they must not be written to."""
        constants = self._constants.get(id(semiring)) or self.constants(semiring)
        values = _execute(self.live, constants.copy(), evidence, semiring)
        return [values[slot] for slot in self.outputs]

    def reload(self) -> None:
        """Forget what was worked out ahead, because the factors' tables have been changed in place."""
        self._constants.clear()

    def constants(self, semiring: Semiring) -> Values:
        """What the stage ahead leaves for the live one, with None in the other slots."""
        if id(semiring) not in self._constants:
            slots: Values = [None] * (len(self.ahead) + len(self.live))
            self._constants[id(semiring)] = _execute(self.ahead, slots, None, semiring)
        return self._constants[id(semiring)]


def _execute(steps: Sequence[Step], values: Values, evidence: Any, semiring: Semiring) -> Values:
    for run, slot, spent in steps:
        values[slot] = run(values, evidence, semiring)
        for other in spent:
            values[other] = None
    return values
