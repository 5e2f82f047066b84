"""Hill climbing over DAGs, with a tabu list to cross plateaus."""

from collections import deque
from collections.abc import Container, Mapping

import numpy as np

from ppl.graphs.equivalence import Arc
from ppl.learning.structure.knowledge import Knowledge
from ppl.learning.structure.scores import Members, Score

Move = dict[int, Members]  # the new parents of one or two nodes


class Climber:
    """A DAG, and the gain from each change to it.

    The change (head, tail) removes the arc tail -> head if there is one. Otherwise it adds it, and removes
    any arc head -> tail. Whether it would close a cycle is asked only once it is the best.
    """

    def __init__(self, score: Score, knowledge: Knowledge) -> None:
        size = score.size
        self.score, self.max_parents = score, knowledge.max_parents
        self.parents = [Members()] * size
        self._children: list[set[int]] = [set() for _ in range(size)]
        self._fixed = np.where(knowledge.allowed & ~knowledge.required, 0, -np.inf)
        self._toggles, self._gains = np.empty((2, size, size))  # to the head's family, and to the graph
        self._stale = set(range(size))
        self._closed: set[Arc] = set()  # changes whose gain is hidden while they cannot be made
        self._is_freer = False  # whether any of those may have opened
        self._ancestors = [0] * size  # as bits, like the next
        self._remote = [0] * size  # the ancestors of a node's parents
        self.apply(dict(enumerate(knowledge.start())))

    def apply(self, move: Mapping[int, Members]) -> None:
        changed = {child for child, parents in move.items() if parents != self.parents[child]}
        for child in changed:
            for parent in self.parents[child] ^ move[child]:
                self._children[parent] ^= {child}
                if parent not in move[child]:
                    self._closed.add((parent, child))  # which is no longer a reversal
                    self._is_freer = True
            self.parents[child] = move[child]
        self._stale |= changed
        self._inherit(changed)

    def best_move(self, barred: Container[Arc] = ()) -> tuple[float, Move]:
        """The best addition, removal or reversal of an arc that is not among the `barred` changes."""
        parents, remote, gains = self.parents, self._remote, self._gains
        self._refresh(barred)
        while True:
            arc = head, tail = divmod(int(gains.argmax()), len(parents))
            if head in parents[tail]:  # of reversals that tie, the first by the arc as it stands
                arc = head, tail = divmod(int(gains.T.argmax()), len(parents))[::-1]
            if (gain := gains.item(arc)) == -np.inf or not (remote[tail] >> head & 1 or arc in barred):
                break
            gains[arc] = -np.inf
            self._closed.add(arc)
        if head in parents[tail]:
            return gain, {tail: parents[tail] - {head}, head: parents[head] | {tail}}
        if parents[head] == parents[tail] and min(gain, gains[tail, head]) > 0 and arc[::-1] not in barred:
            head, tail = max(arc, arc[::-1], key=self._promise)
        return gains.item(head, tail), {head: parents[head] ^ {tail}}

    def climb(self, barred: Container[Arc] = ()) -> None:
        while (found := self.best_move(barred))[0] > 4 * self.score.least_gain:
            self.apply(found[1])

    def wander(self, steps: int) -> None:
        """Take the best move even if it loses, never undoing a recent one. End at the best graph met."""
        recent: deque[Arc] = deque(maxlen=2 * steps)
        best, lead, idle = list(self.parents), 0.0, 0
        while idle < steps and (found := self.best_move(set(recent)))[0] > -np.inf:
            gain, move = found
            head = next(iter(move))
            (tail,) = move[head] ^ self.parents[head]
            recent.extend([(head, tail), (tail, head)])
            self.apply(move)
            lead, idle = lead + gain, idle + 1
            if lead > 4 * steps * self.score.least_gain:
                best, lead, idle = list(self.parents), 0.0, 0
        self.apply(dict(enumerate(best)))
        self.climb()

    def _promise(self, arc: Arc) -> float:
        """How much more another parent would gain with this arc. It breaks the tie between two directions."""
        (head, tail), gains = arc, self.score.gains
        before, after = gains(head, self.parents[head]), gains(head, self.parents[head] | {tail})
        return (after - np.maximum(before, 0)).max()

    def _refresh(self, barred: Container[Arc]) -> None:
        """Work out the gains of the changes that touch a new family, or may have opened."""
        parents, remote, toggles, gains = self.parents, self._remote, self._toggles, self._gains
        changes, self._closed = (self._closed, set()) if self._is_freer else (set(), self._closed)
        self._is_freer = bool(barred)
        for node in self._stale:
            row = self.score.gains(node, parents[node]) + self._fixed[node]
            if len(parents[node]) >= self.max_parents:
                row[[other for other in range(len(row)) if other not in parents[node]]] = -np.inf
            toggles[node] = gains[node] = row
            changes.update([(node, child) for child in self._children[node]])
            changes.update([(parent, node) for parent in parents[node]])
        self._stale.clear()
        for arc in changes:
            head, tail = arc
            if remote[tail] >> head & 1 or arc in barred:
                gains[arc] = -np.inf
                self._closed.add(arc)
            else:
                gains[arc] = toggles.item(arc) + (head in parents[tail] and toggles.item(tail, head))

    def _inherit(self, nodes: set[int]) -> None:
        """Pass on what has changed in the ancestry of some nodes, a generation at a time."""
        ancestors = self._ancestors
        while nodes:
            nodes, older = set(), nodes
            for node in older:
                remote = near = 0
                for parent in self.parents[node]:
                    remote |= ancestors[parent]
                    near |= 1 << parent
                self._remote[node] = remote
                if ancestors[node] != remote | near:
                    ancestors[node] = remote | near
                    nodes |= self._children[node]
