"""Markov equivalence classes of DAGs: their patterns, their members, and the distance between them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import combinations

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.graphs.graph import Graph

Arc = tuple[int, int]


class Pattern:
    """A partly directed graph over numbered nodes, which is edited in place."""

    def __init__(self, size: int, directed: Iterable[Arc] = (), undirected: Iterable[Arc] = ()) -> None:
        links: list[list[set[int]]] = [[set() for _ in range(size)] for _ in range(4)]
        self.parents, self.children, self.neighbours, self.adjacent = links
        for edges, forward, back in (
            (directed, self.children, self.parents),
            (undirected, self.neighbours, self.neighbours),
        ):
            for a, b in edges:
                forward[a].add(b)
                back[b].add(a)
                self.adjacent[a].add(b)
                self.adjacent[b].add(a)

    @classmethod
    def of_dag(
        cls, parents: Sequence[Collection[int]], settled: Callable[[int, int], bool] | None = None
    ) -> "Pattern":
        """What all DAGs agree on that are equivalent to this one and share its `settled` arcs."""
        arcs = [(tail, head) for head, tails in enumerate(parents) for tail in tails]
        pattern = cls(len(parents), undirected=arcs)
        for tail, head in arcs:
            is_collider = len(pattern.adjacent[tail].intersection(parents[head])) < len(parents[head]) - 1
            if is_collider or (settled and settled(tail, head)):
                pattern.direct(tail, head)
        pattern.propagate()
        return pattern

    def arcs(self) -> list[Arc]:
        return sorted((tail, head) for head, tails in enumerate(self.parents) for tail in tails)

    def lines(self) -> list[Arc]:
        return sorted((a, b) for a, others in enumerate(self.neighbours) for b in others if a < b)

    def direct(self, tail: int, head: int) -> None:
        self.neighbours[tail].remove(head)
        self.neighbours[head].remove(tail)
        self.parents[head].add(tail)
        self.children[tail].add(head)

    def propagate(self, disputed: Iterable[Arc] = ()) -> set[Arc]:
        """Apply Meek's rules to all edges at once, round by round, so that their order plays no part.

        Gives the arcs that stay undirected because they were `disputed`, or are implied both ways.
        """
        disputed = {arc for a, b in disputed for arc in ((a, b), (b, a))}
        nodes = set(range(len(self.parents)))
        while nodes:
            near = {arc for a in nodes for b in self.neighbours[a] for arc in ((a, b), (b, a))}
            implied = {arc for arc in near - disputed if self._implies(*arc)}
            disputed |= {arc for arc in implied if arc[::-1] in implied}
            nodes = set()
            for tail, head in implied - disputed:
                self.direct(tail, head)
                nodes |= {tail, head}
            nodes.update(*[self.neighbours[node] for node in nodes])
        return disputed

    def member(self) -> tuple[list[set[int]], set[int]]:
        """Each node's parents in a DAG with the same arcs and v-structures (Dor and Tarsi, 1992).

        If there is none, some nodes are made new colliders, and these are given too. Arcs that lie on a cycle
        are dropped, and their nodes are given likewise.
        """
        adjacent = [set(others) for others in self.adjacent]
        parents: list[set[int]] = [set() for _ in adjacent]
        left, forced = set(range(len(adjacent))), set[int]()

        def is_last(node: int) -> bool:
            return self.children[node].isdisjoint(left)

        def can_be_sink(node: int) -> bool:
            return is_last(node) and all(
                adjacent[node] - {other} <= adjacent[other] for other in self.neighbours[node] & left
            )

        candidates = sorted(left)
        while left:
            if not candidates:
                forced.add(node := max(filter(is_last, left), default=max(left)))
            elif (node := candidates.pop()) not in left or not can_be_sink(node):
                continue
            left.remove(node)
            parents[node] = adjacent[node]
            for other in sorted(parents[node]):
                adjacent[other].remove(node)
                candidates.append(other)
        return parents, forced

    def _implies(self, a: int, b: int) -> bool:
        """Whether b -> a would make a new v-structure or a cycle."""
        parents, adjacent = self.parents, self.adjacent
        if not parents[a] <= adjacent[b] or not self.children[a].isdisjoint(parents[b]):
            return True
        if not (between := parents[b] & self.neighbours[a]):
            return False
        return any(d not in adjacent[c] for c, d in combinations(between, 2)) or any(
            (parents[d] & self.neighbours[a]) - adjacent[b] for d in between
        )


def cpdag(graph: Graph) -> Graph:
    """The graph in which an edge is directed only if every equivalent DAG agrees on it."""
    dag = extension(graph)
    numbers = {node: number for number, node in enumerate(dag.nodes)}
    pattern = Pattern.of_dag([[numbers[parent] for parent in dag.parents(node)] for node in dag.nodes])
    compelled = {(dag.nodes[tail], dag.nodes[head]) for tail, head in pattern.arcs()}
    return Graph(
        nodes=dag.nodes,
        directed=[edge for edge in dag.directed_edges if edge in compelled],
        undirected=[edge for edge in dag.directed_edges if edge not in compelled],
    )


def extension(graph: Graph) -> Graph:
    """A DAG that directs the undirected edges and makes no new v-structure."""
    dag, forced = nearest_dag(graph)
    if forced:
        raise ModelError(
            f"The graph stands for no DAG: directing the -- edges around {listing(forced)} makes a cycle "
            "or a new v-structure. Direct some of them yourself."
        )
    return dag


def nearest_dag(graph: Graph) -> tuple[Graph, list[str]]:
    """Like `extension`, but new v-structures are made where they cannot be avoided. Gives their colliders."""
    if graph.bidirected_edges:
        raise ModelError(
            f"This needs a DAG or a CPDAG, but the graph has <-> edges: {listing(graph.bidirected_edges)}. "
            "Give each hidden cause a node of its own."
        )
    if not graph.undirected_edges:
        return graph, []
    names = sorted(graph.nodes)
    numbers = {name: number for number, name in enumerate(names)}
    arcs, lines = (
        [(numbers[a], numbers[b]) for a, b in edges]
        for edges in (graph.directed_edges, graph.undirected_edges)
    )
    parents, forced = Pattern(len(names), arcs, lines).member()
    chosen = [(names[a], names[b]) if a in parents[b] else (names[b], names[a]) for a, b in sorted(lines)]
    dag = Graph(nodes=graph.nodes, directed=[*graph.directed_edges, *chosen])
    return dag, [names[number] for number in sorted(forced)]


def hamming_distance(a: Graph, b: Graph, *, equivalence: bool = True) -> int:
    """The structural Hamming distance: how many pairs of nodes are not joined alike in both graphs.

    A DAG stands for its CPDAG, unless `equivalence` is false.
    """
    if odd := set(a.nodes) ^ set(b.nodes):
        raise ModelError(f"Only one of the graphs has {listing(sorted(odd))}. Give both the same nodes.")

    def marks(graph: Graph) -> set[tuple[str, str, str]]:
        if equivalence and not (graph.undirected_edges or graph.bidirected_edges):
            graph = cpdag(graph)
        kinds = {"->": graph.directed_edges, "--": graph.undirected_edges, "<->": graph.bidirected_edges}
        return {(arrow, *edge) for arrow, edges in kinds.items() for edge in edges}

    return len({frozenset(ends) for _, *ends in marks(a) ^ marks(b)})
