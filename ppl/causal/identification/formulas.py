"""Formulas in the distribution of the observed variables, simplified as they are built."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ppl.graphs.diagram import NOBODY, Diagram, Names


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

    def total(self, bound: Names, formula: Formula, *, merging: bool = False) -> Formula:
        """Σ over `bound`. With `merging`, Σ_m P(y | m) P(m | x) becomes P(y | x) where the diagram allows."""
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
            if not 0 < len(users.get(name, ())) <= 1 + merging:
                continue
            used = list(users[name])
            if any(factors[factor] != 1 for factor in used):
                continue
            joint = used[0] if len(used) == 1 else self._joint(name, *used) or self._joint(name, *used[::-1])
            if isinstance(joint, Probability) and name in joint.targets:
                multiply(dict.fromkeys(used, -1))
                multiply(probability(joint.targets - {name}, joint.given))
                del users[name]
                waiting += self.diagram.ordered(joint.free & bound)
        return self._split(factors, users)

    def _joint(self, name: str, first: Factor, second: Factor) -> Probability | None:
        """The product of two probabilities as one, if it is no wider than they are once `name` is gone."""
        if isinstance(first, Sum) or isinstance(second, Sum) or not second.targets.isdisjoint(first.free):
            return None
        targets, free = first.targets | second.targets, first.free | second.free
        given, separated = free - targets, self.diagram.separated
        if (
            first.targets == {name}
            and len(free) - 1 <= max(len(first.free), len(second.free))
            and separated(first.targets, given - first.given, first.given)
            and separated(second.targets, free - second.free, second.given)
        ):
            return Probability(targets, given, free)
        return None

    def _split(self, factors: dict[Factor, int], users: dict[str, dict[Factor, None]]) -> Formula:
        """A sum for each group of factors that summed variables connect. The other factors stay outside."""
        sums = []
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
    """Take in the inner sums that depend on `bound`, unless that would capture a variable or split a ratio."""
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
