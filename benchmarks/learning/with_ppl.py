"""ppl, from a data frame, with its default settings. An iteration of its EM takes two E steps."""

from importlib import import_module

from benchmarks.learning.cases import EM_STEPS, FITS, Data
from ppl import Graph, learn_parameters, learn_structure

_LAZY = ("narwhals", "networkx", "scipy.special", "ppl.learning.parameters.expectation")


def prepare(task: str, data: Data):
    for module in () if data.is_cold else _LAZY:  # a warm run times no library's imports
        import_module(module)
    frame = data.csv if task == "count_csv" or data.is_cold else data.frame()
    if task in FITS:
        graph = Graph(nodes=data.names, directed=data.edges)
        return lambda: learn_parameters(graph, frame, max_iterations=EM_STEPS // 2), tables
    return lambda: learn_structure(frame, method=task), edges


def tables(network):
    return {name: (table.parents, table.probs.ravel().tolist()) for name, table in network.nodes.items()}


def edges(graph):
    return list(graph.directed_edges), list(graph.undirected_edges)
