"""Maximum expected utility by variable elimination, from the last decision back to the first.

Probabilities multiply and are kept as logarithms. Utilities add, and are kept as conditional expectations,
each over its own variables, so a long sequence of decisions costs no more than its tables.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ppl.core.contraction.layout import make_plan
from ppl.core.contraction.semirings import LOG_SUM, SUM, Semiring
from ppl.core.contraction.terms import Algebra, Term
from ppl.core.factors import Factor
from ppl.graphs.elimination import find_elimination
from ppl.inference.exact.limits import require_memory

Scope = tuple[int, ...]


class Step(NamedTuple):
    """A decision, and the chance variables that are first known when it is made."""

    decision: int
    seen: Scope


class Choice(NamedTuple):
    """The utility that a decision still affects, by the states of `scope` and then by option."""

    scope: Scope
    values: np.ndarray
    constraints: list[Factor]  # probabilities over what is known, whose zeros are states that cannot occur


def maximise(
    sizes: Sequence[int], factors: Iterable[Factor], utilities: Iterable[Factor], steps: Sequence[Step]
) -> tuple[float, list[Choice]]:
    """The highest expected utility, or NaN if the factors rule out everything, and each step's table."""
    tables = _Tables(sizes, factors, utilities)
    hidden = {*tables.chances.holders, *tables.payoffs.holders}
    hidden -= {variable for step in steps for variable in (step.decision, *step.seen)}
    choices = []
    with np.errstate(divide="ignore", invalid="ignore"):
        tables.average(hidden)
        for step in reversed(steps):
            choices.append(tables.choose(step.decision))
            tables.average(set(step.seen))
    is_possible = all(factor.allowed().table for factor in tables.chances.constants)
    total = sum(float(factor.table) for factor in tables.payoffs.constants)
    return total if is_possible else np.nan, choices[::-1]


class _Pool:
    """Tables, each found by any of its variables."""

    def __init__(self, factors: Iterable[Factor]) -> None:
        self.holders: dict[int, dict[int, Factor]] = defaultdict(dict)
        self.constants: list[Factor] = []
        for factor in factors:
            self.put(factor)

    def put(self, factor: Factor) -> None:
        if not factor.scope:
            self.constants.append(factor)
        for variable in factor.scope:
            self.holders[variable][id(factor)] = factor

    def over(self, variables: Iterable[int]) -> list[Factor]:
        return list(
            {key: factor for each in variables for key, factor in self.holders[each].items()}.values()
        )

    def take(self, factors: list[Factor]) -> list[Factor]:
        for factor in factors:
            for variable in factor.scope:
                del self.holders[variable][id(factor)]
        return factors


class _Tables:
    def __init__(self, sizes: Sequence[int], factors: Iterable[Factor], utilities: Iterable[Factor]) -> None:
        self.sizes, self.chances, self.payoffs = sizes, _Pool(factors), _Pool(utilities)

    def average(self, variables: set[int]) -> None:
        scopes = [factor.scope for factor in self.chances.over(variables) + self.payoffs.over(variables)]
        others = {variable for scope in scopes for variable in scope} - variables
        for variable in find_elimination(scopes, self.sizes, last=others).order if scopes else ():
            if variable in variables:
                self._sum_out(variable)

    def choose(self, decision: int) -> Choice:
        chances, payoffs = self._take(decision)
        if chances:  # together they do not vary with the decision, since it causes nothing that is left
            scope, joint = self._product(chances, decision)
            self.chances.put(Factor(scope, joint.max(-1), log=True))
        scope = _others(payoffs, decision)
        shape = [self.sizes[variable] for variable in (*scope, decision)]
        require_memory(24 * np.prod(shape, dtype=float), None)
        values = sum((payoff.aligned((*scope, decision)) for payoff in payoffs), np.zeros(shape))
        self._put_utility(scope, values.max(-1))
        return Choice(scope, values, self.chances.over(scope))

    def _sum_out(self, variable: int) -> None:
        chances, payoffs = self._take(variable)
        if len(chances) == 1 and chances[0].child == variable:
            (conditional,) = chances
        else:
            scope, joint = self._product(chances, variable)
            total = np.logaddexp.reduce(joint, -1, keepdims=True)
            self.chances.put(Factor(scope, total[..., 0], log=True))
            conditional = Factor((*scope, variable), np.nan_to_num(np.exp(joint - total)))
        for payoff in payoffs:
            algebra, scope = Algebra(self.sizes, ()), _others([conditional, payoff], variable)
            term = algebra.contract(algebra.factor(conditional), algebra.factor(payoff), frozenset(scope))
            self._put_utility(scope, _run(algebra, term, scope, SUM))

    def _product(self, factors: Sequence[Factor], last: int) -> tuple[Scope, np.ndarray]:
        algebra, scope = Algebra(self.sizes, ()), _others(factors, last)
        terms = sorted([algebra.ones((last,)), *map(algebra.factor, factors)], key=lambda term: term.size)
        term = reduce(lambda a, b: algebra.contract(a, b, a.free | b.free), terms)
        return scope, _run(algebra, term, (*scope, last), LOG_SUM)

    def _put_utility(self, scope: Scope, table: np.ndarray) -> None:
        """One over the same variables is added in, which keeps their number from growing."""
        alike = self.payoffs.take([other for other in self.payoffs.over(scope[:1]) if other.scope == scope])
        self.payoffs.put(Factor(scope, sum((other.table for other in alike), table)))

    def _take(self, variable: int) -> list[list[Factor]]:
        return [pool.take(pool.over([variable])) for pool in (self.chances, self.payoffs)]


def _others(factors: Iterable[Factor], variable: int) -> Scope:
    return tuple(sorted({each for factor in factors for each in factor.scope} - {variable}))


def _run(algebra: Algebra, term: Term, order: Scope, semiring: Semiring) -> np.ndarray:
    require_memory(32 * term.size, None)
    (table,) = make_plan(algebra, [(term, order)]).run([], semiring)
    return table.reshape([algebra.sizes[variable] for variable in order])
