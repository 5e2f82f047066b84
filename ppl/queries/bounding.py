"""Bounds on a term, from a twin network's tables or from a twin program's draws."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.causal.counterfactuals.networks import TwinNetwork
from ppl.core.errors import ModelError
from ppl.core.records import Bounds
from ppl.inference.ancestral import network_variables
from ppl.queries.binding import Scope
from ppl.queries.clauses import conjunction
from ppl.queries.expectations import World
from ppl.queries.operators import apply
from ppl.queries.quantities import Applied, Constant, Elements, Quantity, Reduced
from ppl.queries.terms import key_of, listed_values, require_no_events
from ppl.syntax.query import Term

if TYPE_CHECKING:
    from ppl.causal.counterfactuals.draws import Envelope

Arrays = Mapping[str, np.ndarray]
_TRUE = Constant(1)


def by_tables(twin: TwinNetwork, term: Term) -> Any:
    scope = Scope(network_variables(twin.model))
    condition = conjunction(scope, term.conditions)

    def measure(quantity: Quantity, codes: Arrays) -> tuple[np.ndarray, np.ndarray]:
        ones = np.ones(len(next(iter(codes.values()))))
        values, holds = (
            q.evaluate(lambda leaf: codes[leaf.variable.name]) for q in (quantity, condition or _TRUE)
        )
        return values * ones, holds * ones > 0

    def bound(asked: Sequence[Quantity]) -> list[Bounds]:
        return twin.bounds([partial(measure, quantity) for quantity in asked], condition is not None)

    return _each(scope, term, bound)


def by_draws(envelope: Envelope, term: Term) -> Any:
    from ppl.causal.counterfactuals.draws import mixes_elements

    scope, kept = Scope(envelope.posterior.variables), np.ones(len(envelope.keys), bool)

    def moved(quantity: Quantity) -> list[Elements]:
        return [leaf for leaf in quantity.leaves() if leaf.variable.name in envelope.moved]

    if condition := conjunction(scope, term.conditions):
        for leaf in moved(condition):
            raise ModelError(
                f"A condition on {leaf.variable.name!r}, which has no mechanism, can be bounded only if "
                "every site is finite. Ask for the joint probability, or write the noise as a site."
            )
        World(envelope.posterior, condition).expectation(_TRUE)  # checks that enough draws meet it
        kept = _evaluate(condition, envelope.posterior.arrays) > 0

    def bound(quantity: Quantity) -> Bounds:
        arrays = [leaf for leaf in moved(quantity) if leaf.variable.axes]
        for leaf in arrays:
            if not np.array_equal(leaf.positions, arrays[0].positions) or _is_reduced(leaf, quantity):
                raise mixes_elements(leaf.variable.name)
        names = [leaf.variable.name for leaf in quantity.leaves()]
        return envelope.bounds(
            names, arrays[0].positions if arrays else 0, partial(_evaluate, quantity), kept
        )

    return _each(scope, term, lambda asked: list(map(bound, asked)))


def _each(scope: Scope, term: Term, bound: Callable[[Sequence[Quantity]], Sequence[Bounds]]) -> Any:
    """Bounds on an expectation, on a probability, or on each entry of a marginal."""
    if term.kind == "E":
        return bound([scope.subject(term.targets[0])])[0]
    quantities = [scope.target(target) for target in term.targets]
    if all(quantity.is_event for quantity in quantities):
        return bound([apply("and", quantities)])[0]
    require_no_events(quantities)
    if not all(listed := listed_values(quantities)):
        raise ModelError("A table of bounds needs sites with listed states. Name a value, as in P(y[x=1]=1).")
    cases = list(product(*listed))
    events = [
        apply(
            "and", [apply("=", [each, Constant(value)]) for each, value in zip(quantities, case, strict=True)]
        )
        for case in cases
    ]
    return {key_of(quantities, case): each for case, each in zip(cases, bound(events), strict=True)}


def _evaluate(quantity: Quantity, arrays: Arrays) -> np.ndarray:
    def lookup(leaf: Elements) -> np.ndarray:
        draws = arrays[leaf.variable.name]
        return draws.reshape(draws.shape[0] * draws.shape[1], -1).T[leaf.positions]

    return quantity.evaluate(lookup)


def _is_reduced(leaf: Elements, quantity: Quantity) -> bool:
    """Whether a reduction joins several elements of the leaf."""
    if isinstance(quantity, Reduced):
        return bool(quantity.operand.shape) and leaf in quantity.leaves()
    return isinstance(quantity, Applied) and any(_is_reduced(leaf, each) for each in quantity.operands)
