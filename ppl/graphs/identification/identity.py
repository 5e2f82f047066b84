"""A causal question together with its formula, or the error that says why it has none."""

from collections.abc import Sequence
from typing import Self

from ppl.core.errors import NotIdentifiable
from ppl.core.names import listing
from ppl.graphs.criteria import Criteria
from ppl.graphs.diagram import NOBODY, Diagram, Names
from ppl.graphs.graph import Graph
from ppl.graphs.identification.algorithm import Derivation, Hedge, derive
from ppl.graphs.identification.printing import Latex, Text
from ppl.graphs.identification.questions import Question

_MOST_EDGES = 40  # in a message


class Identity:
    """An equation: a sum of causal terms on the left, and of their formulas on the right."""

    def __init__(self, questions: Sequence[Question], derivations: Sequence[Derivation], diagram: Diagram):
        self.terms = list(zip(questions, derivations, strict=True))
        self._rank = diagram.rank
        self.strategy = ", ".join(dict.fromkeys(derivation.strategy for derivation in derivations))
        self.through = tuple(diagram.ordered({name for each in derivations for name in each.through}))

    @classmethod
    def of(cls, graph: Graph, questions: Sequence[Question], hidden: Names) -> Self:
        """Raises `NotIdentifiable` only if no formula exists."""
        diagram = graph.causal_diagram().projected(hidden)
        derivations = []
        for question in questions:
            if unseen := sorted(hidden.intersection(question.values)):
                raise NotIdentifiable(
                    f"The question is about {listing(unseen)}, which is hidden, so the observed variables "
                    "do not determine the answer. Observe it, or ask about other variables."
                )
            y, x, given = (frozenset(part) for part in (question.targets, question.do, question.given))
            try:
                derivations.append(derive(diagram, y, x, given))
            except Hedge as hedge:
                raise _refusal(graph, hidden, Criteria(diagram, x, y, diagram.nodes), hedge) from None
        return cls(questions, derivations, diagram)

    def to_latex(self) -> str:
        return self._written(Latex)

    def __str__(self) -> str:
        return self._written(Text)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} by {self.strategy}: {self}>"

    def _repr_latex_(self) -> str:
        return f"$${self.to_latex()}$$"

    def _written(self, kind: type[Text]) -> str:
        style = kind(self._rank, {name for question, _ in self.terms for name in question.values})
        left = right = ""
        for question, derivation in self.terms:
            scope = {
                name: style.name(name) + ("" if value is None else f"={style.name(value)}")
                for name, value in question.values.items()
            }
            do = [f"{style.operator}({', '.join(style.spelt(question.do, scope))})"] if question.do else []
            given = do + style.spelt(question.given, scope)
            mean = next(iter(question.targets)) if question.is_mean else None
            formula = style.formula(derivation.formula, scope, mean)
            sign = "" if not left else " + " if question.sign > 0 else " - "
            left += sign + style.term(style.spelt(question.targets, scope), given, question.is_mean)
            is_bare = len(self.terms) == 1 or (
                formula.startswith(("P(", "E[")) and len(derivation.formula) == 1
            )
            right += sign + (formula if is_bare else style.group(formula))
        return f"{left} = {right}{style.definitions()}"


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
