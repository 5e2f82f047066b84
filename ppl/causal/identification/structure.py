"""The causal graph behind a graph, its text, a network or a program."""

from typing import Any, NamedTuple

from ppl.core.errors import ModelError
from ppl.graphs import Graph
from ppl.graphs.diagram import NOBODY, Names


class Structure(NamedTuple):
    """`latent` are the nodes that a model's data do not hold, and `computed` those with no noise."""

    graph: Graph
    latent: Names = NOBODY
    computed: Names = NOBODY

    def hiding(self, hidden: Names) -> Graph:
        """A hidden function of other nodes is no common cause, so its children are joined to its parents."""
        graph, skipped = self.graph, self.computed & hidden
        if not skipped:
            return graph
        causes: dict[str, list[str]] = {}
        for node in graph.topological_order:
            causes[node] = [
                cause for p in graph.parents(node) for cause in (causes[p] if p in skipped else [p])
            ]
            causes[node] = list(dict.fromkeys(causes[node]))
        return Graph(
            nodes=graph.nodes,
            directed=[(cause, node) for node in graph.nodes for cause in causes[node]],
            bidirected=graph.bidirected_edges,
            undirected=graph.undirected_edges,
        )


def structure(source: Any, data: Any = None) -> Structure:
    """In a program with rows, a site is seen if it is observed or if an argument of its name could be."""
    if isinstance(source, Graph | str):
        if data is not None:
            raise ModelError("A graph takes no `data`. To use a table, call `ppl.effect` or `.evaluate`.")
        return Structure(Graph(source) if isinstance(source, str) else source)
    from ppl.inference.arguments import parameters
    from ppl.inference.asking import pose
    from ppl.networks import Network

    problem = pose(source, data)
    if isinstance(problem.model, Network):
        return Structure(problem.model.graph)
    from ppl.inference.graphing import program_graph

    graph, arguments = program_graph(problem, False), parameters(problem.model)
    sites = {name: node for name, node in problem.program.nodes.items() if name in graph.nodes}
    seen = {name for name, node in sites.items() if node.observation is not None or name in arguments}
    latent = frozenset(sites) - seen if any(sites[name].shape for name in seen) else NOBODY
    tied = {name for edge in graph.bidirected_edges for name in edge}
    computed = frozenset(name for name, node in sites.items() if node.site.kind == "deterministic") - tied
    return Structure(graph, latent, computed)
