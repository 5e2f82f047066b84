"""Plain values as JSON and one buffer of array bytes. Unpacking builds only these types, and runs no code."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.core.records import Likelihood, Part

_NUMERIC_KINDS = "biufcmMUS"


class Unpackable(TypeError):
    """The value is not plain data: a function or a distribution, say."""


class Packer:
    def __init__(self) -> None:
        self.buffer = bytearray()

    def pack(self, value: Any) -> Any:
        """A JSON value in which every container is a list that starts with its type's name."""
        if isinstance(value, np.generic):
            return ["scalar", self.pack(np.asarray(value))]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Mapping):
            return ["dict", *([self.pack(key), self.pack(item)] for key, item in value.items())]
        if type(value) in (list, tuple):
            return [type(value).__name__, *map(self.pack, value)]
        if isinstance(value, slice | range):
            return [type(value).__name__, *map(self.pack, (value.start, value.stop, value.step))]
        if isinstance(value, Likelihood):
            return ["likelihood", self.pack(value.weights)]
        if isinstance(value, Part):
            return ["part", self.pack(value.index), self.pack(value.value)]
        if isinstance(value, datetime.date):
            return ["time" if isinstance(value, datetime.datetime) else "date", value.isoformat()]
        if hasattr(value, "__array__") and not hasattr(value, "columns"):  # a frame is more than its cells
            return self._array(np.asarray(value))
        raise Unpackable(type(value).__name__)

    def _array(self, array: np.ndarray) -> list[Any]:
        if array.dtype.kind not in _NUMERIC_KINDS:
            return ["cells", array.shape, *map(self.pack, array.flat)]
        start = len(self.buffer)
        self.buffer += array.tobytes()
        return ["array", array.shape, array.dtype.str, start]


def unpack(packed: Any, buffer: np.ndarray) -> Any:
    if not isinstance(packed, list):
        return packed
    kind, *parts = packed
    if kind == "array":
        shape, dtype, start = parts
        return np.frombuffer(buffer, dtype, int(np.prod(shape)), start).reshape(shape).copy()
    if kind == "cells":
        return np.fromiter((unpack(cell, buffer) for cell in parts[1:]), object).reshape(parts[0])
    if kind == "dict":
        return {unpack(key, buffer): unpack(item, buffer) for key, item in parts}
    items = [unpack(part, buffer) for part in parts]
    return (
        {"list": list, "tuple": tuple}[kind](items) if kind in ("list", "tuple") else _BUILDERS[kind](*items)
    )


_BUILDERS: dict[str, Any] = {
    "scalar": lambda array: array[()],
    "slice": slice,
    "range": range,
    "likelihood": Likelihood,
    "part": Part,
    "date": datetime.date.fromisoformat,
    "time": datetime.datetime.fromisoformat,
}
