"""Which factors to contract together for a question, and in what order."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ppl.graphs.elimination import Elimination, find_elimination
from ppl.inference.exact.limits import CEILING
from ppl.inference.exact.structure import Structure

Scope = tuple[int, ...]

_PER_FACTOR = 20_000  # what planning for a factor costs, in table entries


class Problem(NamedTuple):
    """Some factors by number, the scopes whose joints are wanted, and an order for the unobserved."""

    numbers: list[int]
    scopes: Sequence[Scope]
    elimination: Elimination

    def price(self, runs: float) -> float:
        return self.elimination.cost * runs + _PER_FACTOR * len(self.numbers)


class Framer:
    """Frames problems for one pattern of evidence, whose plans are expected to be used `runs` times."""

    def __init__(self, structure: Structure, observed: Scope, weighted: Scope, runs: float) -> None:
        self.structure, self.runs = structure, runs
        self.observed, self.seen = frozenset(observed), (*observed, *weighted)

    def needed(self, scopes: Iterable[Scope] = ()) -> list[int]:
        return self.structure.needed([*self.seen, *(variable for scope in scopes for variable in scope)])

    def relevant(self, scopes: Iterable[Scope]) -> list[int]:
        """The factors on which the joints depend, if the evidence is possible."""
        targets = [variable for scope in scopes for variable in scope]
        return self.structure.connected(self.structure.needed([*self.seen, *targets]), targets, self.observed)

    def frame(
        self,
        numbers: list[int],
        scopes: Sequence[Scope] = (),
        last: Collection[int] = (),
        quick: bool = False,
    ) -> Problem:
        factors = self.structure.factors
        joined = [frozenset(factors[number].scope) - self.observed for number in numbers]
        runs = 0 if quick else self.runs
        order = find_elimination(
            [*joined, *scopes], self.structure.sizes, last=last, runs=runs, ceiling=CEILING
        )
        return Problem(numbers, scopes, order)

    def cover(self, scopes: Sequence[Scope]) -> list[Problem]:
        """Problems that give the joints of distinct scopes between them, if the evidence is possible.

        A variable that the evidence does not descend from matters only to its own marginal and to those of
        its descendants. A tree for each group of them can be far smaller than one tree for all.
        """
        whole = self._draft(scopes, quick=len(scopes) > 1)
        if len(scopes) < 2 or self._is_cheap(whole):
            return [whole]
        common = self.needed()
        ends = self._ends(scopes, common)
        least = self.frame(sorted(set(whole.numbers).intersection(common)), quick=True).price(self.runs)
        groups = self._halve(whole._replace(scopes=ends), least)
        homes: dict[Scope, int] = {}
        for at, group in reversed(list(enumerate(groups))):
            homes.update(dict.fromkeys(zip(group.elimination.order), at))
        homes.update({scope: at for at, group in enumerate(groups) for scope in group.scopes})
        members: list[list[Scope]] = [[] for _ in range(len(groups) + 1)]
        for scope in scopes:
            members[homes.get(scope, -1)].append(scope)
        if len(groups) == 1:
            members = [list(scopes)]
        return [self._draft(group, quick=False) for group in members if group]

    def _draft(self, scopes: Sequence[Scope], quick: bool = True) -> Problem:
        return self.frame(self.relevant(scopes), scopes, (), quick)

    def _is_cheap(self, problem: Problem) -> bool:
        return problem.price(self.runs) < 2 * problem.price(0)

    def _ends(self, scopes: Sequence[Scope], common: list[int]) -> list[Scope]:
        """The scopes that neither the evidence nor another scope descends from."""
        structure, shared = self.structure, set(common)
        factors = [structure.factors[number] for number in self.needed(scopes)]
        parents = {variable for factor in factors for variable in factor.scope if variable != factor.child}
        return [
            scope
            for scope in scopes
            if len(scope) > 1 or not (scope[0] in parents or structure.conditional.get(scope[0]) in shared)
        ]

    def _halve(self, problem: Problem, least: float, budget: float = math.inf) -> list[Problem]:
        """The problem, or smaller ones for its scopes. None of those can cost much less than `least`.

        The `budget` keeps the search from costing more than it could save.
        """
        price, scopes = problem.price(self.runs), problem.scopes
        budget = min(budget, 4 * price) - problem.price(0) / 2
        if len(scopes) < 2 or self._is_cheap(problem) or price <= 2 * least or budget < 0:
            return [problem]
        parts: list[Problem] = []
        for half in scopes[: len(scopes) // 2], scopes[len(scopes) // 2 :]:
            parts += self._halve(self._draft(half), least, budget / 2)
            if sum(part.price(self.runs) for part in parts) >= price:
                return [problem]
        return parts
