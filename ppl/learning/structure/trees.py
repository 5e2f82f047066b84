"""The best tree (Chow and Liu, 1968)."""

import numpy as np

from ppl.learning.structure.knowledge import Knowledge
from ppl.learning.structure.scores import Members, Score


def chow_liu(score: Score, knowledge: Knowledge) -> list[Members]:
    """Each node's parent. It is a forest only if forbidden edges leave no tree."""
    gains = np.array([score.gains(child, Members()) for child in range(score.size)])
    usable = knowledge.allowed & np.isfinite(gains)
    # A bonus for every arc makes the graph connected, and a larger one takes in those that are required.
    bonus = 2 * np.abs(gains[usable]).sum() + 1
    weights = np.where(usable, gains + bonus * (1 + score.size * knowledge.required), -np.inf)
    return _spanning_tree(weights) if knowledge.is_symmetric else _branching(weights)


def _spanning_tree(weights: np.ndarray) -> list[Members]:
    """Prim's algorithm."""
    parents = [Members()] * len(weights)
    best, source = np.full(len(weights), -np.inf), np.zeros(len(weights), int)
    outside = np.arange(len(weights))
    while len(outside):
        node = int(outside[best[outside].argmax()])
        if best[node] > -np.inf:
            parents[node] = Members([int(source[node])])
        outside = outside[outside != node]
        source[weights[:, node] > best] = node
        best = np.maximum(best, weights[:, node])
    return parents


def _branching(weights: np.ndarray) -> list[Members]:
    """Edmonds' algorithm, for when an edge's direction matters."""
    import networkx as nx

    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(len(weights)))
    graph.add_weighted_edges_from(
        (tail, head, weights[head, tail]) for head, tail in np.argwhere(weights > 0).tolist()
    )
    tree = nx.maximum_branching(graph)
    return [Members(tree.predecessors(node)) for node in graph]
