"""How a result describes one site."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing


@dataclass(frozen=True)
class Axis:
    """One axis of a site. `name` is that of its plate or scan, if it has one."""

    size: int
    name: str | None = None
    labels: tuple[Hashable, ...] | None = None
    is_time: bool = False


@dataclass(frozen=True)
class Variable:
    """A site as results see it.

    `values` lists what a finite discrete site can be inside the model, in ascending order. `states` names
    them, in which case they are 0, 1, ...
    """

    name: str
    axes: tuple[Axis, ...] = ()
    values: tuple[float, ...] | None = None
    states: tuple[Hashable, ...] | None = None
    observed: bool = False
    is_helper: bool = False  # added by a handler, and left out of reports
    is_integer: bool = False
    is_optional: bool = False  # absent from some runs of a model that branches

    @property
    def is_discrete(self) -> bool:
        return self.is_integer or self.values is not None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    def element_names(self) -> Iterator[str]:
        """`theta[0]`, `a[Leeds]`, ..., in C order."""
        for index in product(*(axis.labels or range(axis.size) for axis in self.axes)):
            yield f"{self.name}[{', '.join(map(str, index))}]" if index else self.name

    def named(self, values: np.ndarray) -> np.ndarray:
        """The model's values as users see them: by name, if the states have names."""
        if self.states is None:
            return values
        if values.dtype.kind == "f":  # NaN where a run of the model had no such site
            return np.array([*self.states, None], dtype=object)[np.nan_to_num(values, nan=-1).astype(int)]
        mixed = len({type(state) for state in self.states}) > 1
        return np.array(self.states, dtype=object if mixed else None)[values]

    def numeric(self, values: np.ndarray) -> np.ndarray:
        """The model's values as numbers. Named states count only if their names are numbers."""
        if self.states is None:
            return np.asarray(values, dtype=float)
        try:
            numbers = np.array([*(float(str(state)) for state in self.states), np.nan])
            return numbers[np.nan_to_num(values, nan=-1).astype(int)]
        except ValueError:
            raise ModelError(
                f"The states of {self.name!r} ({listing(self.states)}) are not numbers, so it has no mean, "
                f"spread or quantile. Ask for `marginal({self.name!r})` instead."
            ) from None


def quantile_levels(q: object) -> np.ndarray:
    levels = np.asarray(q, float)
    if not np.all((levels >= 0) & (levels <= 1)):
        raise ModelError(
            f"A quantile's level lies between 0 and 1, but {q!r} was asked for. Use 0.95 for 95%."
        )
    return levels
