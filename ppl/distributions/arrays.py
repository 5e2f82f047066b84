"""Holding parameters without touching JAX until a method needs it: every eager operation compiles."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial, wraps
from types import ModuleType
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import ModelError

Result = TypeVar("Result")
Shape = tuple[int, ...]
Numeric = Any
"""A number, a list, a pandas column, or an array of NumPy or JAX, which may be traced."""


def is_concrete(*values: object) -> bool:
    """Whether nothing in these pytrees is being traced."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def namespace(*values: object) -> ModuleType:
    """NumPy, unless something in these pytrees is being traced."""
    return np if is_concrete(*values) else jnp


def as_array(value: Numeric, what: str = "A value") -> Numeric:
    """A JAX array as it is, and anything else as a NumPy array unless it holds tracers."""
    if isinstance(value, jax.Array):
        return value
    try:
        if isinstance(value, list | tuple) and not is_concrete(value):
            return jnp.asarray(value)
        array = np.asarray(value)
        if array.dtype == object and value is not None:
            array = array.astype(float)
        if array.dtype.kind in "biuf":
            return array
    except (TypeError, ValueError):
        pass
    raise ModelError(f"{what} must be a number or a rectangular array of numbers, not {value!r:.80}.")


def as_float(value: Numeric) -> Array:
    """The value as a JAX array of the default floating type."""
    return jnp.asarray(as_array(value), dtype=float)


def floats(*values: Numeric) -> tuple[Array, ...]:
    return tuple(as_float(value) for value in values)


def as_shape(shape: int | Shape | list[int]) -> Shape:
    return tuple(int(size) for size in np.atleast_1d(shape))


def last_axes(count: int) -> tuple[int, ...]:
    return tuple(range(-count, 0))


def sum_last(array: Numeric, count: int) -> Numeric:
    return array.sum(last_axes(count)) if count else array


def diagonal(matrix: Numeric) -> Numeric:
    """The diagonal of each matrix. A mask and a sum differentiate to less code than a gather does."""
    return namespace(matrix).where(np.eye(matrix.shape[-1], dtype=bool), matrix, 0).sum(-1)


class Pytree:
    """Attributes named in `parts` are children; the others are static, and must be hashable."""

    parts: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _is_child(self, name: str) -> bool:
        return name in self.parts

    def _flatten(self) -> tuple[list[Any], Hashable]:
        fields = vars(self)
        dynamic = tuple(name for name in sorted(fields) if self._is_child(name))
        static = tuple((name, fields[name]) for name in sorted(fields) if name not in dynamic)
        return [fields[name] for name in dynamic], (dynamic, static)

    @classmethod
    def _unflatten(cls, layout: Any, children: Any) -> Self:
        self = object.__new__(cls)
        (dynamic, static), fields = layout, self.__dict__
        for index, name in enumerate(dynamic):
            fields[name] = children[index]
        fields.update(static)
        return self


def is_builtin(part: Any) -> bool:
    """Whether it runs none of the user's code, which may read a global that changes after tracing."""
    if isinstance(part, Pytree):
        return type(part).__module__.startswith("ppl.") and all(map(is_builtin, vars(part).values()))
    if isinstance(part, (tuple, list)):
        return all(map(is_builtin, part))
    return not callable(part) or str(getattr(part, "__module__", "")).startswith("ppl.")


def jit_for_now(function: Callable[..., Result], *static: int) -> Callable[..., Result]:
    """`jax.jit` for a function of distributions. The traces of a user's own last only as long as this."""
    shared, own = (jax.jit(each, static_argnums=static) for each in (function, partial(function)))
    return lambda *arguments: (shared if is_builtin(arguments) else own)(*arguments)


def jit_family(function: Callable[..., Result]) -> Callable[..., Result]:
    """The same, tracing a user's own distribution on every call."""
    return wraps(function)(lambda *arguments: jit_for_now(function)(*arguments))


def brief(value: object) -> str:
    """A small array's entries, or a large or traced one's shape."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(brief(item) for item in value)}]"
    if not isinstance(value, np.ndarray | np.number | jax.Array | float):
        return repr(value)
    if not is_concrete(value) or np.size(value) > 6:
        return f"<array of shape {np.shape(value)}>" if np.ndim(value) else "<computed>"
    array = np.asarray(value)
    if array.ndim:
        return brief([np.asarray(row) for row in array])
    return f"{array.item():.6g}" if array.dtype.kind == "f" else str(array.item())
