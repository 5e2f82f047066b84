"""Data with gaps. Arithmetic carries a NaN along to be found later, but a comparison would hide it."""

import operator
from typing import Any

import numpy as np

from ppl.core.errors import DataError


def watched(name: str, array: np.ndarray) -> np.ndarray:
    """The array, which refuses to compare its gaps if it has any."""
    if not gaps_in(array).any():
        return array
    view = array.view(_WithGaps)
    view.name = name
    return view


def gaps_in(array: np.ndarray) -> np.ndarray:
    """Which cells are empty, or a lone False if none can be."""
    array = np.asarray(array)
    if array.dtype == object:
        return np.equal(array, np.array(None)) | (array != array)
    return np.isnan(array) if array.dtype.kind == "f" else np.zeros((), bool)


class _WithGaps(np.ndarray):
    name: str

    def __array_finalize__(self, source: Any) -> None:
        self.name = getattr(source, "name", "")


def _watch(comparison: Any) -> None:
    def compare(self: _WithGaps, other: Any) -> Any:
        if other is not self and other is not None and (gaps := gaps_in(self)).any():
            raise DataError(
                f"The argument {self.name!r} is missing at position {gaps.argmax()}, and the model "
                "compares it. Drop or fill such rows first, or give it a distribution with `ppl.observe`."
            )
        return comparison(np.asarray(self), other if other is not self else np.asarray(self))

    setattr(_WithGaps, f"__{comparison.__name__}__", compare)


for _comparison in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge):
    _watch(_comparison)
