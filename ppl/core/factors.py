"""Tables over numbered discrete variables, and the distribution that their product defines."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

NONE = -1  # no variable
_WHOLE = slice(None)


class Factor(NamedTuple):
    """A table with an axis for each variable of `scope`, which has no repeats and may be empty.

    `child` is the variable over which the table sums to one, if it is a conditional distribution: such a
    factor is skipped when nothing depends on its child. With `log`, the table holds logarithms.
    """

    scope: tuple[int, ...]
    table: np.ndarray
    child: int | None = None
    log: bool = False

    def aligned(self, scope: Sequence[int]) -> np.ndarray:
        """The table with an axis for each variable of `scope`, of length 1 for those that it lacks."""
        own = self.scope
        table = np.asarray(self.table).transpose([own.index(each) for each in scope if each in own])
        return table[*[_WHOLE if each in own else None for each in scope], ...]

    def given(self, codes: Mapping[int, int]) -> "Factor":
        """The table at the codes that some variables have."""
        scope = self.scope
        if codes.keys().isdisjoint(scope):
            return self
        table = self.table[*[codes.get(each, _WHOLE) for each in scope], ...]
        return Factor(tuple([each for each in scope if each not in codes]), table, None, self.log)

    def allowed(self) -> "Factor":
        """Which of its entries are not zero."""
        return Factor(self.scope, self.table > (-np.inf if self.log else 0))


class FactorGraph(NamedTuple):
    """The product of `factors`. Variable i takes the codes 0 to `sizes[i] - 1`."""

    sizes: Sequence[int]
    factors: Sequence[Factor]


class Batch(NamedTuple):
    """Factors side by side, along the first axis of `scopes` and `children` and the last of `tables`.

    A factor whose scope holds `NONE` is constant along that axis.
    """

    scopes: np.ndarray
    tables: np.ndarray
    children: np.ndarray
    log: bool = False

    def factors(self) -> Iterator[Factor]:
        for at, (scope, child) in enumerate(zip(self.scopes.tolist(), self.children.tolist(), strict=True)):
            index = [0 if number == NONE else slice(None) for number in scope]
            own = tuple(number for number in scope if number != NONE)
            yield Factor(own, np.array(self.tables[(*index, at)]), None if child == NONE else child, self.log)
