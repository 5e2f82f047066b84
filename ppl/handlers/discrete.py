"""Discrete values are integers. These guards refuse the two operations on them that would mislead."""

from collections.abc import Callable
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
    return array.view(_guarded(np.ndarray)) if array.ndim else _Integer(array)


def _refuse_text(other: Any) -> None:
    if isinstance(other, str):
        raise ModelError(
            f"A discrete value is its state's position, so comparing it with {other!r} would always fail. "
            f"Compare it with `distribution.index({other!r})`."
        )


class _Integer(int):
    """A discrete value in a model that runs on Python values. What is computed from it is guarded too."""

    def __invert__(self) -> int:
        raise ModelError(INVERSION)


class _Truth(_Integer):
    """The result of a comparison, for which `~` means "not", as it does for an array of Booleans."""

    def __invert__(self) -> int:
        return _Truth(not self)


def _guard_operator(name: str, kind: Callable[[Any, Any], type]) -> None:
    def operate(self: int, other: Any) -> Any:
        _refuse_text(other if name in ("eq", "ne") else None)
        result = getattr(int, f"__{name}__")(self, other)
        return result if result is NotImplemented else kind(self, other)(result)

    setattr(_Integer, f"__{name}__", operate)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _guard_operator(_name, lambda *_: _Truth)
for _name in ("and", "or", "xor", "rand", "ror", "rxor"):
    _guard_operator(
        _name, lambda *pair: _Truth if all(isinstance(x, _Truth | bool) for x in pair) else _Integer
    )
for _name in ("add", "sub", "mul", "radd", "rsub", "rmul"):
    _guard_operator(_name, lambda *_: _Integer)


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
        if self.dtype == bool:
            return base.__invert__(self)
        raise ModelError(INVERSION)

    def needs_python_value(self: Any) -> int:
        raise jax.errors.TracerIntegerConversionError(self)

    def element(self: Any, index: Any) -> Any:
        return guard(base.__getitem__(self, index))

    members = {"__eq__": equal, "__ne__": unequal, "__invert__": invert, "__hash__": base.__hash__}
    if issubclass(base, jax.core.Tracer):
        members["__hash__"] = needs_python_value  # a key of a dict
    members["__getitem__"] = element
    return type(base.__name__, (base,), {"__slots__": (), "is_guarded": True, **members})
