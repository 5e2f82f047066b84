"""Discrete values are integers. These guards refuse the two operations on them that would mislead."""

from functools import cache
from typing import Any

import jax
import numpy as np

from ppl.core.errors import ModelError
from ppl.handlers.site import is_traced

INVERSION = "`~` flips an integer's bits, so ~0 is -1 and ~1 is -2. For a discrete value z write `z == 0`."


def guard(value: Any) -> Any:
    """`value`, such that `~value` and comparing it with a string raise. Non-integers pass unchanged."""
    if not np.issubdtype(getattr(value, "dtype", object), np.integer):
        return value
    if is_traced(value):
        # JAX takes no stand-in for a tracer, so the tracer itself learns to refuse.
        kind: Any = type(value)
        value.__class__ = _guarded(kind)
        return value
    array = np.asarray(value)
    return array.view(_guarded(np.ndarray)) if array.ndim else _guarded(int)(array)


def _refuse_text(other: Any) -> None:
    if isinstance(other, str):
        raise ModelError(
            f"A discrete value is its state's position, so comparing it with {other!r} would always fail. "
            f"Compare it with `distribution.index({other!r})`."
        )


@cache
def _guarded(base: Any) -> Any:
    if getattr(base, "is_guarded", False):
        return base

    def equal(self: Any, other: Any) -> Any:
        _refuse_text(other)
        return base.__eq__(self, other)

    def unequal(self: Any, other: Any) -> Any:
        _refuse_text(other)
        return base.__ne__(self, other)

    def invert(self: Any) -> Any:
        if base is not int and self.dtype == bool:
            return base.__invert__(self)
        raise ModelError(INVERSION)

    def needs_python_value(self: Any) -> int:
        raise jax.errors.TracerIntegerConversionError(self)

    def element(self: Any, index: Any) -> Any:
        return guard(base.__getitem__(self, index))

    members = {"__eq__": equal, "__ne__": unequal, "__invert__": invert, "__hash__": base.__hash__}
    if issubclass(base, jax.core.Tracer):
        members["__hash__"] = needs_python_value  # a key of a dict
    if base is not int:
        members["__getitem__"] = element
    return type(base.__name__, (base,), {"__slots__": (), "is_guarded": True, **members})
