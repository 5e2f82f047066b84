"""What a model holds, found without running inference."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ppl.graphs import Graph
from ppl.inference.ancestral import network_variables
from ppl.inference.asking import pose
from ppl.inference.problem import Problem
from ppl.networks import Decision, Network
from ppl.results import Variable


@dataclass(frozen=True)
class Outline:
    """A model's sites, each with its kind and parents, and some measures of its size."""

    variables: Mapping[str, Variable]
    kinds: Mapping[str, str]
    parents: Mapping[str, Sequence[str]]
    figures: Mapping[str, int]


def outline(model: Any, data: Any = None) -> Outline:
    """`width` is the induced width of a greedy order over the sites, a plate counting as one site."""
    problem = pose(model, data)
    return _of_network(problem.model) if isinstance(problem.model, Network) else _of_program(problem)


def _of_network(network: Network) -> Outline:
    graph, nodes = network.graph, network.nodes
    kinds = dict.fromkeys(network.variables, "chance") | dict.fromkeys(network.utilities, "utility")
    kinds |= dict.fromkeys(network.decisions, "decision")
    scopes = [factor.scope for factor in network.factors]
    scopes += [(*node.parents, name) for name, node in nodes.items() if not isinstance(node, Decision)]
    sizes = {name: len(network.states(name)) for name in network.variables}
    entries = sum(math.prod(sizes.get(name, 1) for name in scope) for scope in scopes)
    return Outline(
        {name: Variable(name) for name in graph.nodes} | dict(network_variables(network)),
        kinds,
        {name: tuple(graph.parents(name)) for name in graph.nodes},
        _figures(graph, entries=entries),
    )


def _of_program(problem: Problem) -> Outline:
    from ppl.inference.variables import describe

    nodes = problem.program.nodes
    unknowns = sum(node.unseen_count for node in nodes.values() if node.is_latent)
    rank = {name: position for position, name in enumerate(nodes)}
    ends = [(parent, name) for name, node in nodes.items() for parent in node.parents if parent != name]
    graph = Graph(
        nodes=nodes,
        directed=[(a, b) for a, b in ends if rank[a] < rank[b]],
        bidirected=[(a, b) for a, b in ends if rank[a] > rank[b]],  # from a scan's previous step
    )
    return Outline(
        {name: describe(node) for name, node in nodes.items()},
        {name: _kind(node) for name, node in nodes.items()},
        {name: node.parents for name, node in nodes.items()},
        _figures(graph, unknowns=unknowns),
    )


def _kind(node: Any) -> str:
    if node.site.knows is not None:
        return "decision"
    return node.law.family if node.is_random else "utility" if node.site.is_utility else node.site.kind


def _figures(graph: Graph, **sizes: int) -> dict[str, int]:
    edges = len(graph.directed_edges) + len(graph.undirected_edges) + len(graph.bidirected_edges)
    return {"sites": len(graph.nodes), "edges": edges, **sizes, "width": graph.junction_tree().width}
