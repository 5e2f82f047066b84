"""Whether an effect predicted from a posterior is identified by the data, or rests on the prior."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ppl.causal.identification import identify
from ppl.causal.identification.structure import structure
from ppl.core.errors import ModelError, NotIdentifiable
from ppl.core.names import listing
from ppl.core.text import quote
from ppl.inference.problem import Problem
from ppl.inference.retention import intervened


def basis_of_effects(fitted: Problem, predicted: Problem) -> Iterator[str]:
    """A sentence for each observed site that the prediction's `do` reaches."""
    nodes, causes = fitted.program.nodes, listing(predicted.do)
    seen = {name for name, node in nodes.items() if node.observation is not None and node.is_evidence}
    reached = predicted.program.descendants(intervened(predicted)) - predicted.do.keys()
    if not (outcomes := [name for name in nodes if name in reached and name in seen]):
        if reached:
            yield f"Nothing that {causes} affects was seen, so the effect rests on the model and its prior."
        return
    found = structure(fitted.edited, fitted.data)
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
        text = f"P({quote(outcome)} | do({', '.join(map(quote, predicted.do))}))"
        try:
            estimand = identify(found.hiding(hidden), text, hidden)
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
