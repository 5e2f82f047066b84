"""Functions of a model's sites, ready to be evaluated on a table of outcomes.

Values carry the outcomes on their last axis, so that the sites' own shapes broadcast as they do in the model.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.results import Variable

Shape = tuple[int, ...]
Lookup = Callable[["Elements"], np.ndarray]


@dataclass(frozen=True, eq=False)
class Constant:
    value: ArrayLike

    is_event = False

    @property
    def shape(self) -> Shape:
        return np.shape(self.value)

    def evaluate(self, lookup: Lookup) -> Any:
        return np.asarray(self.value, dtype=float)[..., None]

    def leaves(self) -> Iterator[Elements]:
        return iter(())

    def at(self, shape: Shape, index: Shape) -> Quantity:
        return Constant(np.broadcast_to(self.value, shape)[index])


@dataclass(frozen=True, eq=False)
class Elements:
    """Some elements of a site, by flat position, as the model sees them: a named state is its position."""

    variable: Variable
    positions: np.ndarray

    is_event = False

    @property
    def shape(self) -> Shape:
        return self.positions.shape

    def evaluate(self, lookup: Lookup) -> Any:
        return lookup(self)

    def leaves(self) -> Iterator[Elements]:
        yield self

    def at(self, shape: Shape, index: Shape) -> Quantity:
        """The one number that stands at `index` when this is broadcast to `shape`."""
        return Elements(self.variable, np.asarray(np.broadcast_to(self.positions, shape)[index]))


@dataclass(frozen=True, eq=False)
class Applied:
    """A function applied element by element."""

    function: Callable[..., Any]
    operands: tuple[Quantity, ...]
    shape: Shape
    is_event: bool = False

    def evaluate(self, lookup: Lookup) -> Any:
        operands = [operand.evaluate(lookup) for operand in self.operands]
        with np.errstate(all="ignore"):  # outcomes that a condition rules out may be outside the domain
            values = self.function(*operands)
        return np.asarray(values, dtype=float)  # NumPy's Booleans would add as `or`

    def leaves(self) -> Iterator[Elements]:
        for operand in self.operands:
            yield from operand.leaves()

    def at(self, shape: Shape, index: Shape) -> Quantity:
        parts = [operand.at(shape, index) for operand in self.operands]
        return Applied(self.function, tuple(parts), (), self.is_event)


@dataclass(frozen=True, eq=False)
class Reduced:
    """One number from all the elements of `operand`."""

    function: Callable[..., Any]
    operand: Quantity
    is_event: bool = False

    shape = ()

    def evaluate(self, lookup: Lookup) -> Any:
        values = self.operand.evaluate(lookup)
        return np.asarray(self.function(values, axis=tuple(range(values.ndim - 1))), dtype=float)

    def leaves(self) -> Iterator[Elements]:
        return self.operand.leaves()

    def at(self, shape: Shape, index: Shape) -> Quantity:
        return self


Quantity = Constant | Elements | Applied | Reduced


def fixed_value(quantity: Quantity) -> np.ndarray:
    """The value of a quantity that reads no site."""
    return quantity.evaluate(lambda leaf: leaf.positions)[..., 0]
