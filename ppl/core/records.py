"""Small values that questions are asked and answered with."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.core.errors import DataError, NotIdentifiable
from ppl.core.names import listing, state_position


class Mode(NamedTuple):
    """A most probable assignment, and ln P(values, evidence)."""

    values: Any
    log_prob: float


class Bounds(NamedTuple):
    """The range of answers that the model allows."""

    low: float
    high: float

    def __float__(self) -> float:
        if not np.isclose(self.low, self.high, rtol=1e-9, atol=1e-12):
            raise NotIdentifiable(f"The model allows anything in {self}. Use `.low` and `.high`.")
        return (self.low + self.high) / 2


class Frozen:
    """A record whose `__init__` fills `vars(self)`. Making a frozen dataclass takes longer than a query."""

    def __setattr__(self, name: str, value: object = None) -> None:
        raise AttributeError(f"A {type(self).__name__} cannot be changed. Make a new one.")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={each!r}' for key, each in vars(self).items())})"


class Part(Frozen):
    """An intervention on some elements of a site."""

    index: Any
    value: Any

    def __init__(self, index: Any, value: Any) -> None:
        vars(self).update(index=index, value=value)


def at(index: Any, value: Any) -> Part:
    """For `do`: set `site[index]` to `value` and leave the other elements their mechanism.

    `index` is a NumPy index, in which the labels of a plate may stand for positions.
    """
    return Part(index, value)


class Likelihood(Frozen):
    """Virtual evidence: a weight for each state, by name or in the states' order. Only ratios matter."""

    weights: Mapping[Any, float] | Sequence[float]

    def __init__(self, weights: Mapping[Any, float] | Sequence[float]) -> None:
        vars(self).update(weights=weights)

    def over(self, name: str, states: Sequence[Hashable]) -> np.ndarray:
        """The weights in the order of `states`, checked."""
        weights = self.weights
        if isinstance(weights, Mapping):
            placed = {state_position(name, states, state): weight for state, weight in weights.items()}
            weights = [placed[position] for position in sorted(placed)]
        vector = np.asarray(weights, dtype=float)
        if vector.shape != (len(states),):
            raise DataError(
                f"The likelihood on {name!r} has {vector.size} weights. "
                f"Give one for each of its {len(states)} states: {listing(states)}."
            )
        if not (np.isfinite(vector).all() and (vector >= 0).all() and vector.any()):
            raise DataError(
                f"The likelihood on {name!r} is {vector.tolist()}. "
                "Give finite weights, none negative and at least one positive."
            )
        return vector
