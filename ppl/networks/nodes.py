"""The parts of a network that are not conditional distributions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ppl.networks.checks import NodeError, States, as_names, as_states, check_shape, frozen


@dataclass(frozen=True)
class Decision:
    """A choice among `states`, made knowing `parents`."""

    states: States
    parents: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        vars(self).update(states=as_states(self.states), parents=as_names(self.parents))

    def checked(self, name: str, parents: Sequence[tuple[str, States]]) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class Utility:
    """A payoff, with an axis of `values` for each parent. The utilities of a diagram add up."""

    parents: tuple[str, ...]
    values: np.ndarray

    def __post_init__(self) -> None:
        vars(self).update(parents=as_names(self.parents), values=frozen(self.values))

    def checked(self, name: str, parents: Sequence[tuple[str, States]]) -> Self:
        check_shape(name, self.values, parents)
        if not np.isfinite(self.values).all():
            raise NodeError(f"The utility {name!r} holds NaN or an infinity. Give finite values.", name)
        return self


@dataclass(frozen=True, eq=False)
class Potential:
    """A factor of a Markov network, with an axis of `values` for each variable of `scope`."""

    scope: tuple[str, ...]
    values: np.ndarray

    def __post_init__(self) -> None:
        vars(self).update(scope=as_names(self.scope), values=frozen(self.values))

    def checked(self, name: str, scope: Sequence[tuple[str, States]]) -> Self:
        check_shape(name, self.values, scope)
        if not (self.values.min() >= 0 and self.values.max() < np.inf):
            raise NodeError(
                f"{name!r} holds a negative, infinite or NaN weight. Give finite ones, from 0 up."
            )
        return self
