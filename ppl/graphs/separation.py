"""The sets that separate two groups of nodes (van der Zander and others, 2019)."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from ppl.core.errors import TooLarge
from ppl.graphs.diagram import NOBODY, Diagram, Names

MOST_SETS = 20_000


class Span(NamedTuple):
    """The sets that hold all of `least` and nothing outside `most`."""

    least: Names
    most: Names


class Independence(NamedTuple):
    """`a` is independent of `b` once `given` is known."""

    a: str
    b: str
    given: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.a} ⊥ {self.b}" + (f" | {', '.join(self.given)}" if self.given else "")


@dataclass(frozen=True)
class Separators:
    """The sets of `allowed` nodes that, together with `given`, separate `a` from `b`."""

    diagram: Diagram
    a: Names
    b: Names
    allowed: Names
    given: Names = NOBODY

    def around_b(self) -> Names | None:
        """The one made of all the allowed nodes that `b` meets first. None if nothing separates."""
        return self._frontier(self.b, self._candidates, self.a)

    def nearest_b(self) -> Names | None:
        """The minimal one that lies nearest to `b`."""
        wall = self.around_b()
        return wall and self._frontier(self.a, wall, self.b)

    def nearest_a(self, passed: Names = NOBODY) -> Names | None:
        """The minimal one that lies nearest to `a`, once beyond the nodes `passed`."""
        wall = self._frontier(self.a, self._candidates - passed, self.b)
        return wall and self._frontier(self.b, wall, self.a)

    def smallest_end(self) -> Names | None:
        """The smaller of the two outermost minimal ones."""
        near = self.nearest_b()
        return near and min(near, self.nearest_a() or near, key=len)

    def minimal(self) -> Iterator[Span]:
        """Each minimal one: a node of the nearest is either kept or passed (Takata, 2010)."""
        waiting = [(NOBODY, NOBODY)]
        while waiting:
            passed, kept = waiting.pop()
            wall = self.nearest_a(passed)
            if wall is not None and kept <= wall:
                yield Span(wall, wall)
                passed = self._candidates & (
                    self.diagram.reach(self.a, wall | self.given, self._moral) - wall
                )
                for node in self.diagram.ordered(wall - kept):
                    waiting.append((passed | {node}, kept))
                    kept |= {node}

    def every(self) -> Iterator[Span]:
        """All of them, in disjoint spans."""
        diagram, ends = self.diagram, self.a | self.b | self.given
        waiting = [Span(NOBODY, self.allowed)]
        while waiting:
            least, most = span = waiting.pop()
            if not diagram.separated(self.a, self.b, self.given | (most & diagram.ancestors(ends | least))):
                continue
            # What separates in the largest moral graph in question does so in all the others.
            walls, moral = self.given | least, diagram.ancestors(ends | most)
            reached = diagram.reach(self.b, walls, moral)
            if reached.isdisjoint(self.a):
                yield span
            else:
                undecided = most - least
                suspects = undecided & diagram.reach(self.b, walls | undecided, moral) & self._moral
                node = diagram.ordered(suspects or undecided)[-1]
                waiting += Span(least, most - {node}), Span(least | {node}, most)

    @cached_property
    def _moral(self) -> Names:
        return self.diagram.ancestors(self.a | self.b | self.given)

    @cached_property
    def _candidates(self) -> Names:
        return self.allowed & self._moral

    def _frontier(self, start: Names, walls: Names, goal: Names) -> Names | None:
        reached = self.diagram.reach(start, walls | self.given, self._moral)
        return walls & reached if reached.isdisjoint(goal) else None


def listed(spans: Iterable[Span], remedy: str) -> list[Names]:
    """The sets of all the spans, smallest first."""
    kept, count = [], 0
    for least, most in spans:
        kept.append((least, most - least))
        count += 2 ** len(most - least)
        if count > MOST_SETS:
            raise TooLarge(f"There are more than {MOST_SETS:,} such sets. {remedy}")
    sets = (
        least.union(extra)
        for least, free in kept
        for size in range(len(free) + 1)
        for extra in combinations(free, size)
    )
    return sorted(sets, key=lambda nodes: (len(nodes), sorted(nodes)))


def independences(diagram: Diagram) -> Iterator[Independence]:
    """One for each pair of nodes that some set separates, given a minimal such set."""
    for a, b in combinations(diagram.parents, 2):
        pair = frozenset([a]), frozenset([b])
        given = Separators(diagram, *pair, diagram.nodes - {a, b}).nearest_b()
        if given is not None:
            yield Independence(a, b, tuple(diagram.ordered(given)))
