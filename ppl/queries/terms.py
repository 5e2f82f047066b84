"""The value of one term: a probability, a marginal or an expectation."""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from ppl.core.errors import DataError, ImpossibleEvidence, ModelError
from ppl.queries.binding import Scope
from ppl.queries.clauses import split_conditions
from ppl.queries.expectations import ABSENT, World
from ppl.queries.operators import apply
from ppl.queries.quantities import Constant, Elements, Quantity
from ppl.results.posterior import Marginal
from ppl.syntax.query import Expression, Term

_MOST_LISTED_CASES = 2**16
_MOST_JOINT_CASES = 16  # beyond this, one more pass over the model costs less than the joint table


def term_value(world: World, term: Term) -> Any:
    """The answer for the term's targets, in a world that has its conditions already."""
    scope = Scope(world.posterior.variables)
    if term.kind == "P" and world.condition is None:
        names = [name for target in term.targets if (name := scope.name(target)) is not None]
        if len(names) == len(term.targets):
            return world.posterior.marginal(*names)
        assignment = scope.assignment(term.targets[0]) if len(term.targets) == 1 else None
        if assignment and scope.variables[assignment.name].values is not None:
            return world.posterior.marginal(assignment.name).get(assignment.value, 0.0)
    quantities = [scope.target(target) for target in term.targets]
    if term.kind == "E":
        return world.expectation(scope.subject(term.targets[0]))
    if all(quantity.is_event for quantity in quantities):
        return _probability(world, scope, term.targets)
    require_no_events(quantities)
    return _marginal(world, quantities)


def require_no_events(quantities: Sequence[Quantity]) -> None:
    if any(quantity.is_event for quantity in quantities):
        raise ModelError("Give a value to every site before the '|', or to none: P(a=x, b=y) or P(a, b).")


def _probability(world: World, scope: Scope, targets: Sequence[Expression]) -> Any:
    """Many equalities become evidence, whose probability takes one pass however many they are."""
    evidence, rest = split_conditions(scope, targets, settled=())
    cases = math.prod(len(scope.variables[name].values or ()) for name in evidence)
    if cases > _MOST_JOINT_CASES and world.is_exact:
        # Not every posterior takes every finding, and the joint is right anyway.
        with suppress(ModelError, DataError):
            try:
                narrowed = world.posterior.update(given=evidence)
            except ImpossibleEvidence:
                return world.expectation(Constant(0))
            chance = np.exp(narrowed.log_evidence - world.posterior.log_evidence)
            events = [scope.event(target) for target in rest]
            if world.condition:
                events.append(world.condition)
                world.expectation(Constant(0))  # raises if the condition is impossible
                chance /= World(world.posterior).expectation(world.condition)
            if events:
                chance = chance * World(narrowed).expectation(apply("and", events))
            return np.minimum(chance, 1)
    return world.expectation(apply("and", [scope.event(target) for target in targets]))


def _marginal(world: World, quantities: list[Quantity]) -> Marginal:
    """Keyed by tuples for several quantities. Impossible states are listed too, unless they are very many."""
    shape = apply("max", [*quantities, Constant(0)]).shape
    table: dict[Any, Any] = {}
    for index in np.ndindex(shape):
        for case, chance in world.distribution([each.at(shape, index) for each in quantities]).items():
            table.setdefault(case, np.zeros(shape))[index] = chance
    listed = listed_values(quantities)
    if math.prod(map(len, listed)) <= _MOST_LISTED_CASES:
        table = {case: np.zeros(shape) for case in product(*listed)} | table
    return {key_of(quantities, case): p if shape else float(p) for case, p in sorted(table.items())}


def listed_values(quantities: Sequence[Quantity]) -> list[tuple[float, ...]]:
    return [(each.variable.values or ()) if isinstance(each, Elements) else () for each in quantities]


def key_of(quantities: Sequence[Quantity], case: Sequence[float]) -> Hashable:
    """How a marginal names the case in which the quantities have these values."""
    states = tuple(map(_state, quantities, case))
    return states if len(states) > 1 else states[0]


def _state(quantity: Quantity, value: float) -> Hashable:
    if value == ABSENT:
        return None
    if isinstance(quantity, Elements) and quantity.variable.states is not None:
        return quantity.variable.states[int(value)]
    return int(value) if float(value).is_integer() else value
