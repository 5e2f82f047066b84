"""The sum of some sites' terms over every case of the finite sites among them."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppl.inference.rewrites.summing.planning import Plan, plan_elimination
from ppl.inference.rewrites.summing.terms import Terms, terms_of
from ppl.inference.rewrites.summing.variables import Cases, Variables
from ppl.program import Node, Program
from ppl.program.audit import require_sound

AUDITED_ROWS = 16
_MOST_POOLED = 16  # arrays of terms, beyond which each is quicker to check alone


class Sum:
    """Of the terms of `names`, those that read a variable, or with `whole` all of them.

    The finite sites among `unknowns` are the variables. The gaps of other sites contribute nothing.
    """

    def __init__(
        self, program: Program, names: Collection[str], unknowns: Sequence[Node], whole: bool = False
    ) -> None:
        self.program = program
        self.variables = Variables(program, unknowns)
        self.nodes = [node for name, node in program.nodes.items() if name in names]
        self.terms: list[Terms] = []
        for node in self.nodes:
            reads_variable = not self.variables.numbers.keys().isdisjoint(program.inputs_of(node))
            if node.log_prob is not None and (whole or reads_variable):
                drops_gaps = node.missing is not None and node.name not in self.variables.unknown
                self.terms += terms_of(self.variables, node, drops_gaps)

    @property
    def scopes(self) -> list[np.ndarray]:
        return [terms.cases.scopes for terms in self.terms]

    @cached_property
    def plan(self) -> Plan:
        return plan_elimination(self.variables, self.scopes)

    def tables(self, values: Mapping[str, Any]) -> list[Any]:
        """A batch of log weights for each array of terms, given the `values` of the other latent sites."""
        return [terms.table(values) for terms in self.terms]

    def sites(self, codes: Any) -> dict[str, Any]:
        """The sites' values, given a code for each variable."""
        return {name: self.variables.values(name, codes[own]) for name, own in self.variables.numbers.items()}

    def audit(self, values: Mapping[str, np.ndarray], formulas: Sequence[Cases] = ()) -> None:
        """Raise if a parameter or index is invalid in some case. The runs take turns with the rows given."""

        def check(nodes: list[Node], runs: dict[str, np.ndarray], count: int) -> None:
            both = {name: values.get(name, rows) for name, rows in runs.items()}
            points = {name: _repeated(rows, count) for name, rows in both.items()}
            require_sound(self.program, nodes, points, count, tolerant=bool(values))

        read = {name for node in self.nodes for name in self.program.inputs_of(node)}
        random = [name for name in self.program.nodes if name in read]
        for cases in (*(terms.cases for terms in self.terms), *formulas):
            if values and cases.count <= AUDITED_ROWS and len(self.terms) <= _MOST_POOLED:
                check(self.nodes, cases.points(random), AUDITED_ROWS)  # compiled once, for the sampler too
            else:
                check([cases.node], cases.points(self.program.inputs_of(cases.node)), cases.count)


def _repeated(rows: np.ndarray, count: int) -> np.ndarray:
    return rows if len(rows) == count else rows[np.arange(count) % len(rows)]
