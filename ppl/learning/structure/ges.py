"""Greedy search over equivalence classes (Chickering, 2002), with the turns of Hauser and Bühlmann (2012).

Every operator picks the member of the class in which a node's parents are its compelled ones and a clique
of its neighbours, and then adds, removes or reverses one arc into that node.
"""

from collections.abc import Collection, Iterator
from heapq import merge
from itertools import chain
from typing import NamedTuple

from ppl.graphs.equivalence import Pattern
from ppl.learning.structure.knowledge import Knowledge
from ppl.learning.structure.scores import Members, Score

_MANY_CLIQUES = 64  # past which a neighbour adds only its least and greatest, lest their number double


class Operator(NamedTuple):
    """In the member where `head` has `parents`, `tail` joins or leaves them. A turn also sets its parents."""

    loss: float
    head: int
    tail: int
    parents: Members
    tail_parents: Members | None = None


class ClassSearch:
    def __init__(self, score: Score, knowledge: Knowledge) -> None:
        self.score, self.knowledge, self.least = score, knowledge, 4 * score.least_gain
        self._free = knowledge.allowed & ~knowledge.required
        self._ranked: dict[tuple[int, Members], tuple[list[Operator], list[Operator]]] = {}

    def climb(self, dag: list[Members]) -> list[Members]:
        """A DAG of the class at which no operator gains. Deletions go first, to keep families small."""
        while True:
            self.pattern = self.knowledge.pattern(dag)
            self._families = [(node, each) for node in range(len(dag)) for each in self._parent_sets(node)]
            results = map(self._applied, chain(self._deletions(), self._turns(), self._insertions()))
            better = next(
                (each for each in results if each and self.score.gain(dag, each) > self.least / 2), None
            )
            if better is None:
                return dag
            dag = better

    def _insertions(self) -> Iterator[Operator]:
        pattern = self.pattern
        for operator in merge(*[self._operators(*family)[0] for family in self._families]):
            _, head, tail, parents, _ = operator
            if (
                tail not in pattern.adjacent[head]
                and pattern.neighbours[head] & pattern.adjacent[tail] <= parents
                and not self._reaches(head, tail, parents)
            ):
                yield operator

    def _deletions(self) -> Iterator[Operator]:
        pattern = self.pattern
        for operator in sorted(each for family in self._families for each in self._operators(*family)[1]):
            _, head, tail, parents, _ = operator
            if (parents & pattern.neighbours[head]) - {tail} <= pattern.adjacent[tail]:
                yield operator

    def _turns(self) -> Iterator[Operator]:
        pattern, gains, found = self.pattern, self.score.gains, []
        for head, parents in self._families:
            for tail in (pattern.children[head] | pattern.neighbours[head]) - parents:
                before = Members(pattern.parents[tail])
                if tail in pattern.neighbours[head]:
                    before |= (parents & pattern.neighbours[tail]) | {head}
                gain = gains(head, parents)[tail] + gains(tail, before)[head]
                if gain > self.least and self._free[head, tail] and self._free[tail, head]:
                    found.append(Operator(-gain, head, tail, parents, before))
        for operator in sorted(found):
            _, head, tail, parents, _ = operator
            if not self._reaches(head, tail, parents | pattern.neighbours[tail]):
                yield operator

    def _parent_sets(self, node: int) -> list[Members]:
        pattern = self.pattern
        cliques = [Members()]
        for other in sorted(pattern.neighbours[node]):
            grown = [clique | {other} for clique in cliques if clique <= pattern.adjacent[other]]
            cliques += (
                grown if len(cliques) < _MANY_CLIQUES else dict.fromkeys([grown[0], max(grown, key=len)])
            )
        return [clique | pattern.parents[node] for clique in cliques]

    def _operators(self, head: int, parents: Members) -> tuple[list[Operator], list[Operator]]:
        """The insertions and the deletions that would gain, best first. They may not be valid."""
        if (head, parents) not in self._ranked:
            gains = self.score.gains(head, parents)
            tails = (gains > self.least).nonzero()[0].tolist()
            ranked = sorted(
                [Operator(-gains.item(tail), head, tail, parents) for tail in tails if self._free[head, tail]]
            )
            has_room = len(parents) < self.knowledge.max_parents
            self._ranked[head, parents] = (
                [each for each in ranked if each.tail not in parents and has_room],
                [each for each in ranked if each.tail in parents],
            )
        return self._ranked[head, parents]

    def _reaches(self, start: int, goal: int, blocked: Collection[int]) -> bool:
        """Whether a path of several edges, none against its direction, avoids the `blocked` nodes."""
        pattern, met, stack = self.pattern, {start, goal, *blocked}, [start]
        while stack:
            node = stack.pop()
            onward = pattern.children[node] | pattern.neighbours[node]
            if goal in onward and node != start:
                return True
            stack += onward - met
            met |= onward
        return False

    def _applied(self, operator: Operator) -> list[Members] | None:
        """The DAG after the operator, if the class has the member that it asks for."""
        _, head, tail, parents, tail_parents = operator
        pattern = Pattern(self.score.size, self.pattern.arcs(), self.pattern.lines())
        for node, wanted in (head, parents), (tail, tail_parents):
            if wanted is not None:
                for other in list(pattern.neighbours[node]):
                    pattern.direct(*((other, node) if other in wanted else (node, other)))
        member, forced = pattern.member()
        member[head] ^= {tail}
        member[tail].discard(head)
        if forced or max(map(len, member)) > self.knowledge.max_parents or _has_path(member, head, tail):
            return None
        return list(map(Members, member))


def _has_path(parents: list[set[int]], start: int, goal: int) -> bool:
    met, stack = {goal}, [goal]
    while stack:
        fresh = parents[stack.pop()] - met
        stack += fresh
        met |= fresh
    return start in met
