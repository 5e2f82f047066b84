"""A factor graph indexed for planning: which of its factors a question needs."""

from _thread import allocate_lock
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from copy import copy
from typing import Any, TypeVar

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.factors import Factor, FactorGraph
from ppl.core.garbage import collector_paused

T = TypeVar("T")

_CACHE_BYTES = 2**28


class PlanCache:
    """Keeps what was planned most recently, up to a total of `nbytes`. It always keeps the last `fewest`."""

    def __init__(self, nbytes: int | None = None, fewest: int = 4) -> None:
        self._most_bytes, self._fewest = nbytes, fewest
        self._items: dict[Hashable, Any] = {}
        self._bytes = 0
        self._lock = allocate_lock()

    def get(self, key: Hashable, make: Callable[..., T], *args: Any) -> T:
        item = self._items.get(key)
        if item is None:
            with collector_paused():
                item = make(*args)
            with self._lock:
                if self._items.setdefault(key, item) is item:
                    self._bytes += item.nbytes  # type: ignore[attr-defined]
                while self._bytes > (self._most_bytes or _CACHE_BYTES) and len(self._items) > self._fewest:
                    self._bytes -= self._items.pop(next(iter(self._items))).nbytes
        return item

    def __len__(self) -> int:
        return len(self._items)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PlanCache, ()


class Structure:
    """The factors of a graph, none above one, with `shift` the logarithm of what they were divided by.

    Every variable has a `conditional`, a factor that sums to one over it, or lies in an `undirected` factor.
    """

    def __init__(self, graph: FactorGraph, cache: PlanCache | None = None) -> None:
        self.sizes = [int(size) for size in graph.sizes]
        self.cache = PlanCache() if cache is None else cache
        self.factors: list[Factor] = []
        self.conditional: dict[int, int] = {}
        self.undirected: list[int] = []
        self.shift = 0.0
        self._has_zero: dict[int, bool] = {}
        for factor in graph.factors:
            self._add(factor)
        covered = set(self.conditional).union(*(self.factors[number].scope for number in self.undirected))
        for variable, size in enumerate(self.sizes):
            if variable not in covered:
                self._add(Factor((variable,), np.ones(size)))

    def _add(self, factor: Factor) -> None:
        if factor.child is None or factor.child in self.conditional:
            self.undirected.append(len(self.factors))
            with np.errstate(all="ignore"):
                logs = factor.table if factor.log else np.log(factor.table)
            peak = float(np.max(logs))
            if not peak < np.inf:
                raise ModelError(
                    f"A factor of the model has the log weight {peak}. Give finite weights or zero."
                )
            peak = peak if peak > -np.inf else 0.0
            self.shift += peak
            factor = Factor(factor.scope, logs - peak, log=True)
        else:
            self.conditional[factor.child] = len(self.factors)
        self.factors.append(factor)

    def extended(self, sizes: Sequence[int], factors: Iterable[Factor]) -> "Structure":
        """A copy with further undirected factors, which must cover any further variables."""
        other = copy(self)
        other.sizes, other.factors, other.undirected = list(sizes), [*self.factors], [*self.undirected]
        other._has_zero = {}
        for factor in factors:
            other._add(factor)
        return other

    def has_zero(self, number: int) -> bool:
        if number not in self._has_zero:
            factor = self.factors[number]
            self._has_zero[number] = not np.minimum.reduce(factor.table, None) > (
                -np.inf if factor.log else 0
            )
        return self._has_zero[number]

    def needed(self, variables: Iterable[int], only: Callable[[int], bool] | None = None) -> list[int]:
        """The undirected factors, and the conditionals of their variables, of `variables` and of ancestors.

        The others sum to one. With `only`, the search stops at the factors that fail it.
        """
        numbers = set(filter(only, self.undirected) if only else self.undirected)
        stack = [*variables, *(variable for number in numbers for variable in self.factors[number].scope)]
        while stack:
            number = self.conditional.get(stack.pop())
            if number is not None and number not in numbers and (only is None or only(number)):
                numbers.add(number)
                stack += self.factors[number].scope
        return sorted(numbers)

    def connected(
        self, numbers: Iterable[int], targets: Iterable[int], observed: Collection[int]
    ) -> list[int]:
        """Those of some factors that a path of unobserved variables joins to the targets."""
        touching = defaultdict(list)
        for number in numbers:
            for variable in self.factors[number].scope:
                if variable not in observed:
                    touching[variable].append(number)
        found: set[int] = set()
        stack = list(targets)
        while stack:
            for number in touching.pop(stack.pop(), ()):
                if number not in found:
                    found.add(number)
                    stack += self.factors[number].scope
        return sorted(found)
