"""Moralisation, and separation by the moral graph of the ancestors (Lauritzen's criterion).

The one criterion is d-separation in a DAG or its CPDAG, m-separation with bidirected edges, plain separation
in an undirected graph, and the usual (LWF) reading of a chain graph.
"""

from collections.abc import Collection, Hashable, Iterator, Set
from itertools import combinations

import networkx as nx

from ppl.graphs.graph import Graph
from ppl.graphs.sets import Edge


def separated(graph: Graph, a: Set[str], b: Set[str], given: Set[str]) -> bool:
    upwards: nx.DiGraph[str] = nx.DiGraph([edge[::-1] for edge in graph.directed_edges])
    upwards.add_edges_from(way for edge in graph.undirected_edges for way in (edge, edge[::-1]))
    upwards.add_nodes_from(graph.nodes)
    ties = _ties(graph, _reached(upwards, a | b | given))
    ties.remove_nodes_from(given)
    return _reached(ties, a - given).isdisjoint(b)


def moral_edges(graph: Graph) -> list[Edge]:
    ties = _ties(graph, set(graph.nodes))
    hubs = ties.subgraph(node for node in ties if not isinstance(node, str))
    edges = list(ties.subgraph(graph.nodes).edges)
    for connected in nx.connected_components(hubs):
        edges += combinations(nx.node_boundary(ties, connected), 2)
    return sorted((min(edge), max(edge)) for edge in edges)


def _ties(graph: Graph, nodes: Set[str]) -> nx.Graph:
    """The moral graph of `nodes`, in linear size: where a clique would be, a nameless hub joins its nodes."""
    ties: nx.Graph = nx.Graph([edge for edge in graph.undirected_edges if edge[0] in nodes])
    ties.add_nodes_from(nodes)
    hub_of = {node: hub for hub, block in enumerate(nx.connected_components(ties)) for node in block}
    for parent, child in _causes(graph):
        if child in nodes:
            ties.add_edges_from([(parent, child), (parent, hub_of[child])])
    return ties


def _causes(graph: Graph) -> Iterator[tuple[Hashable, str]]:
    """The directed edges, with each bidirected edge standing as a hidden parent of its two ends."""
    yield from graph.directed_edges
    yield from ((edge, end) for edge in graph.bidirected_edges for end in edge)


def _reached(graph: nx.Graph, sources: Collection[str]) -> set[str]:
    return {node for layer in nx.bfs_layers(graph, list(sources)) for node in layer}
