"""ppl, from a data frame, with its default settings. An iteration of its EM takes two E steps."""

import narwhals  # noqa: F401  (imports are not timed for any library)
import networkx  # noqa: F401
import pandas  # noqa: F401
import scipy.special  # noqa: F401

import ppl.learning.parameters.expectation  # noqa: F401
from benchmarks.learning.cases import EM_STEPS, FITS, Data
from ppl import Graph, learn_parameters, learn_structure


def prepare(task: str, data: Data):
    frame = data.csv if task == "count_csv" else data.frame()
    if task in FITS:
        graph = Graph(nodes=data.names, directed=data.edges)
        return lambda: learn_parameters(graph, frame, max_iterations=EM_STEPS // 2), tables
    return lambda: learn_structure(frame, method=task), edges


def tables(network):
    return {name: (table.parents, table.probs.ravel().tolist()) for name, table in network.nodes.items()}


def edges(graph):
    return list(graph.directed_edges), list(graph.undirected_edges)
