"""The sum of some sites' terms over every case of the finite sites among them."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ppl.inference.rewrites.summing.planning import Plan, plan_elimination
from ppl.inference.rewrites.summing.terms import Terms, terms_of
from ppl.inference.rewrites.summing.variables import Variables
from ppl.program import Program
from ppl.program.audit import require_sound


class Sum:
    """Of the terms of `names`, those that read a variable, or with `whole` all of them."""

    def __init__(self, program: Program, names: Collection[str], whole: bool = False) -> None:
        self.program = program
        unknowns = program.unknowns(names)
        self.variables = Variables(program, [node for node in unknowns if node.is_finite])
        self.terms: list[Terms] = []
        for name, node in program.nodes.items():
            if name not in names or node.log_prob is None:
                continue
            if whole or not self.variables.numbers.keys().isdisjoint(program.inputs_of(node)):
                self.terms += terms_of(
                    self.variables, node, node.missing is not None and node not in unknowns
                )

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

    def audit(self, values: Mapping[str, np.ndarray]) -> None:
        """Raise if a parameter or index is invalid in some case. The runs take the rows of `values` in turn."""
        for terms in self.terms:
            node, cases = terms.node, terms.cases
            if values and set(cases.colouring.counts) <= {node.name} and node.name not in node.parents:
                continue  # no case changes its parameters, so the sampler's own audit sees them all
            points = cases.points(self.program.inputs_of(node))
            for name in points.keys() & values.keys():
                points[name] = values[name][np.arange(cases.count) % len(values[name])]
            require_sound(self.program, [node], points, cases.count, tolerant=bool(values))
