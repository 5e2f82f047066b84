"""The table that an intervention puts in a variable's place."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing, state_position
from ppl.networks.checks import States
from ppl.networks.nodes import Decision
from ppl.networks.table import Table


def mechanism(name: str, node: Table | Decision, value: Any) -> tuple[Table, bool]:
    """The table of `name` under do(name=value), and whether `value` is a constant."""
    states = node.states
    if isinstance(value, Table):
        if value.states == states:
            return value, False
        if sorted(map(str, value.states)) != sorted(map(str, states)) or value.probs.shape[-1:] != (
            len(states),
        ):
            raise ModelError(f"The new table of {name!r} must have a column for each of {listing(states)}.")
        columns = [state_position(name, value.states, state) for state in states]
        return Table(states, value.parents, value.probs[..., columns]), False
    if hasattr(value, "log_prob"):
        value = _masses(name, states, value)
    if isinstance(value, Mapping):
        placed = {state_position(name, states, state): mass for state, mass in value.items()}
        return Table(states, (), [placed.get(position, 0) for position in range(len(states))]), False
    if callable(value) and value not in states:
        if isinstance(node, Decision):
            raise ModelError(
                f"The decision {name!r} has no natural state to change. Give a state or a Table."
            )
        moves = [_certain(name, states, value(state)) for state in states]
        return Table(states, node.parents, node.probs @ np.array(moves)), False
    return Table(states, (), _certain(name, states, value)), True


def _certain(name: str, states: States, state: object) -> np.ndarray:
    return np.eye(1, len(states), state_position(name, states, state))[0]


def _masses(name: str, states: States, distribution: Any) -> dict[Any, float]:
    """A distribution's probabilities by state. Its values are matched as names, never taken as positions."""
    if distribution.states is not None:
        codes = {state: code for code, state in enumerate(distribution.states)}
    else:
        texts = {state: str(int(state) if isinstance(state, bool) else state) for state in states}
        codes = {state: int(text) for state, text in texts.items() if text.removeprefix("-").isdecimal()}
    if codes and distribution.shape == () and distribution.support.is_discrete:
        masses = np.exp(np.asarray(distribution.log_prob(np.array(list(codes.values())))))
        if abs(masses.sum() - 1) < 1e-6:
            return dict(zip(codes, masses.tolist(), strict=True))
    raise ModelError(
        f"do gives {name!r} a {type(distribution).__name__} that is not one distribution over its states "
        f"{listing(states)}. Give {{state: probability}} or `Categorical(probs, states=...)`."
    )
