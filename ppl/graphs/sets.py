"""Immutable sets that keep their order, so that what is built from a graph is reproducible."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Set
from typing import Any, TypeVar

Edge = tuple[str, str]
T = TypeVar("T", bound=Hashable)


class OrderedSet(Set[T]):
    """Equal to any set with the same members."""

    def __init__(self, members: Iterable[T] = ()) -> None:
        self._members = dict.fromkeys(members)

    def __contains__(self, member: object) -> bool:
        return member in self._members

    def __iter__(self) -> Iterator[T]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __hash__(self) -> int:
        return hash(frozenset(self._members))

    def __repr__(self) -> str:
        return f"{{{', '.join(map(repr, self))}}}" if self else "set()"


class SymmetricEdges(OrderedSet[Edge]):
    """Edges with no direction. Each is listed once, its ends sorted, and is found either way round."""

    def __init__(self, members: Iterable[Iterable[str]] = ()) -> None:
        super().__init__((min(a, b), max(a, b)) for a, b in members)

    def __contains__(self, edge: Any) -> bool:
        ends = tuple(edge) if isinstance(edge, tuple | list | Set) else ()
        return ends in self._members or ends[::-1] in self._members

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Set) and self >= other and len(self) == len(SymmetricEdges(other))

    __hash__ = OrderedSet.__hash__


def closure(names: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> set[T]:
    """The names themselves, and all that can be reached from them."""
    found = set(names)
    waiting = list(found)
    while waiting:
        fresh = set(neighbours(waiting.pop())) - found
        found |= fresh
        waiting += fresh
    return found
