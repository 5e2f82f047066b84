"""Terms that speak of other worlds: answered on a twin model, or bounded where it states no mechanism."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.causal.counterfactuals.networks import TwinNetwork
from ppl.core.errors import ModelError
from ppl.core.records import Bounds
from ppl.decisions.solving import answering_for
from ppl.inference.ancestral import network_variables
from ppl.networks import Network
from ppl.queries.binding import Scope, as_number
from ppl.queries.clauses import conjunction, is_counterfactual
from ppl.queries.expectations import World
from ppl.queries.intervals import combine, settled
from ppl.queries.lifting import Lifting
from ppl.queries.operators import apply
from ppl.queries.quantities import Constant, Elements, Quantity
from ppl.queries.terms import require_no_events, state_of, term_value
from ppl.queries.worlds import ModelSource, Situation, Source
from ppl.syntax.query import Counterfactual, Expression, Operation, Term, Word

if TYPE_CHECKING:
    from ppl.causal.counterfactuals.draws import Envelope

Arrays = Mapping[str, np.ndarray]


def counterfactual_value(source: Source, term: Term) -> Any:
    factual = tuple(node for node in term.conditions if not is_counterfactual(node))
    situation = source.situation(Term(term.kind, (), factual, term.settings))
    conditions = (*situation.conditions, *filter(is_counterfactual, term.conditions))
    term, problem = Term(term.kind, term.targets, conditions, ()), situation.problem
    if not isinstance(problem.model, Network):
        return _of_program(source.scope, situation, term)
    return _of_network(answering_for(problem, ()).edited, source.scope, situation, term)


def _of_network(network: Network, scope: Scope, situation: Situation, term: Term) -> Any:
    twin = TwinNetwork(network)
    term = Lifting(scope, twin.place).term(term)
    answering_for(situation.problem, twin.needed.intersection(network.variables))
    if twin.is_identified:
        answer = _ask(twin.model, term, situation)
        return answer if twin.states_mechanism else _collapsed(answer)
    scope = Scope(network_variables(twin.model))
    condition = conjunction(scope, term.conditions)

    def measure(quantity: Quantity, codes: Arrays) -> tuple[np.ndarray, np.ndarray]:
        values, kept, _ = np.broadcast_arrays(
            *(
                each.evaluate(lambda leaf: codes[leaf.variable.name])
                for each in (quantity, condition or _TRUE)
            ),
            next(iter(codes.values())),
        )
        return values, kept > 0

    return _bounded(
        scope, term, lambda asked: twin.bounds([partial(measure, q) for q in asked], bool(condition))
    )


def _of_program(scope: Scope, situation: Situation, term: Term) -> Any:
    from ppl.causal.counterfactuals.branching import TwinRuns
    from ppl.causal.counterfactuals.draws import Envelope, continued
    from ppl.causal.counterfactuals.programs import TwinProgram
    from ppl.causal.counterfactuals.tables import as_network, probed_network
    from ppl.program import RandomControlFlow

    try:
        twin = TwinProgram(situation.problem)
    except RandomControlFlow:
        runs = TwinRuns(situation.problem)
        lifted = Lifting(scope, runs.place).term(term)
        if (network := probed_network(situation.problem, runs.worlds)) is not None:
            return _of_network(network, scope, situation, term)
        return _ask(runs.model, lifted, situation)
    lifted = (lifting := Lifting(scope, twin.place)).term(term)
    answering_for(situation.problem, twin.needed)
    if twin.is_identified:
        if situation.is_fitted and not World(situation.posterior()).is_exact:
            posterior = continued(twin, situation.posterior()).posterior()
            answer = term_value(
                World(posterior, conjunction(Scope(posterior.variables), lifted.conditions)), lifted
            )
        else:
            answer = _ask(twin.model, lifted, situation)
        return answer if twin.states_mechanism else _collapsed(answer)
    if (network := as_network(twin, lifting.names)) is not None:
        return _of_network(network, scope, situation, term)
    if term.kind == "E" and (linear := _linear(scope, term.targets[0])) is not None:
        parts = [
            _number(node)
            if _number(node) is not None
            else _of_program(scope, situation, term._replace(targets=(node,)))
            for node in linear.operands
        ]
        return settled(combine(linear.operator, parts))
    envelope = Envelope(twin, situation.posterior())
    scope = Scope(envelope.drawn.variables)
    bound = partial(_within, envelope, conjunction(scope, lifted.conditions))
    return _bounded(scope, lifted, lambda asked: list(map(bound, asked)))


def _ask(model: Any, term: Term, situation: Situation) -> Any:
    problem = situation.problem
    return term_value(
        ModelSource(model, None, {}, {}, engine=problem.engine, seed=problem.seed).world(term), term
    )


def _collapsed(answer: Any) -> Any:
    if isinstance(answer, dict):
        return {state: Bounds(chance, chance) for state, chance in answer.items()}
    return Bounds(answer, answer)


def _bounded(scope: Scope, term: Term, bound: Callable[[Sequence[Quantity]], Sequence[Bounds]]) -> Any:
    """Bounds on an expectation, on a probability, or on each entry of a marginal."""
    if term.kind == "E":
        return bound([scope.subject(term.targets[0])])[0]
    quantities = [scope.target(target) for target in term.targets]
    if all(quantity.is_event for quantity in quantities):
        return bound([apply("and", quantities)])[0]
    require_no_events(quantities)
    listed = [(each.variable.values or ()) if isinstance(each, Elements) else () for each in quantities]
    if not all(listed):
        raise ModelError("A table of bounds needs sites with listed states. Name a value, as in P(y[x=1]=1).")
    cases = list(product(*listed))
    events = [
        apply(
            "and", [apply("=", [each, Constant(value)]) for each, value in zip(quantities, case, strict=True)]
        )
        for case in cases
    ]
    keys = [tuple(map(state_of, quantities, case)) for case in cases]
    return {key if len(key) > 1 else key[0]: each for key, each in zip(keys, bound(events), strict=True)}


def _within(envelope: Envelope, condition: Quantity | None, quantity: Quantity) -> Bounds:
    from ppl.causal.counterfactuals.draws import mixes_elements

    def evaluate(quantity: Quantity, arrays: Arrays) -> np.ndarray:
        def lookup(leaf: Elements) -> np.ndarray:
            draws = arrays[leaf.variable.name]
            return draws.reshape(draws.shape[0] * draws.shape[1], -1).T[leaf.positions]

        return quantity.evaluate(lookup)

    kept = np.ones(len(envelope.draws.seeds), bool)
    if condition:
        if moved := [
            leaf.variable.name for leaf in condition.leaves() if leaf.variable.name in envelope.moved
        ]:
            raise ModelError(
                f"A condition on {moved[0]!r}, which has no mechanism, can be bounded only if every site is "
                "finite. Ask for the joint probability instead, or write the noise as a site of its own."
            )
        World(envelope.drawn, condition).expectation(_TRUE)  # checks that enough draws meet it
        kept = evaluate(condition, envelope.drawn.arrays) > 0
    arrays = [
        leaf for leaf in quantity.leaves() if leaf.variable.name in envelope.moved and leaf.variable.axes
    ]
    for leaf in arrays:
        if not (np.array_equal(leaf.positions, arrays[0].positions) and _keeps_apart(quantity, leaf)):
            raise mixes_elements(leaf.variable.name)
    names = [leaf.variable.name for leaf in quantity.leaves()]
    return envelope.bounds(names, arrays[0].positions if arrays else 0, partial(evaluate, quantity), kept)


def _keeps_apart(quantity: Quantity, leaf: Elements) -> bool:
    """Whether no reduction joins the leaf's elements."""
    if hasattr(quantity, "operand"):
        return leaf.positions.size == 1 or all(each is not leaf for each in quantity.leaves())
    return all(_keeps_apart(operand, leaf) for operand in getattr(quantity, "operands", ()))


def _linear(scope: Scope, node: Expression) -> Operation | None:
    """The node as an operation that commutes with an expectation, if it is one."""
    if isinstance(node, Counterfactual) and (inner := _linear(scope, node.base)) is not None:
        parts = (
            each if _number(each) is not None else Counterfactual(each, node.settings)
            for each in inner.operands
        )
        return Operation(inner.operator, tuple(parts))
    if not isinstance(node, Operation) or scope.name(node):
        return None
    is_scaled = node.operator in ("*", "/") and _number(node.operands[1]) is not None
    is_scaled |= node.operator == "*" and _number(node.operands[0]) is not None
    return node if is_scaled or node.operator in ("+", "-", "negative", "mean", "sum") else None


def _number(node: Expression) -> float | None:
    return as_number(node.text) if isinstance(node, Word) and not node.quoted else None


_TRUE = Constant(1)
