"""Plans for the questions that can be asked under one pattern of evidence."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ppl.core.contraction.buckets import Tree
from ppl.core.contraction.layout import Order, batch_size, make_plan
from ppl.core.contraction.terms import Algebra, Term
from ppl.graphs.elimination import Elimination, find_elimination
from ppl.inference.exact.limits import CEILING, in_units, too_large
from ppl.inference.exact.structure import Structure
from ppl.inference.exact.sums import Sums, log_floor

Scope = tuple[int, ...]

_EXPECTED_RUNS = 3  # of a plan, when deciding how long to search for its order


class Problem(NamedTuple):
    """Some factors, by number, and an order in which to eliminate their unobserved variables."""

    numbers: list[int]
    elimination: Elimination


class Marginals(NamedTuple):
    """Sums, and where among them the flattened joint of each scope starts."""

    sums: Sums
    starts: dict[Scope, int]
    batch: int = 1  # the rows to run at once

    @property
    def nbytes(self) -> int:
        return self.sums.nbytes


class Planner:
    """Plans for `observed` variables, which have codes, and `weighted` ones, which have log likelihoods.

    The plans take their evidence as a list in that order. Each is made once, and kept in a bounded cache.
    """

    def __init__(self, structure: Structure, observed: Scope, weighted: Scope = ()) -> None:
        self.structure, self.observed, self.weighted = structure, observed, weighted
        self.positions = {variable: position for position, variable in enumerate(observed)}

    def support(self) -> Sums:
        """Totals that are all positive if the evidence is possible. Factors without zeros play no part."""
        return self.structure.cache.get((self, "support"), self._totals, True)

    def totals(self) -> Sums:
        """The totals of the connected parts, whose product is the probability of the evidence."""
        return self.structure.cache.get((self, "totals"), self._totals, False)

    def marginals(self, scopes: tuple[Scope, ...]) -> Marginals:
        """The joint of each scope, all of unobserved variables, given that the evidence is possible."""
        return self.structure.cache.get((self, scopes), self.plan_marginals, scopes)

    def needed(self, targets: Iterable[int] = ()) -> list[int]:
        return self.structure.needed([*self.observed, *self.weighted, *targets])

    def problem(
        self, numbers: list[int], extra: Iterable[Scope] = (), last: Collection[int] = (), runs: float = 0
    ) -> Problem:
        """Order the variables of some factors, with those of each `extra` scope meeting in a clique."""
        structure, observed = self.structure, frozenset(self.observed)
        scopes = [frozenset(structure.factors[number].scope) - observed for number in numbers]
        elimination = find_elimination(
            [*scopes, *extra], structure.sizes, last=last, runs=runs or _EXPECTED_RUNS, ceiling=CEILING
        )
        if elimination.cost == math.inf:
            raise too_large(f"more than {in_units(CEILING)} of memory")
        return Problem(numbers, elimination)

    def terms(self, algebra: Algebra, problem: Problem) -> list[Term]:
        """A term for each factor of the problem, in order, and then for the likelihoods on its variables."""
        present = set(problem.elimination.order)
        terms = [algebra.factor(self.structure.factors[number]) for number in problem.numbers]
        places = enumerate(self.weighted, len(self.observed))
        return terms + [algebra.weights(variable, at) for at, variable in places if variable in present]

    def algebra(self, rows: int | None = None) -> Algebra:
        return Algebra(self.structure.sizes, self.observed, rows)

    def log_floor(self, problem: Problem) -> float:
        structure = self.structure
        undirected = (
            variable for variable in problem.elimination.order if variable not in structure.conditional
        )
        return log_floor(sum(math.log(structure.sizes[variable]) for variable in undirected))

    def readouts(
        self, algebra: Algebra, problem: Problem, scopes: Sequence[Scope]
    ) -> tuple[Tree, list[tuple[Term, Order]], list[Scope]]:
        """The tree of a problem, outputs that hold the joints of `scopes`, and the order of those in them."""
        probes = {scope: algebra.ones(scope) for scope in scopes if len(scope) > 1}
        wanted = [scope[0] for scope in scopes if len(scope) == 1]
        terms = [*self.terms(algebra, problem), *probes.values()]
        tree = Tree(algebra, terms, problem.elimination.order, wanted)
        outputs: list[tuple[Term, Order]] = []
        placed: list[Scope] = []
        for term, variables in tree.marginals():
            outputs.append((term, list(term.free)))
            placed += [(variable,) for variable in variables]
        for scope, probe in probes.items():
            outputs.append((algebra.contract(probe, tree.outside(probe), probe.free), scope))
            placed.append(scope)
        return tree, outputs, placed

    def _totals(self, support: bool) -> Sums:
        structure = self.structure
        if support:
            problem = self.problem(structure.needed([*self.observed, *self.weighted], structure.has_zero))
        else:
            problem = self.problem(self.needed())
        algebra = self.algebra()
        roots = Tree(algebra, self.terms(algebra, problem), problem.elimination.order).roots
        plan = make_plan(algebra, [(root, ()) for root in roots or [algebra.ones(())]])
        return Sums([plan], [1] * len(plan.outputs), -math.inf if support else self.log_floor(problem))

    def plan_marginals(self, scopes: Iterable[Scope]) -> Marginals:
        """Like `marginals`, for a caller that keeps the result itself."""
        plans, placed, floor = [], [], -math.inf
        for group, problem in self._groups(list(dict.fromkeys(scopes))):
            algebra = self.algebra()
            _, outputs, order = self.readouts(algebra, problem, group)
            plans.append(make_plan(algebra, outputs))
            placed += order
            floor = max(floor, self.log_floor(problem))
        sums = Sums(plans, [algebra.size(scope) for scope in placed], floor)
        return Marginals(sums, dict(zip(placed, sums.starts.tolist(), strict=True)))

    def plan_rows(self, scopes: Sequence[Scope], rows: int, max_bytes: int) -> Marginals:
        """For about so many rows of codes: the joints of distinct scopes, and after them each part's total."""
        numbers = self.needed(variable for scope in scopes for variable in scope)
        problem = self.problem(numbers, [scope for scope in scopes if len(scope) > 1], runs=rows)
        algebra = self.algebra(rows)
        tree, outputs, placed = self.readouts(algebra, problem, scopes)
        roots = tree.roots or [algebra.ones(())]
        outputs += [(root, ()) for root in roots]
        lengths = [algebra.size(scope) for scope in placed] + [1] * len(roots)
        batch = batch_size(outputs, rows)
        while True:
            sums = Sums([make_plan(algebra, outputs, batch)], lengths, self.log_floor(problem))
            if batch == 1 or 4 * sums.bytes_needed <= max_bytes:
                return Marginals(sums, dict(zip(placed, sums.starts.tolist(), strict=False)), batch)
            batch = max(1, batch // 8)

    def _problem_for(self, scopes: list[Scope], runs: float = 0) -> Problem:
        targets = [variable for scope in scopes for variable in scope]
        numbers = self.structure.connected(self.needed(targets), targets, self.positions)
        return self.problem(numbers, [scope for scope in scopes if len(scope) > 1], runs=runs)

    def _groups(self, scopes: list[Scope]) -> list[tuple[list[Scope], Problem]]:
        return [(scopes, self._problem_for(scopes))]
