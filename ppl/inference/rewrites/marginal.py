"""A program's density once every latent site that can be removed exactly is gone."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax

from ppl.inference.rewrites.folding import find_totals
from ppl.inference.rewrites.folding.total import Total
from ppl.inference.rewrites.gaussian import integrate_chains
from ppl.inference.rewrites.removal import Removal
from ppl.inference.rewrites.summing import sum_out
from ppl.program import Program

# Each is given the sites whose terms are left, and returns the removals that it can prove among them.
Rewrite = Callable[[Program, frozenset[str]], Sequence[Removal]]
REWRITES: Sequence[Rewrite] = (sum_out, integrate_chains)


class Marginal:
    """The terms of the sites `names`, as a function of the latent sites in `unknowns`."""

    def __init__(
        self, program: Program, names: Collection[str], rewrites: Sequence[Rewrite] = REWRITES
    ) -> None:
        self.program = program
        self.removals: list[Removal] = []
        left = frozenset(names)
        for rewrite in rewrites:
            for removal in rewrite(program, left):
                self.removals.append(removal)
                left -= removal.absorbed
        self.terms = [name for name in program.nodes if name in left]
        removed = {name for removal in self.removals for name in removal.removed}
        self.unknowns = [node for node in program.unknowns(names) if node.name not in removed]

    @cached_property
    def totals(self) -> dict[str, Total]:
        """Cheaper forms of the terms of large observed sites."""
        unknown = {node.name for node in self.unknowns}
        names = [name for name in self.terms if name not in unknown]
        return self.program.memory.recall(("totals", *names), lambda: find_totals(self.program, names))

    def log_density(self, values: Mapping[str, Any]) -> Any:
        totals = {name: total for name, total in self.totals.items() if name not in values}
        terms = self.program.log_terms(values, (name for name in self.terms if name not in totals))
        parts = [term.sum() for term in terms.values()]
        for sources, compute, _ in totals.values():
            parts.append(compute(dict(zip(sources, self.program.evaluate(values, sources), strict=True))))
        return sum(parts) + sum(each.log_marginal(values) for each in self.removals)

    def recover(self, values: Mapping[str, Any], key: jax.Array) -> dict[str, Any]:
        """A draw of the removed sites."""
        drawn: dict[str, Any] = {}
        keys = (
            jax.random.split(key, len(self.removals)) if len(self.removals) > 1 else [key]
        )  # slow to compile
        for removal, own in zip(self.removals, keys, strict=False):
            drawn |= removal.recover(values, own)
        return drawn
