"""A graph as bare adjacency lists, which causal questions can cut and walk thousands of times a second."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product

from ppl.graphs.sets import Edge, closure

Links = Mapping[str, Sequence[str]]
Names = frozenset[str]
NOBODY: Names = frozenset()

# How a walk entered a node, or a run of `--` edges: by a tail, by an arrowhead, or at an open collider.
_TAIL, _HEAD, _COLLIDER = range(3)


@dataclass(frozen=True, eq=False)
class Diagram:
    """`parents` lists the nodes in topological order. `siblings` are joined by <->, `neighbours` by --."""

    parents: Links
    children: Links
    siblings: Links
    neighbours: Links

    @classmethod
    def of(
        cls,
        order: Collection[str],
        directed: Collection[Edge],
        bidirected: Collection[Edge],
        undirected: Collection[Edge] = (),
    ) -> Diagram:
        def links(forwards: Iterable[Edge], backwards: Iterable[Edge]) -> Links:
            found: dict[str, list[str]] = {node: [] for node in order}
            for a, b in forwards:
                found[a].append(b)
            for a, b in backwards:
                found[b].append(a)
            return found

        symmetric = links(bidirected, bidirected), links(undirected, undirected)
        return cls(links((), directed), links(directed, ()), *symmetric)

    @cached_property
    def nodes(self) -> Names:
        return frozenset(self.parents)

    @cached_property
    def rank(self) -> dict[str, int]:
        return {node: position for position, node in enumerate(self.parents)}

    def ordered(self, nodes: Iterable[str]) -> list[str]:
        return sorted(nodes, key=self.rank.__getitem__)

    def ancestors(self, nodes: Iterable[str], within: Set[str] | None = None) -> Names:
        """`nodes`, and those with a directed path to them that stays `within`."""
        return _closure(self.parents, nodes, within)

    def descendants(self, nodes: Iterable[str], within: Set[str] | None = None) -> Names:
        """`nodes`, and those with a directed path from them that stays `within`."""
        return _closure(self.children, nodes, within)

    def district(self, nodes: Iterable[str], within: Set[str]) -> Names:
        """`nodes`, and those joined to them by a path of <-> edges that stays `within`."""
        return _closure(self.siblings, nodes, within)

    def districts(self, within: Set[str]) -> Iterator[Names]:
        placed: set[str] = set()
        for node in self.ordered(within):
            if node not in placed:
                placed |= (district := self.district([node], within))
                yield district

    def without(self, edges: Iterable[Edge]) -> Diagram:
        """The diagram less some directed edges."""
        parents, children = dict(self.parents), dict(self.children)
        for tail, head in edges:
            parents[head] = [node for node in parents[head] if node != tail]
            children[tail] = [node for node in children[tail] if node != head]
        return replace(self, parents=parents, children=children)

    def without_effects(self, nodes: Iterable[str]) -> Diagram:
        """The diagram less the edges out of `nodes`."""
        return self.without((node, child) for node in nodes for child in self.children[node])

    def without_causes(self, nodes: Set[str]) -> Diagram:
        """The diagram after an intervention on `nodes`: less the -> and <-> edges into them."""
        siblings = {
            node: [] if node in nodes else [other for other in others if other not in nodes]
            for node, others in self.siblings.items()
        }
        cut = self.without((parent, node) for node in nodes for parent in self.parents[node])
        return replace(cut, siblings=siblings)

    def projected(self, hidden: Set[str]) -> Diagram:
        """The latent projection: paths through `hidden` nodes become -> and <-> edges among the rest."""
        if not hidden:
            return self
        exits: dict[str, list[str]] = {}  # the first seen nodes on the directed paths from each node
        below: dict[str, list[str]] = {}
        for node in reversed(list(self.parents)):
            below[node] = self.ordered({end for child in self.children[node] for end in exits[child]})
            exits[node] = below[node] if node in hidden else [node]
        pairs = {pair for node in hidden for pair in combinations(exits[node], 2)}
        for node, others in self.siblings.items():
            pairs.update(pair for other in others for pair in product(exits[node], exits[other]))
        seen = [node for node in self.parents if node not in hidden]
        directed = [(node, child) for node in seen for child in below[node]]
        return Diagram.of(
            seen, directed, sorted(pair for pair in pairs if self.rank[pair[0]] < self.rank[pair[1]])
        )

    def reach(self, sources: Iterable[str], given: Set[str], moral: Set[str] | None = None) -> set[str]:
        """The nodes at which an open walk from `sources` arrives, those of `given` included (Bayes ball).

        With `moral`, an ancestral set, the walk is through its moral graph, where every collider is open.
        """
        parents, children, siblings, neighbours = self.parents, self.children, self.siblings, self.neighbours
        seen: tuple[set[str], ...] = set(), set(), set()
        waiting: list[tuple[Iterable[str], int]] = [(sources, _TAIL)]
        while waiting:
            nodes, entry = waiting.pop()
            for node in nodes:
                if node in seen[entry] or (moral is not None and node not in moral):
                    continue
                seen[entry].add(node)
                if node in given and entry == _TAIL:
                    continue
                state = _COLLIDER if node in given else entry
                if neighbours[node]:
                    waiting.append((neighbours[node], state))
                if state != _COLLIDER:
                    waiting.append((children[node], _HEAD))
                if state != _HEAD or moral is not None:
                    waiting += (parents[node], _TAIL), (siblings[node], _HEAD)
        return seen[_TAIL] | seen[_HEAD]

    def separated(self, a: Set[str], b: Set[str], given: Set[str]) -> bool:
        """d-separation; m-separation with <-> edges; and with -- edges the usual (LWF) reading."""
        return not b or self.reach(a, given).isdisjoint(b - given)


def _closure(links: Links, start: Iterable[str], within: Set[str] | None) -> Names:
    if within is None:
        return frozenset(closure(start, links.__getitem__))
    return frozenset(closure(start, lambda node: filter(within.__contains__, links[node])))
