"""Plans for the questions that can be asked under one pattern of evidence.

The modules that write plans load on first use, since a single small question needs none of them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ppl.core.contraction.direct import marginal_weights
from ppl.core.factors import Factor
from ppl.graphs.elimination import find_elimination
from ppl.inference.exact.limits import CEILING, default_max_bytes, in_units, too_large
from ppl.inference.exact.problems import Framer, Problem, Scope
from ppl.inference.exact.structure import Structure

if TYPE_CHECKING:
    from ppl.core.contraction.layout import Output
    from ppl.core.contraction.terms import Algebra, Term
    from ppl.inference.exact.sums import Sums

_EXPECTED_RUNS = 3
_WHOLE = 1024  # entries, up to which a joint table costs less than the search for an order
_DIRECT_PER_FACTOR = 15_000  # entries, up to which planning for a factor costs more than it saves
_MOST_DIRECT = 2**20
_MOST_DIRECT_FACTORS = 200  # with more, the search for an order takes most of the time either way


class Marginals(NamedTuple):
    """Sums, and where among them the flattened joint of each scope starts."""

    sums: Sums
    starts: dict[Scope, int]
    batch: int = 1  # the rows to run at once

    @property
    def nbytes(self) -> int:
        return self.sums.nbytes


class _Written(NamedTuple):
    """A problem's outputs, the scopes in the order that those hold them, and the terms of its totals."""

    algebra: Algebra
    outputs: list[Output]
    scopes: list[Scope]
    totals: list[Output]


class Planner:
    """Plans for `observed` variables, which have codes, and `weighted` ones, which have log likelihoods.

    The plans take their evidence as a list in that order. Each is made once, and kept in a bounded cache.
    """

    def __init__(self, structure: Structure, observed: Scope, weighted: Scope = ()) -> None:
        self.structure, self.observed, self.weighted = structure, observed, weighted
        self.positions = {variable: position for position, variable in enumerate(observed)}
        self.framer = Framer(structure, observed, weighted, _EXPECTED_RUNS)

    @cached_property
    def with_zeros(self) -> list[int]:
        """The factors that can make the evidence impossible."""
        return self.structure.needed(self.framer.seen, self.structure.has_zero)

    def directly(self, targets: Scope, evidence: Sequence[Any]) -> list[list[float]] | None:
        """The targets' marginals without a plan, or with none the proof that the evidence is possible.

        None if a plan would be quicker, or is needed to tell zero from underflow.
        """
        structure, framer, size = self.structure, self.framer, self.structure.sizes.__getitem__
        if math.prod(map(size, targets)) > _WHOLE or 1 in structure.sizes:  # the second bounds the axes
            return None
        numbers = framer.relevant([targets]) if targets else self.with_zeros
        if len(numbers) > _MOST_DIRECT_FACTORS:
            return None
        codes = dict(zip(self.observed, evidence, strict=False))
        factors = [structure.factors[number].given(codes) for number in numbers]
        scopes = [factor.scope for factor in factors]
        free, order = set().union(*scopes), []
        if math.prod(map(size, free)) > _WHOLE:
            most = min(_DIRECT_PER_FACTOR * len(factors), _MOST_DIRECT, default_max_bytes() // 32)
            found = find_elimination([*scopes, targets], structure.sizes, last=targets, runs=0, ceiling=most)
            if found.cost > most:
                return None
            order = found.order[: len(free) - len(targets)]
        for position, variable in enumerate(self.weighted, len(codes)):
            if variable in free:
                factors.append(Factor((variable,), evidence[position], log=True))
        try:
            weights = marginal_weights(factors, order, targets)
        except FloatingPointError:
            return None
        totals = list(map(sum, weights))
        if not 0 < totals[0] < math.inf:
            return None
        return [[each / total for each in own] for own, total in zip(weights, totals, strict=True)]

    def support(self) -> Sums:
        """Totals that are all positive if the evidence is possible. Factors without zeros play no part."""
        return self.structure.cache.get((self, "support"), self._totals, True)

    def totals(self) -> Sums:
        """The totals of the connected parts, whose product is the probability of the evidence."""
        return self.structure.cache.get((self, "totals"), self._totals, False)

    def marginals(self, scopes: tuple[Scope, ...]) -> Marginals:
        """The joint of each scope, all of unobserved variables, given that the evidence is possible."""
        return self.structure.cache.get((self, scopes), self.plan_marginals, scopes)

    def plan_marginals(self, scopes: Iterable[Scope]) -> Marginals:
        """Like `marginals`, for a caller that keeps the result itself."""
        problems = self.framer.cover(list(dict.fromkeys(scopes)))
        parts = [self._write(problem) for problem in problems]
        placed = [scope for part in parts for scope in part.scopes]
        sums = _sums(parts, list(map(parts[0].algebra.size, placed)), self._log_assignments(problems))
        return Marginals(sums, dict(zip(placed, sums.starts.tolist(), strict=True)))

    def plan_rows(self, scopes: Sequence[Scope], rows: int, max_bytes: int) -> Marginals:
        """For about so many rows of codes: the joints of distinct scopes, and then each part's total."""
        from ppl.core.contraction.layout import batch_size

        framer = Framer(self.structure, self.observed, self.weighted, rows)
        *problems, final = framer.cover(scopes)
        if (numbers := framer.needed(final.scopes)) != final.numbers:  # the totals need all the evidence
            final = framer.frame(numbers, final.scopes)
        parts = [self._write(problem, rows) for problem in (*problems, final)]
        parts[-1].outputs.extend(parts[-1].totals)
        placed = [scope for part in parts for scope in part.scopes]
        lengths = [*map(parts[0].algebra.size, placed), *[1] * len(parts[-1].totals)]
        batch = min(batch_size(part.outputs, rows) for part in parts)
        while True:
            sums = _sums(parts, lengths, self._log_assignments([*problems, final]), batch)
            if batch == 1 or 4 * sums.bytes_needed <= max_bytes:
                return Marginals(sums, dict(zip(placed, sums.starts.tolist(), strict=False)), batch)
            batch = max(1, batch // 8)

    def terms(self, problem: Problem, rows: int | None = None) -> tuple[Algebra, list[Term]]:
        """A term for each factor of the problem, in order, and then for the likelihoods on its variables."""
        from ppl.core.contraction.terms import Algebra

        if problem.elimination.cost == math.inf:
            raise too_large(f"more than {in_units(CEILING)} of memory")
        algebra, present = Algebra(self.structure.sizes, self.observed, rows), set(problem.elimination.order)
        terms = [algebra.factor(self.structure.factors[number]) for number in problem.numbers]
        places = enumerate(self.weighted, len(self.observed))
        return algebra, terms + [
            algebra.weights((variable,), at) for at, variable in places if variable in present
        ]

    def _write(self, problem: Problem, rows: int | None = None) -> _Written:
        from ppl.core.contraction.buckets import Tree

        algebra, terms = self.terms(problem, rows)
        probes = {scope: algebra.ones(scope) for scope in problem.scopes if len(scope) > 1}
        wanted = [scope[0] for scope in problem.scopes if len(scope) == 1]
        tree = Tree(algebra, [*terms, *probes.values()], problem.elimination.order, wanted)
        written = _Written(algebra, [], [], [(root, ()) for root in tree.roots or [algebra.ones(())]])
        for term, variables in tree.marginals():
            written.outputs.append((term, list(term.free)))
            written.scopes.extend(zip(variables))
        for scope, probe in probes.items():
            written.outputs.append((algebra.contract(probe, tree.outside(probe), probe.free), scope))
            written.scopes.append(scope)
        return written

    def _totals(self, support: bool) -> Sums:
        problem = self.framer.frame(self.with_zeros if support else self.framer.needed())
        part = self._write(problem)
        log_assignments = -math.inf if support else self._log_assignments([problem])
        return _sums([part._replace(outputs=part.totals)], [1] * len(part.totals), log_assignments)

    def _log_assignments(self, problems: Iterable[Problem]) -> float:
        sizes, conditional = self.structure.sizes, self.structure.conditional
        orders = (problem.elimination.order for problem in problems)
        return max(sum(math.log(sizes[v]) for v in order if v not in conditional) for order in orders)


def _sums(parts: Iterable[_Written], lengths: Sequence[int], log_assignments: float, batch: int = 1) -> Sums:
    from ppl.core.contraction.layout import make_plan
    from ppl.inference.exact.sums import Sums, log_floor

    plans = [make_plan(part.algebra, part.outputs, batch) for part in parts]
    return Sums(plans, lengths, log_floor(log_assignments))
