"""Terms that speak of other worlds: answered on a twin model, or bounded where it states no mechanism."""

from typing import Any

from ppl.causal.counterfactuals.networks import TwinNetwork
from ppl.core.records import Bounds
from ppl.decisions.solving import answering_for
from ppl.networks import Network
from ppl.queries.binding import Scope, bare_number
from ppl.queries.bounding import by_draws, by_tables
from ppl.queries.clauses import conjunction, is_counterfactual
from ppl.queries.expectations import World
from ppl.queries.intervals import combine, settled
from ppl.queries.lifting import Lifting
from ppl.queries.terms import term_value
from ppl.queries.worlds import ModelSource, Situation, Source
from ppl.syntax.query import Counterfactual, Expression, Operation, Term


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
    return by_tables(twin, term)


def _of_program(scope: Scope, situation: Situation, term: Term) -> Any:
    from ppl.causal.counterfactuals.draws import Continuation, Envelope
    from ppl.causal.counterfactuals.programs import TwinProgram
    from ppl.causal.counterfactuals.tables import as_network
    from ppl.program import RandomControlFlow

    try:
        twin = TwinProgram(situation.problem)
    except RandomControlFlow:
        return _of_branching(scope, situation, term)
    lifted = (lifting := Lifting(scope, twin.place)).term(term)
    answering_for(situation.problem, twin.needed)
    if twin.is_identified:
        if situation.is_fitted and not World(situation.posterior()).is_exact:
            posterior = Continuation(twin, situation.posterior()).posterior
            condition = conjunction(Scope(posterior.variables), lifted.conditions)
            answer = term_value(World(posterior, condition), lifted)
        else:
            answer = _ask(twin.model, lifted, situation)
        return answer if twin.states_mechanism else _collapsed(answer)
    if not situation.needs_draws and (network := as_network(twin, lifting.names)) is not None:
        return _of_network(network, scope, situation, term)
    if term.kind != "E" or (linear := _linear(scope, term.targets[0])) is None:
        return by_draws(Envelope(twin, situation.posterior()), lifted)

    def part(node: Expression) -> Any:
        number = bare_number(node)
        return _of_program(scope, situation, term._replace(targets=(node,))) if number is None else number

    return settled(combine(linear.operator, list(map(part, linear.operands))))


def _of_branching(scope: Scope, situation: Situation, term: Term) -> Any:
    from ppl.causal.counterfactuals.branching import TwinRuns
    from ppl.causal.counterfactuals.tables import probed_network

    twin = TwinRuns(situation.problem)
    lifted = Lifting(scope, twin.place).term(term)
    network = probed_network(situation.problem, twin.worlds)
    return (
        _ask(twin.model, lifted, situation)
        if network is None
        else _of_network(network, scope, situation, term)
    )


def _ask(model: Any, term: Term, situation: Situation) -> Any:
    source = ModelSource(model, None, {}, {}, engine=situation.problem.engine, seed=situation.problem.seed)
    return term_value(source.world(term), term)


def _collapsed(answer: Any) -> Any:
    if isinstance(answer, dict):
        return {state: Bounds(chance, chance) for state, chance in answer.items()}
    return Bounds(answer, answer)


def _linear(scope: Scope, node: Expression) -> Operation | None:
    """The node as an operation that commutes with an expectation, if it is one."""
    if isinstance(node, Counterfactual) and (inner := _linear(scope, node.base)) is not None:
        parts = (
            each if bare_number(each) is not None else Counterfactual(each, node.settings)
            for each in inner.operands
        )
        return Operation(inner.operator, tuple(parts))
    if not isinstance(node, Operation) or scope.name(node):
        return None
    is_scaled = node.operator in ("*", "/") and bare_number(node.operands[1]) is not None
    is_scaled |= node.operator == "*" and bare_number(node.operands[0]) is not None
    return node if is_scaled or node.operator in ("+", "-", "negative", "mean", "sum") else None
