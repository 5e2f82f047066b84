"""`ppl.identify`, and the estimand that it gives."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from ppl.core.errors import ModelError
from ppl.core.names import require_known
from ppl.graphs import Graph
from ppl.graphs.identification.identity import Identity
from ppl.graphs.identification.questions import read_questions
from ppl.graphs.identification.structure import Structure


class Estimand(Identity):
    """A causal quantity, written in the distribution of the observed variables. It prints as an equation.

    `strategy` is "back_door", "front_door", "do_calculus" (the ID and IDC algorithms), "no_effect" (the
    intervention cannot reach the outcome) or "conditioning" (there is no intervention). `through` is the
    adjustment or front-door set.
    """

    def evaluate(
        self, source: Any, values: Mapping[str, Hashable] | None = None, /, **named: Hashable
    ) -> Any:
        """The formula's value, from the observed variables of a discrete model, a posterior or a table.

        Give a value for each variable that the question leaves open: `evaluate(table, y=1, x=0)`, with odd
        names in a mapping. Leaving out an outcome's value gives `{state: probability}`.
        """
        from ppl.causal.identification.evaluation import evaluate

        settings = {**(values or {}), **named}
        asked = {name: None for question, _ in self.terms for name in question.values}
        require_known(settings, asked, "variable in the question")
        return evaluate([(question, found.formula) for question, found in self.terms], source, settings)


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
    unseen = found.graph.hidden | found.graph.named(hidden)
    return Estimand.of(found.hiding(unseen), questions, unseen)


def structure(source: Any, data: Any = None) -> Structure:
    """The causal graph behind a graph, its text, a network or a program."""
    if isinstance(source, Graph | str):
        if data is not None:
            raise ModelError("A graph takes no `data`. To use a table, call `ppl.effect` or `.evaluate`.")
        return Structure(Graph(source) if isinstance(source, str) else source)
    from ppl.inference.asking import pose
    from ppl.networks import Network

    problem = pose(source, data)
    if isinstance(problem.model, Network):
        return Structure(problem.model.graph)
    from ppl.inference.prediction.effects import causal_structure

    return causal_structure(problem)
