"""ppl, from a data frame, with its default settings. An iteration of its EM takes two E steps."""

from importlib import import_module

import ppl
from benchmarks.learning.data import EM_STEPS, FITS, Data

_LAZY = (
    "networkx",
    "ppl.learning.parameters.expectation",
    "ppl.learning.parameters.learning",
    "ppl.learning.structure.learning",
)


def prepare(task: str, data: Data):
    for module in () if data.is_cold else _LAZY:  # a warm run times no library's imports
        import_module(module)
    frame = data.csv if task == "count_csv" or data.is_cold else data.frame()
    if task in FITS:
        graph = ppl.Graph(nodes=data.names, directed=data.edges)
        return lambda: ppl.learn_parameters(graph, frame, max_iterations=EM_STEPS // 2), tables
    return lambda: ppl.learn_structure(frame, method=task), edges


def tables(network):
    return {name: (table.parents, table.probs.ravel().tolist()) for name, table in network.nodes.items()}


def edges(graph):
    return list(graph.directed_edges), list(graph.undirected_edges)
