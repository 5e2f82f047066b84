"""A finite decision problem as numbered tables, and its exact solution."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.core.errors import ImpossibleEvidence
from ppl.core.factors import Factor
from ppl.decisions.elimination import Choice, Step, maximise
from ppl.decisions.policy import Known, Policy, Solution, best_options
from ppl.decisions.schedule import Stage, Tip
from ppl.inference.exact.sites import DiscreteSite


@dataclass
class Diagram:
    """`evidence` has a code or weights for some variables. A known site that `sites` lacks is a constant."""

    sizes: list[int]
    factors: list[Factor]
    utilities: list[Factor]
    sites: Mapping[str, DiscreteSite]
    evidence: Mapping[int, Any]

    def solve(self, stages: Sequence[Stage], tip: Tip) -> Solution:
        labels: dict[int, Known] = {}  # of all that is known so far
        steps, named = [], []
        for stage in stages:
            own = {number: each for name in stage.knows for number, each in self._elements(name)}
            for name in stage.tipped:
                own.update(self._report(*each, tip) for each in self._elements(name))
            ((decision, label),) = self._elements(stage.decision)
            steps.append(Step(decision, tuple(number for number in own if number not in labels)))
            named.append(list(own))
            labels.update({**own, decision: label})
        value, choices = maximise(self.sizes, self._bearing(steps), self.utilities, steps)
        if np.isnan(value):
            raise ImpossibleEvidence(
                "The evidence is impossible: the model gives it probability zero. Correct or drop some."
            )
        policies = {
            stage.decision: _policy(labels, step.decision, own, choice)
            for stage, step, own, choice in zip(stages, steps, named, choices, strict=True)
        }
        alternatives = {}
        if stages and not steps[0].seen:
            values = value + (choices[0].values - choices[0].values.max())
            alternatives = dict(zip(labels[steps[0].decision].states, values.tolist(), strict=True))
        return Solution(value, policies, alternatives, explanation=("Exact, by variable elimination.",))

    def _elements(self, name: str) -> Iterator[tuple[int, Known]]:
        if (site := self.sites.get(name)) is not None:
            for number, label in zip(site.ids.ravel().tolist(), site.variable.element_names(), strict=True):
                yield number, Known(label, site.states)

    def _report(self, number: int, known: Known, tip: Tip) -> tuple[int, Known]:
        if tip.accuracy is None:
            return number, known
        table, report = tip.confusion(known.name, self.sizes[number]), len(self.sizes)
        self.sizes.append(table.shape[1])
        self.factors.append(Factor((number, report), table, report))
        return report, Known(f"report of {known.name}", range(table.shape[1]))

    def _bearing(self, steps: Sequence[Step]) -> list[Factor]:
        """The evidence as factors, and the tables of the chance variables that matter."""
        decisions = {step.decision for step in steps}
        own = {factor.child: factor for factor in self.factors if factor.child not in (None, *decisions)}
        found = [factor for factor in self.factors if factor.child is None]
        for number, seen in self.evidence.items():
            found.append(Factor((number,), seen if np.ndim(seen) else np.eye(1, self.sizes[number], seen)[0]))
        waiting = [number for factor in (*found, *self.utilities) for number in factor.scope]
        waiting += [number for step in steps for number in step.seen]
        while waiting:
            if (factor := own.pop(waiting.pop(), None)) is not None:
                found.append(factor)
                waiting += factor.scope
        return found


def _policy(labels: Mapping[int, Known], decision: int, named: list[int], choice: Choice) -> Policy:
    scope = [*named, *(number for number in choice.scope if number not in named)]
    known = [labels[number]._replace(remembered=number not in named) for number in scope]
    possible = np.ones([1] * len(scope), bool)
    for allowed in map(Factor.allowed, choice.constraints):
        if set(allowed.scope) <= set(scope) and not allowed.table.all():
            possible = possible & allowed.aligned(scope)
    optimal = Factor((*choice.scope, decision), best_options(choice.values)).aligned([*scope, decision])
    return Policy(labels[decision].states, known, optimal, possible)
