"""The parts of a network that are not conditional distributions."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from ppl.core.records import Frozen
from ppl.networks.checks import NodeError, States, as_names, as_states, check_shape, frozen


class Decision(Frozen):
    """A choice among `states`, made knowing `parents`."""

    states: States
    parents: tuple[str, ...]

    def __init__(self, states: Iterable[Hashable], parents: Iterable[str] = ()) -> None:
        vars(self).update(states=as_states(states), parents=as_names(parents))

    def checked(self, name: str, parents: Sequence[tuple[str, States]]) -> Self:
        return self


class Utility(Frozen):
    """A payoff, with an axis of `values` for each parent. The utilities of a diagram add up."""

    parents: tuple[str, ...]
    values: np.ndarray
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, parents: Iterable[str], values: Any) -> None:
        vars(self).update(parents=as_names(parents), values=frozen(values))

    def checked(self, name: str, parents: Sequence[tuple[str, States]]) -> Self:
        check_shape(name, self.values, parents)
        if not np.isfinite(self.values).all():
            raise NodeError(f"The utility {name!r} holds NaN or an infinity. Give finite values.", name)
        return self


class Potential(Frozen):
    """A factor of a Markov network, with an axis of `values` for each variable of `scope`."""

    scope: tuple[str, ...]
    values: np.ndarray
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, scope: Iterable[str], values: Any) -> None:
        vars(self).update(scope=as_names(scope), values=frozen(values))

    def checked(self, name: str, scope: Sequence[tuple[str, States]]) -> Self:
        check_shape(name, self.values, scope)
        if not (self.values.min() >= 0 and self.values.max() < np.inf):
            raise NodeError(
                f"{name!r} holds a negative, infinite or NaN weight. Give finite ones, from 0 up."
            )
        return self
