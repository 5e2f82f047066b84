"""What `Independent` and `Expanded` have in common."""

import copy
from collections.abc import Hashable
from typing import Self

from jax import Array

from ppl.distributions.arrays import Numeric
from ppl.distributions.base import Distribution


class Reshaped(Distribution):
    """The law of `base`, element by element, under other batch and event shapes."""

    parts = ("base",)
    base: Distribution

    @property
    def states(self) -> tuple[Hashable, ...] | None:
        return self.base.states

    @property
    def is_location_scale(self) -> bool:
        return self.base.is_location_scale

    @property
    def mean(self) -> Array:
        return self._full(self.base.mean)

    @property
    def variance(self) -> Array:
        return self._full(self.base.variance)

    def replace(self, **parameters: Numeric) -> Self:
        other = copy.copy(self)
        other.base = self.base.replace(**parameters)
        return other

    def __getattr__(self, name: str) -> Numeric:
        """The parameters of `base`, such as `loc`."""
        if "base" in vars(self) and any(name in part.arg_constraints for part in self.base.nested()):
            return getattr(self.base, name)
        return object.__getattribute__(self, name)


def unwrapped(law: Distribution) -> Distribution:
    """The family inside any `to_event` and `expand`."""
    return unwrapped(law.base) if isinstance(law, Reshaped) else law
