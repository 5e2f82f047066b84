"""A graph, with what a model says about its nodes."""

from typing import NamedTuple

from ppl.graphs.diagram import NOBODY, Names
from ppl.graphs.graph import Graph


class Structure(NamedTuple):
    """`computed` are the nodes with no noise."""

    graph: Graph
    computed: Names = NOBODY

    def hiding(self, hidden: Names) -> Graph:
        """A hidden function of other nodes is no common cause, so its children are joined to its parents."""
        graph, skipped = self.graph, self.computed & hidden
        if not skipped:
            return graph
        causes: dict[str, list[str]] = {}
        for node in graph.topological_order:
            found = (cause for p in graph.parents(node) for cause in (causes[p] if p in skipped else [p]))
            causes[node] = list(dict.fromkeys(found))
        return Graph(
            nodes=graph.nodes,
            directed=[(cause, node) for node in graph.nodes for cause in causes[node]],
            bidirected=graph.bidirected_edges,
            undirected=graph.undirected_edges,
        )
