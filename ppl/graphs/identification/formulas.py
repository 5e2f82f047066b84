"""Formulas in the distribution of the observed variables, simplified as they are built."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ppl.graphs.diagram import NOBODY, Diagram, Names

# Merging factors takes tests of separation, and shortens only formulas that someone could read.
_MOST_MERGED, _WIDEST_MERGED = 4, 10


@dataclass(frozen=True)
class Probability:
    """P(targets | given)."""

    targets: Names
    given: Names
    free: Names


@dataclass(frozen=True, eq=False)
class Sum:
    """`body` summed over `bound`. Equal sums of one `Calculus` are one object, so comparing is quick."""

    bound: Names
    body: Formula
    free: Names


Factor = Probability | Sum
Formula = Mapping[Factor, int]  # a product: the power of each factor, negative in the denominator


def probability(targets: Iterable[str], given: Iterable[str] = NOBODY) -> Formula:
    targets, given = frozenset(targets), frozenset(given)
    return {Probability(targets, given, targets | given): 1} if targets else {}


def product(above: Iterable[Formula], below: Iterable[Formula] = ()) -> Formula:
    """The product of the formulas `above` over that of those `below`. Equal factors cancel."""
    powers: dict[Factor, int] = defaultdict(int)
    for sign, formulas in (1, above), (-1, below):
        for formula in formulas:
            for factor, power in formula.items():
                powers[factor] += sign * power
    return {factor: power for factor, power in powers.items() if power}


def free_variables(formula: Iterable[Factor]) -> Names:
    return NOBODY.union(*[factor.free for factor in formula])


class Calculus:
    """Takes sums, using the rules of probability and the independences of `diagram`."""

    def __init__(self, diagram: Diagram) -> None:
        self.diagram = diagram
        self._sums: dict[tuple[Names, frozenset[tuple[Factor, int]]], Sum] = {}

    def total(self, bound: Names, formula: Formula) -> Formula:
        """Σ over `bound`, less each variable that can be summed away, as m in Σ_m P(y | m) P(m | x)."""
        if not bound:
            return formula
        bound, formula = _flattened(bound, formula)
        factors: dict[Factor, int] = {}
        users: dict[str, dict[Factor, None]] = {name: {} for name in self.diagram.ordered(bound)}

        def multiply(by: Formula) -> None:
            for factor, power in by.items():
                if power := power + factors.pop(factor, 0):
                    factors[factor] = power
                for name in factor.free & bound:
                    if power:
                        users[name][factor] = None
                    else:
                        del users[name][factor]

        multiply(formula)
        waiting = list(users)
        while waiting:
            name = waiting.pop()
            if not 0 < len(users.get(name, ())) <= _MOST_MERGED:
                continue
            used = [
                factor for factor in users[name] if isinstance(factor, Probability) and factors[factor] == 1
            ]
            if len(used) == len(users[name]) and (rest := self._without(name, used)) is not None:
                multiply(dict.fromkeys(used, -1))
                multiply(rest)
                del users[name]
                waiting += self.diagram.ordered(free_variables(used) & bound)
        return self._split(factors, users)

    def _without(self, name: str, factors: list[Probability]) -> Formula | None:
        """Σ over `name`, if the factors are the chain rule of one distribution and the result is no wider."""
        diagram, free = self.diagram, free_variables(factors)
        targets = NOBODY.union(*(factor.targets for factor in factors))
        if name not in targets or len(factors) == 1:
            return probability(targets - {name}, free - targets) if name in targets else None
        if len(free) > min(_WIDEST_MERGED, 1 + max(len(factor.free) for factor in factors)):
            return None
        known = free - targets
        for factor in sorted(factors, key=lambda factor: max(map(diagram.rank.__getitem__, factor.targets))):
            is_next = factor.given <= known and known.isdisjoint(factor.targets)
            if not (is_next and diagram.separated(factor.targets, known - factor.given, factor.given)):
                return None
            known |= factor.targets
        known, conditionals = free - targets, []
        for target in diagram.ordered(targets - {name}):
            conditionals.append(probability([target], known & diagram.reach([target], known)))
            known |= {target}
        return product(conditionals)

    def _split(self, factors: dict[Factor, int], users: dict[str, dict[Factor, None]]) -> Formula:
        """A sum for each group of factors that summed variables connect. The other factors stay outside."""
        sums: list[Formula] = []
        while users:
            name, waiting = users.popitem()
            bound, body = {name}, {}
            while waiting:
                factor, _ = waiting.popitem()
                if factor in factors:
                    body[factor] = factors.pop(factor)
                    for other in self.diagram.ordered(users.keys() & factor.free):
                        bound.add(other)
                        waiting.update(users.pop(other))
            key = frozenset(bound), frozenset(body.items())
            if key not in self._sums:
                self._sums[key] = Sum(key[0], body, free_variables(body) - bound)
            sums.append({self._sums[key]: 1})
        return product([factors, *sums])


def _flattened(bound: Names, formula: Formula) -> tuple[Names, Formula]:
    """Take in inner sums that depend on `bound`, unless that captures a variable or splits a ratio."""
    taken = set(free_variables(formula))
    clear = bound - free_variables(factor for factor, power in formula.items() if power < 0)
    parts: list[Formula] = []
    opened: set[str] = set()
    for factor, power in formula.items():
        if isinstance(factor, Sum) and power == 1 and factor.free & clear and taken.isdisjoint(factor.bound):
            taken |= factor.bound
            opened |= factor.bound
            parts.append(factor.body)
        else:
            parts.append({factor: power})
    return bound | opened, product(parts)
