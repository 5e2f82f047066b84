"""What every distribution provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ppl.distributions.constraints import Constraint

Shape = tuple[int, ...]


class Distribution(ABC):
    """A batch of distributions, and a pytree whose leaves are its parameters.

    A subclass lists its array parameters in `arg_constraints` and the distributions that it wraps in
    `parts`; every other attribute is static, and must be hashable. Constructors store what they are given
    and run no JAX operation, so that building a model compiles nothing.
    """

    arg_constraints: ClassVar[Mapping[str, Constraint]] = {}
    parts: ClassVar[tuple[str, ...]] = ()
    is_proper: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    @property
    @abstractmethod
    def support(self) -> Constraint:
        """The set of one event's values. Its bounds may be arrays, and may depend on other sites."""

    @abstractmethod
    def log_prob(self, value: ArrayLike) -> Array:
        """The log density of each event: minus infinity outside the support."""

    @abstractmethod
    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        """Independent draws of shape `sample_shape + batch_shape + event_shape`."""

    @property
    def batch_shape(self) -> Shape:
        shapes = [np.shape(value)[: np.ndim(value) - rule.event_dim] for _, value, rule in self.arguments()]
        return np.broadcast_shapes(*shapes)

    @property
    def event_shape(self) -> Shape:
        return ()

    @property
    def shape(self) -> Shape:
        return self.batch_shape + self.event_shape

    @property
    def states(self) -> tuple[Hashable, ...] | None:
        """The names of the values 0, 1, ..., if they have any."""
        return None

    def arguments(self) -> Iterator[tuple[str, Any, Constraint]]:
        """Each parameter that was given, with the set that it must lie in."""
        for name, rule in self.arg_constraints.items():
            if vars(self).get(name) is not None:
                yield name, vars(self)[name], rule

    def _flatten(self) -> tuple[list[Any], Hashable]:
        fields = vars(self)
        dynamic = tuple(name for name in fields if name in self.arg_constraints or name in self.parts)
        static = tuple(item for item in fields.items() if item[0] not in dynamic)
        return [fields[name] for name in dynamic], (dynamic, static)

    @classmethod
    def _unflatten(cls, layout: Any, children: Any) -> Self:
        self = object.__new__(cls)
        dynamic, static = layout
        vars(self).update(zip(dynamic, children, strict=True), **dict(static))
        return self
