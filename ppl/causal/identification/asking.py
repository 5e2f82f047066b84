"""`ppl.identify`: the graph behind a question, and its formula or the reason that it has none."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ppl.causal.identification.algorithm import Hedge, derive
from ppl.causal.identification.estimand import Estimand
from ppl.causal.identification.questions import Question, read_questions
from ppl.causal.identification.structure import structure
from ppl.core.errors import NotIdentifiable
from ppl.core.names import listing
from ppl.graphs import Graph
from ppl.graphs.criteria import Criteria
from ppl.graphs.diagram import NOBODY, Diagram, Names

_MOST_EDGES = 40  # in a message


def identify(source: Any, text: str, hidden: Iterable[str] = (), *, data: Any = None) -> Estimand:
    """A formula for `text`, such as "P(y | do(x))", in the distribution of the nodes that are not `hidden`.

    `source` is a graph, its text, a network or a program, whose arguments `data` fills. In a program with
    rows of data, the sites of a row that are not observed are hidden too. Raises `NotIdentifiable` only if
    no formula exists.

    >>> print(identify("z -> x -> y; z -> y", "P(y | do(x))"))
    P(y | do(x)) = Σ_z P(y | x, z) P(z)
    """
    questions = read_questions(text)
    found = structure(source, data)
    for question in questions:
        found.graph.named(question.values)
    unseen = found.latent | found.graph.named(hidden)
    return estimand(found.hiding(unseen), questions, unseen)


def estimand(graph: Graph, questions: list[Question], hidden: Names) -> Estimand:
    diagram = graph.causal_diagram().projected(hidden)
    derivations = []
    for question in questions:
        if unseen := sorted(hidden.intersection(question.values)):
            raise NotIdentifiable(
                f"The question is about {listing(unseen)}, which is hidden, so the observed variables do not "
                "determine the answer. Observe it, or ask about other variables."
            )
        y, x, given = (frozenset(part) for part in (question.targets, question.do, question.given))
        try:
            derivations.append(derive(diagram, y, x, given))
        except Hedge as hedge:
            raise _refusal(graph, hidden, Criteria(diagram, x, y, diagram.nodes), hedge) from None
    return Estimand(questions, derivations, diagram)


def _refusal(graph: Graph, hidden: Names, criteria: Criteria, hedge: Hedge) -> NotIdentifiable:
    diagram, order = criteria.diagram, criteria.diagram.ordered
    witness = _subgraph(diagram, hedge.outer)
    edges = str(witness).split("; ")
    shown = "; ".join(edges[:_MOST_EDGES]) + ("; ..." if len(edges) > _MOST_EDGES else "")
    above = graph.causal_diagram().ancestors
    common = [above([a], hidden) & above([b], hidden) for a, b in witness.bidirected_edges]
    causes = sorted(hidden & NOBODY.union(*common))
    remedy = (
        f"Measure {listing(causes) if causes else 'a common cause'}, or a mediator that is not confounded."
    )
    if len(criteria.x) == len(criteria.y) == 1 and (instruments := criteria.instruments()):
        remedy += f" If the effect is linear, `ppl.effect` can use the instrument {listing(instruments, 3)}."
    error = NotIdentifiable(
        f"The effect of {listing(order(criteria.x))} on {listing(order(criteria.y))} is not identifiable. "
        f"Hidden causes tie {listing(order(hedge.outer - hedge.inner))} to the descendants "
        f"{listing(order(hedge.inner))}, in the hedge {shown}. {remedy}"
    )
    error.hedge = witness
    return error


def _subgraph(diagram: Diagram, nodes: Names) -> Graph:
    order = diagram.ordered(nodes)
    directed, bidirected = (
        [(a, b) for a in order for b in links[a] if b in nodes]
        for links in (diagram.children, diagram.siblings)
    )
    return Graph(nodes=order, directed=directed, bidirected=bidirected)
