"""Hill climbing over DAGs, with a tabu list to cross plateaus."""

from collections import deque
from collections.abc import Iterable, Mapping

import numpy as np

from ppl.learning.structure.knowledge import Knowledge
from ppl.learning.structure.scores import Members, Score

Move = dict[int, Members]  # the new parents of one or two nodes


class Climber:
    """A DAG, and the gain from each change to it. Matrices are indexed [head, tail]."""

    def __init__(self, score: Score, knowledge: Knowledge) -> None:
        size = score.size
        self.score, self.max_parents = score, knowledge.max_parents
        self.parents = [Members()] * size
        self.arcs = np.zeros((size, size), bool)
        self._fixed = np.where(knowledge.allowed & ~knowledge.required, 0, -np.inf)
        self._gains = np.empty((size, size))
        self._mirrors = np.arange(size * size).reshape(size, size).T.ravel()  # where the reverse arc lies
        self._stale = set(range(size))
        self._ancestors = [0] * size  # as bits, like the next
        self._remote = [bytes(size // 8 + 1)] * size  # the ancestors of a node's parents
        self.apply(dict(enumerate(knowledge.start())))

    def apply(self, move: Mapping[int, Members]) -> None:
        move = {child: parents for child, parents in move.items() if parents != self.parents[child]}
        for child, parents in move.items():  # drop arcs first, so that there is never a cycle
            if not self.parents[child] <= parents:
                self._set(child, self.parents[child] & parents)
        for child, parents in move.items():
            if self.parents[child] != parents:
                self._set(child, parents)

    def best_move(self, barred: Iterable[tuple[int, int]] = ()) -> tuple[float, Move]:
        """The best addition, removal or reversal of an arc that changes none of the `barred` entries."""
        size, arcs = len(self.parents), self.arcs
        for child in self._stale:
            np.add(self.score.gains(child, self.parents[child]), self._fixed[child], out=self._gains[child])
            if len(self.parents[child]) >= self.max_parents:
                self._gains[child, ~arcs[child]] = -np.inf
        self._stale.clear()
        packed = np.frombuffer(b"".join(self._remote), np.uint8).reshape(size, -1)
        remote = np.unpackbits(packed, 1, size, "little").view(bool)
        gains = self._gains.copy()
        for entry in barred:
            gains[entry] = -np.inf
        reversible = (arcs > remote).ravel().nonzero()[0]
        turns = gains.take(reversible) + gains.take(self._mirrors.take(reversible))
        np.putmask(gains, (remote | arcs).T, -np.inf)
        head, tail = divmod(int(gains.argmax()), size)
        if len(turns) and turns[best := turns.argmax()] > gains[head, tail]:
            head, tail = divmod(int(reversible[best]), size)
            return turns[best], {head: self.parents[head] - {tail}, tail: self.parents[tail] | {head}}
        if self.parents[head] == self.parents[tail] and min(gains[head, tail], gains[tail, head]) > 0:
            head, tail = max((head, tail), (tail, head), key=self._promise)
        return gains[head, tail], {head: self.parents[head] ^ {tail}}

    def climb(self, barred: Iterable[tuple[int, int]] = ()) -> None:
        while (found := self.best_move(barred))[0] > 4 * self.score.least_gain:
            self.apply(found[1])

    def wander(self, steps: int) -> None:
        """Take the best move even if it loses, never undoing a recent one. End at the best graph met."""
        recent: deque[tuple[int, int]] = deque(maxlen=2 * steps)
        best, lead, idle = list(self.parents), 0.0, 0
        while idle < steps and (found := self.best_move(recent))[0] > -np.inf:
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

    def _promise(self, arc: tuple[int, int]) -> float:
        """How much more another parent would gain with this arc. It breaks the tie between two directions."""
        (head, tail), gains = arc, self.score.gains
        before, after = gains(head, self.parents[head]), gains(head, self.parents[head] | {tail})
        return (after - np.maximum(before, 0)).max()

    def _set(self, child: int, parents: Members) -> None:
        for parent in self.parents[child] ^ parents:
            self.arcs[child, parent] = parent in parents
        self.parents[child] = parents
        self._stale.add(child)
        ancestors, bit = self._ancestors, 1 << child
        below = [node for node, bits in enumerate(ancestors) if bits & bit]
        below.sort(key=lambda node: ancestors[node].bit_count())  # a parent has fewer than its child
        width = len(self._remote[child])
        for node in child, *below:
            remote = near = 0
            for parent in self.parents[node]:
                remote |= ancestors[parent]
                near |= 1 << parent
            self._remote[node], ancestors[node] = remote.to_bytes(width, "little"), remote | near
