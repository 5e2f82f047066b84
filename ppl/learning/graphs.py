"""The graphs that learning is given, as DAGs over a dataset's variables."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.graphs import Graph
from ppl.graphs.equivalence import nearest_dag
from ppl.networks import Network

Parents = Sequence[Sequence[int]]


def as_graph(given: Any, states: Mapping[str, Any] | None) -> tuple[Graph, dict[str, Any]]:
    """The graph, and the states that are declared by the caller or by a network."""
    if isinstance(given, Network):
        if given.is_markov or given.decisions or given.utilities:
            raise ModelError(
                "Only a Bayesian network can be learned here. For a Markov network use `ppl.fit`."
            )
        return given.graph, {name: given.states(name) for name in given.variables} | dict(states or {})
    graph = Graph(given) if isinstance(given, str) else given
    if not isinstance(graph, Graph):
        raise ModelError(
            f"A {type(given).__name__} is not a graph. Give a Graph, its text or a Network, "
            "or take a model's with `ppl.graph`."
        )
    return graph, dict(states or {})


def as_dag(graph: Graph) -> Graph:
    """A DAG of the graph's equivalence class, or with a warning the nearest thing to one."""
    dag, colliders = nearest_dag(graph)
    if colliders:
        warnings.warn(
            f"No DAG has just the v-structures of this graph, so new ones were made at {listing(colliders)}. "
            "Direct the -- edges there yourself to choose otherwise.",
            stacklevel=3,
        )
    return dag


def numbered_parents(dag: Graph, names: Sequence[str]) -> Parents:
    numbers = {name: number for number, name in enumerate(names)}
    parents: list[list[int]] = [[] for _ in names]
    for tail, head in dag.directed_edges:
        parents[numbers[head]].append(numbers[tail])
    return parents
