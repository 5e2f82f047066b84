"""A causal question together with its formula."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ppl.causal.identification.algorithm import Derivation
from ppl.causal.identification.printing import Latex, Text
from ppl.causal.identification.questions import Question
from ppl.core.names import require_known
from ppl.graphs.diagram import Diagram


class Estimand:
    """A causal quantity, written in the distribution of the observed variables. It prints as an equation.

    `strategy` is "back_door", "front_door", "do_calculus" (the ID and IDC algorithms), "no_effect" (the
    intervention cannot reach the outcome) or "conditioning" (there is no intervention). `through` is the
    adjustment or front-door set.
    """

    def __init__(self, questions: Sequence[Question], derivations: Sequence[Derivation], diagram: Diagram):
        self._terms = list(zip(questions, derivations, strict=True))
        self._rank = diagram.rank
        self.strategy = ", ".join(dict.fromkeys(derivation.strategy for derivation in derivations))
        self.through = tuple(diagram.ordered({name for each in derivations for name in each.through}))

    def evaluate(
        self, source: Any, values: Mapping[str, Hashable] | None = None, /, **named: Hashable
    ) -> Any:
        """The formula's value, from the observed variables of a discrete model, a posterior or a table.

        Give a value for each variable that the question leaves open: `evaluate(table, y=1, x=0)`, with odd
        names in a mapping. Leaving out an outcome's value gives `{state: probability}`.
        """
        from ppl.causal.identification.evaluation import evaluate

        settings = {**(values or {}), **named}
        asked = {name: None for question, _ in self._terms for name in question.values}
        require_known(settings, asked, "variable in the question")
        return evaluate([(question, found.formula) for question, found in self._terms], source, settings)

    def to_latex(self) -> str:
        return self._written(Latex)

    def __str__(self) -> str:
        return self._written(Text)

    def __repr__(self) -> str:
        return f"<Estimand by {self.strategy}: {self}>"

    def _repr_latex_(self) -> str:
        return f"$${self.to_latex()}$$"

    def _written(self, kind: type[Text]) -> str:
        style = kind(self._rank, {name for question, _ in self._terms for name in question.values})
        left = right = ""
        for question, derivation in self._terms:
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
            is_bare = len(self._terms) == 1 or (
                formula.startswith(("P(", "E[")) and len(derivation.formula) == 1
            )
            right += sign + (formula if is_bare else style.group(formula))
        return f"{left} = {right}{style.definitions()}"
