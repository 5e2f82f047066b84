"""What follows a term's bar, as interventions, evidence and other conditions."""

from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.records import at
from ppl.inference.arguments import parameters
from ppl.networks import Network
from ppl.queries.binding import Scope, as_number
from ppl.queries.operators import apply
from ppl.queries.quantities import Quantity
from ppl.results import Variable
from ppl.syntax.query import Counterfactual, Expression, Index, Setting, Word


def is_counterfactual(node: Any) -> bool:
    """Whether an expression, or a tuple of them, speaks of another world."""
    return isinstance(node, Counterfactual) or (isinstance(node, tuple) and any(map(is_counterfactual, node)))


def literal(model: Any, name: str, text: str) -> Hashable:
    """What `text` gives to a site or argument. Sites read text themselves, so 01 can still be a state."""
    number = as_number(text)
    if number is None or isinstance(model, Network):
        return text
    return number if str(number) == text or name in parameters(model) else text


def interventions(scope: Scope, settings: Collection[Setting]) -> dict[str, Any]:
    """The `do=` that some settings stand for. A name that is no site may be an argument of the model."""
    whole: dict[str, Any] = {}
    parts: dict[str, dict[int, Any]] = {}
    for target, node in settings:
        site = scope.elements(target)
        if site is not None:
            variable = site.variable
        elif isinstance(target, Word):
            variable = Variable(target.text)
        else:
            scope.quantity(target)
            raise ModelError("do(...) sets a site, or some of its elements, as in do(x=1, z[0]=2).")
        name, value = variable.name, None if node is None else _setting(scope, variable, node)
        if value is None:
            raise ModelError(f"do(...) must set {name!r} to a state or a number, as in do({name}=1).")
        positions = site.positions.ravel().tolist() if site and isinstance(target, Index) else None
        if name in whole or (name in parts and (positions is None or parts[name].keys() & positions)):
            raise ModelError(f"do(...) sets {name!r} twice. Give it one value.")
        if positions is None:
            whole[name] = value
        else:
            parts.setdefault(name, {}).update(dict.fromkeys(positions, value))
    for name, part in parts.items():
        whole[name] = at(np.unravel_index(list(part), scope.variables[name].shape), list(part.values()))
    return whole


def _setting(scope: Scope, variable: Variable, node: Expression) -> Any:
    is_label = isinstance(node, Word) and node.reading is None and as_number(node.text) is None
    if variable.name not in scope.variables and isinstance(node, Word) and is_label:
        return node.text
    return scope.value(variable, node)


def split_conditions(
    scope: Scope, conditions: Collection[Expression], settled: Collection[str]
) -> tuple[dict[str, Hashable], list[Expression]]:
    """The equalities that can be evidence, and the rest. A site that is `settled` can take no more."""
    evidence: dict[str, Hashable] = {}
    rest = []
    for condition in conditions:
        name, value = scope.assignment(condition) or ("", None)
        if value is None or name in evidence or name in settled or scope.variables[name].observed:
            rest.append(condition)
        else:
            evidence[name] = value
    return evidence, rest


def conjunction(scope: Scope, conditions: Collection[Expression]) -> Quantity | None:
    if not conditions:
        return None
    event = apply("and", [scope.event(condition) for condition in conditions])
    if event.shape:
        raise ModelError(
            f"A condition must be true or false as a whole, but this one has shape {event.shape}. "
            "Pick an element, as in z[0]=1, or write all(z=1) or any(z=1)."
        )
    return event
