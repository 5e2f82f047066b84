"""Tables over numbered discrete variables, and the distribution that their product defines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Factor:
    """A table with an axis for each variable of `scope`, which has no repeats and may be empty.

    `child` is the variable over which the table sums to one, if it is a conditional distribution: such a
    factor is skipped when nothing depends on its child. With `log`, the table holds logarithms.
    """

    scope: tuple[int, ...]
    table: np.ndarray
    child: int | None = None
    log: bool = False


@dataclass(frozen=True, eq=False)
class FactorGraph:
    """The product of `factors`. Variable i takes the codes 0 to `sizes[i] - 1`."""

    sizes: Sequence[int]
    factors: Sequence[Factor]
