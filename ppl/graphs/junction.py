"""Moral graphs, and their junction trees, over named nodes."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import combinations

from ppl.core.errors import ModelError
from ppl.core.names import listing, require_known
from ppl.graphs.elimination import clique_tree, eliminate, find_elimination
from ppl.graphs.graph import Graph
from ppl.graphs.sets import Edge


@dataclass(frozen=True)
class JunctionTree:
    """The maximal cliques that an elimination order makes, in one tree for each connected part.

    `edges` pairs positions in `cliques`. The cliques that hold any one node are connected.
    """

    order: tuple[str, ...]
    cliques: tuple[frozenset[str], ...]
    edges: tuple[tuple[int, int], ...]

    @property
    def separators(self) -> tuple[frozenset[str], ...]:
        """For each of `edges`, the nodes that its two cliques share."""
        return tuple(self.cliques[a] & self.cliques[b] for a, b in self.edges)

    @property
    def width(self) -> int:
        """The induced width of the order: one less than the size of the largest clique."""
        return max(map(len, self.cliques), default=1) - 1

    def chordal_edges(self) -> list[Edge]:
        return [edge for clique in self.cliques for edge in combinations(sorted(clique), 2)]


def junction_tree(moral: Graph, order: Iterable[str] | None) -> JunctionTree:
    names = moral.nodes
    number = {name: position for position, name in enumerate(names)}
    scopes = [(number[a], number[b]) for a, b in moral.undirected_edges]
    sizes = [2] * len(names)
    if order is None:
        elimination = find_elimination([*scopes, *zip(number.values(), strict=True)], sizes)
    else:
        order = list(order)
        require_known(order, number, "node")
        counts = Counter(order)
        if wrong := [name for name in names if counts[name] != 1]:
            raise ModelError(f"The order omits or repeats {listing(wrong)}. List every node once.")
        elimination = eliminate(scopes, sizes, [number[name] for name in order])
    tree = clique_tree(elimination)
    return JunctionTree(
        order=tuple(names[node] for node in elimination.order),
        cliques=tuple(frozenset(names[node] for node in clique) for clique in tree.cliques),
        edges=tuple((child, parent) for child, parent in enumerate(tree.parents) if parent is not None),
    )


def moral_edges(graph: Graph) -> list[Edge]:
    """The edges that join every family. A bidirected edge stands as a hidden parent of its two ends."""
    import networkx as nx

    ties: nx.Graph = nx.Graph(list(graph.undirected_edges))
    ties.add_nodes_from(graph.nodes)
    # Where a clique would be, a nameless hub joins its nodes.
    hub_of = {node: hub for hub, block in enumerate(nx.connected_components(ties)) for node in block}
    causes: list[tuple[Hashable, str]] = [(edge, end) for edge in graph.bidirected_edges for end in edge]
    for parent, child in [*graph.directed_edges, *causes]:
        ties.add_edges_from([(parent, child), (parent, hub_of[child])])
    hubs = ties.subgraph(node for node in ties if not isinstance(node, str))
    edges = list(ties.subgraph(graph.nodes).edges)
    for connected in nx.connected_components(hubs):
        edges += combinations(nx.node_boundary(ties, connected), 2)
    return sorted((min(edge), max(edge)) for edge in edges)
