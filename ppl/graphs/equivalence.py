"""Markov equivalence classes of DAGs."""

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.graphs.graph import Graph


def cpdag(graph: Graph) -> Graph:
    """Find the compelled edges in one pass from the roots down (Chickering, 1995)."""
    dag = extension(graph)
    rank = {node: position for position, node in enumerate(dag.topological_order)}
    compelled: dict[str, set[str]] = {}
    for node in dag.topological_order:
        parents = set(dag.parents(node))
        compelled[node] = parents
        if parents:
            last = max(parents, key=rank.__getitem__)
            if compelled[last] <= parents and parents - {last} <= set(dag.parents(last)):
                compelled[node] = compelled[last]
    return Graph(
        nodes=dag.nodes,
        directed=[(tail, head) for tail, head in dag.directed_edges if tail in compelled[head]],
        undirected=[(tail, head) for tail, head in dag.directed_edges if tail not in compelled[head]],
    )


def extension(graph: Graph) -> Graph:
    """A DAG that directs the undirected edges and makes no new v-structure (Dor and Tarsi, 1992)."""
    if graph.bidirected_edges:
        raise ModelError(
            f"Only DAGs have a CPDAG, but this graph has <-> edges: {listing(graph.bidirected_edges)}. "
            "Give each hidden cause a node of its own."
        )
    if not graph.undirected_edges:
        return graph
    adjacent: dict[str, set[str]] = {node: set() for node in graph.nodes}
    for a, b in [*graph.directed_edges, *graph.undirected_edges]:
        adjacent[a].add(b)
        adjacent[b].add(a)

    def can_be_sink(node: str) -> bool:
        return all(
            (other, node) in graph.directed_edges
            or ((other, node) in graph.undirected_edges and adjacent[node] - {other} <= adjacent[other])
            for other in adjacent[node]
        )

    edges = []
    candidates = list(graph.nodes)
    while candidates:
        node = candidates.pop()
        if node in adjacent and can_be_sink(node):
            for other in sorted(adjacent.pop(node)):
                edges.append((other, node))
                adjacent[other].remove(node)
                candidates.append(other)
    if adjacent:
        raise ModelError(
            f"The graph stands for no DAG: directing the -- edges among {listing(adjacent)} makes a cycle "
            "or a new v-structure. Direct some of them yourself."
        )
    return Graph(nodes=graph.nodes, directed=edges[::-1])
