"""A program's causal graph, and whether a predicted effect rests on the data or on the prior."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ppl.core.errors import ModelError, NotIdentifiable
from ppl.core.names import listing
from ppl.graphs.identification.identity import Identity
from ppl.graphs.identification.questions import Question
from ppl.graphs.identification.structure import Structure
from ppl.inference.graphing import program_graph
from ppl.inference.prediction.retention import intervened
from ppl.inference.problem import Problem


def causal_structure(problem: Problem) -> Structure:
    graph, nodes = program_graph(problem, False), problem.program.nodes
    tied = {name for edge in graph.bidirected_edges for name in edge}
    computed = {name for name in graph.nodes if name in nodes and nodes[name].site.kind == "deterministic"}
    return Structure(graph, frozenset(computed - tied))


def basis_of_effects(fitted: Problem, predicted: Problem) -> Iterator[str]:
    """A sentence for each observed site that the prediction's `do` reaches."""
    nodes, causes = fitted.program.nodes, listing(predicted.do)
    seen = {name for name, node in nodes.items() if node.observation is not None and node.is_evidence}
    reached = predicted.program.descendants(intervened(predicted)) - predicted.do.keys()
    if not (outcomes := [name for name in nodes if name in reached and name in seen]):
        if reached:
            yield f"Nothing that {causes} affects was seen, so the effect rests on the model and its prior."
        return
    found = causal_structure(fitted)
    if outside := [name for name in (*predicted.do, *outcomes) if name not in found.graph.nodes]:
        yield (
            f"The rows of a plate do not hold {listing(outside)}, so the graph cannot show that the data "
            f"identify the effect of {causes}. It rests on the model and its prior."
        )
        return
    hidden = frozenset(name for name in found.graph.nodes if name in nodes and name not in seen)
    columns = {name: nodes[name].observation if name in nodes else fitted.data[name] for name in predicted.do}
    for outcome in outcomes:
        effect = f"The effect of {causes} on {outcome!r}"
        question = Question({outcome: None}, dict.fromkeys(predicted.do), {})
        try:
            estimand = Identity.of(found.hiding(hidden), [question], hidden)
        except (NotIdentifiable, ModelError) as reason:
            yield f"{effect} is not identified by the data: it rests on the model and its prior. {reason}"
            continue
        if fixed := [name for name, column in columns.items() if len(_distinct(column)) < 2]:
            yield f"{effect} rests on the prior, since {listing(fixed)} never varies in the data."
            continue
        yield f"{effect} is identified by the data: {estimand}."
    yield from _extrapolations(
        columns, {name: value for name, value in predicted.do.items() if _is_number(value)}
    )


def _extrapolations(columns: Mapping[str, Any], values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        levels = _distinct(columns[name])
        if len(levels) > 1 and all(map(_is_number, levels)) and not min(levels) <= value <= max(levels):
            span = f"from {min(levels):g} to {max(levels):g}"
            yield f"The data hold {name!r} {span}, so {value:g} is an extrapolation."


def _distinct(column: Any) -> set[Any]:
    return {cell for cell in np.ravel(column).tolist() if cell is not None and cell == cell}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number)
