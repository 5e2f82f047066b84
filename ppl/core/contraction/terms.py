"""A computation on tables, written down before any evidence is known."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import count
from math import prod
from typing import NamedTuple

import numpy as np

from ppl.core.factors import Factor

Axes = frozenset[int]
NO_AXES: Axes = frozenset()

CALL = 2**13  # the entries that NumPy could compute in the time of a few calls
_MOST_HELD = 2**21  # the largest product, in entries, that is worked out in advance of the rows


class Constant(NamedTuple):
    """A table, made only when it is needed."""

    scope: tuple[int, ...]
    table: Callable[[], np.ndarray]
    log: bool = False


class Weights(NamedTuple):
    """The logarithms of a likelihood, found flattened at this position of the evidence."""

    scope: tuple[int, ...]
    position: int


class Slice(NamedTuple):
    """`source` at the observed codes of its held axes."""

    source: "Term"


class Product(NamedTuple):
    """`left` times `right`, summed or maximised over those shared axes that the result lacks."""

    left: "Term"
    right: "Term"
    maximise: bool = False


class Term:
    """A table yet to be computed.

    A `live` term depends on the evidence. Any other is computed once for all queries, and may have `held`
    axes, of observed variables, beside its `free` ones.
    """

    __slots__ = ("free", "held", "live", "number", "origin", "size")
    _numbers = count()

    def __init__(
        self, origin: Constant | Weights | Slice | Product, free: Axes, size: int, held: Axes, live: bool
    ) -> None:
        self.origin, self.free, self.size, self.held, self.live = origin, free, size, held, live
        self.number = next(self._numbers)  # larger than those of its operands


class Algebra:
    """Makes terms, for one pattern of evidence.

    `observed` lists the variables whose codes will be given, and `rows` for about how many rows at once.
    An observed axis is held for as long as working out all its codes in advance is cheap, then sliced.
    """

    def __init__(self, sizes: Sequence[int], observed: Sequence[int], rows: int | None = None) -> None:
        self.sizes = list(sizes)
        self.positions = {variable: position for position, variable in enumerate(observed)}
        self.rows = rows
        self._observed = frozenset(observed)
        self._slices: dict[Term, Term] = {}
        self._sums: dict[tuple[Term, Axes, bool], Term] = {}
        self._ones: dict[Axes, Term] = {}

    def size(self, axes: Iterable[int]) -> int:
        return prod(map(self.sizes.__getitem__, axes))

    def new_axis(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def factor(self, factor: Factor) -> Term:
        return self._constant(Constant(factor.scope, lambda: factor.table, factor.log))

    def ones(self, scope: tuple[int, ...]) -> Term:
        return self._constant(Constant(scope, partial(np.ones, [self.sizes[axis] for axis in scope])))

    def weights(self, scope: tuple[int, ...], position: int) -> Term:
        return Term(Weights(scope, position), frozenset(scope), self.size(scope), NO_AXES, True)

    def indicators(self, scope: tuple[int, ...]) -> tuple[Term, int]:
        """A table that turns a joint over `scope` into its marginals, end to end along a new axis."""
        shape = tuple(self.sizes[axis] for axis in scope)
        states = self.new_axis(sum(shape))
        return self._constant(Constant((*scope, states), partial(_indicators, shape))), states

    def foldable(self, a: Term, b: Term) -> bool:
        """Whether the product of two terms is best computed in advance."""
        if a.live or b.live:
            return False
        if not (a.held or b.held):
            return True
        codes = self.size(a.held | b.held)
        work = codes * self.size(a.free | b.free)
        return work <= CALL or (2 * codes <= (self.rows or 1) and work <= _MOST_HELD)

    def contract(self, a: Term, b: Term, keep: Axes, maximise: bool = False) -> Term:
        """The product of two terms, summed or maximised over the free axes outside `keep`."""
        if not (a.free ^ b.free) <= keep:
            a, b = self.total(a, keep | b.free, maximise), self.total(b, keep | a.free, maximise)
        free = (a.free | b.free) & keep
        if self.foldable(a, b):
            return Term(Product(a, b, maximise), free, self.size(free), a.held | b.held, False)
        return Term(Product(self.sliced(a), self.sliced(b), maximise), free, self.size(free), NO_AXES, True)

    def total(self, term: Term, keep: Axes, maximise: bool = False) -> Term:
        """`term` summed or maximised over the free axes outside `keep`."""
        dropped = term.free - keep
        if not dropped:
            return term
        key = term, dropped, maximise
        if key not in self._sums:
            if dropped not in self._ones:
                self._ones[dropped] = self.ones(tuple(dropped))
            self._sums[key] = self.contract(term, self._ones[dropped], term.free - dropped, maximise)
        return self._sums[key]

    def sliced(self, term: Term, always: bool = False) -> Term:
        """`term` with no held axes. With `always` it is live too, and so has a value for each row."""
        if term.live or not (term.held or always):
            return term
        if term not in self._slices:
            self._slices[term] = Term(Slice(term), term.free, term.size, NO_AXES, True)
        return self._slices[term]

    def _constant(self, constant: Constant) -> Term:
        axes = frozenset(constant.scope)
        free = axes - self._observed
        return Term(constant, free, self.size(free), axes - free, False)


@lru_cache(maxsize=256)
def _indicators(shape: tuple[int, ...]) -> np.ndarray:
    codes = np.indices(shape)
    return np.concatenate([np.eye(size)[code] for size, code in zip(shape, codes, strict=True)], axis=-1)
