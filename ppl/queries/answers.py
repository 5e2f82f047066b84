"""`ppl.query`: the value of each term, and the arithmetic between them."""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from ppl.core.errors import DataError, ImpossibleEvidence, ModelError
from ppl.queries.binding import Scope, as_number
from ppl.queries.clauses import read_query, split_conditions
from ppl.queries.expectations import ABSENT, World
from ppl.queries.operators import apply
from ppl.queries.quantities import Constant, Elements, Quantity, fixed_value
from ppl.queries.worlds import ModelSource, PosteriorSource, Source
from ppl.results import Posterior
from ppl.results.posterior import Assignments, Marginal
from ppl.syntax.query import Expression, Operation, Term, Word

_MOST_LISTED_CASES = 2**16
_MOST_JOINT_CASES = 16  # beyond this, one more pass over the model costs less than the joint table


def query(
    model: Any,
    text: str,
    data: Any = None,
    *,
    given: Assignments | None = None,
    do: Assignments | None = None,
    engine: Any = None,
    seed: int | None = None,
) -> Any:
    """Answer `P(a=x | b=y, do(c=z))`, `E[y]` or arithmetic on such terms, for a model or a posterior.

    The answer is a float, an array for a site with axes, or `{state: probability}` for `P(a)`. `given` and
    `do` hold for every term. All terms share one seed, 0 by default, so that differences are paired.
    """
    expression = read_query(text)
    source: Source
    if not isinstance(model, Posterior):
        source = ModelSource(model, data, given or {}, do or {}, engine=engine, seed=seed or 0)
    elif given or engine is not None or seed is not None:
        raise ModelError(
            "`given`, `engine` and `seed` are for models. Put a condition after the query's '|'."
        )
    else:
        source = PosteriorSource(model if data is None else model.predict(data), {}, do or {})
    answer = _term(source, expression) if isinstance(expression, Term) else _arithmetic(source, expression)
    if isinstance(answer, dict):
        return answer
    if isinstance(answer, np.ndarray) and answer.ndim:
        return answer
    if math.isnan(answer):
        raise ModelError(
            f"{text!r} is undefined. "
            "It holds 0/0, the log of a negative number, or a site that some runs lack. "
            "Narrow it with a condition, as in E[log(x) | x > 0]."
        )
    return float(answer)


def _arithmetic(source: Source, expression: Expression) -> Any:
    def quantity(node: Expression) -> Quantity:
        match node:
            case Operation(operator, operands):
                return apply(operator, [quantity(operand) for operand in operands])
            case Word(text, quoted=False) if (number := as_number(text)) is not None:
                return Constant(number)
            case Term() if not isinstance(answer := _term(source, node), dict):
                return Constant(answer)
            case Term():
                raise ModelError("Arithmetic needs numbers, but P(a) is a table. Name a state, as in P(a=x).")
        raise ModelError("A query is made of terms and numbers. Write a site inside P(...) or E[...].")

    return fixed_value(quantity(expression))


def _term(source: Source, term: Term) -> Any:
    world = source.world(term)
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
    if any(quantity.is_event for quantity in quantities):
        raise ModelError("Give a value to every site before the '|', or to none: P(a=x, b=y) or P(a, b).")
    return _marginal(world, quantities)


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
    listed = [(each.variable.values or ()) if isinstance(each, Elements) else () for each in quantities]
    if math.prod(map(len, listed)) <= _MOST_LISTED_CASES:
        table = {case: np.zeros(shape) for case in product(*listed)} | table
    keyed = {tuple(map(_state, quantities, case)): chances for case, chances in sorted(table.items())}
    return {key if len(key) > 1 else key[0]: p if shape else float(p) for key, p in keyed.items()}


def _state(quantity: Quantity, value: float) -> Hashable:
    if value == ABSENT:
        return None
    if isinstance(quantity, Elements) and quantity.variable.states is not None:
        return quantity.variable.states[int(value)]
    return int(value) if float(value).is_integer() else value
