"""Compiled calls whose small arrays cross to the device, and back, in one buffer.

Each array that crosses costs more than filtering a hundred steps does.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core.runtime import ONE_KERNEL, for_backend
from ppl.distributions.arrays import Numeric, Shape

_MOST_PACKED = 2**13  # entries of one array
_ONE_TURN = np.ones(1)

Form = tuple[Shape, Any]
"""An array's shape and type."""


class Results(NamedTuple):
    """A pytree of NumPy arrays, left flat."""

    leaves: list[np.ndarray]
    structure: Any

    def tree(self) -> Any:
        return self.structure.unflatten(self.leaves)

    def row(self, index: int) -> Any:
        """The tree of copies of one entry along the first axis, for each leaf that has one."""
        return self.structure.unflatten(
            [leaf[index, ...].copy() if leaf.ndim else leaf for leaf in self.leaves]
        )


class _Layout:
    """Where each of some arrays lies: in a first buffer of floats, or in a buffer of its own."""

    def __init__(self, forms: Sequence[Form]) -> None:
        self.float = jax.dtypes.canonicalize_dtype(float)
        exact = (np.number, np.bool_) if self.float == np.float64 else (np.floating, np.bool_)
        self.is_packed = [
            math.prod(shape) <= _MOST_PACKED and any(jnp.issubdtype(dtype, kind) for kind in exact)
            for shape, dtype in forms
        ]
        self.is_alone = [not is_packed for is_packed in self.is_packed]
        self.size, self.places = 0, []
        for shape, dtype in compress(forms, self.is_packed):
            start, self.size = self.size, self.size + math.prod(shape)
            dtype = jax.dtypes.canonicalize_dtype(dtype)
            self.places.append((slice(start, self.size), shape, None if dtype == self.float else dtype))
        self.alone = list(compress(range(len(forms)), self.is_alone))

    def split(self, packed: Numeric, others: Sequence[Numeric]) -> list[Numeric]:
        arrays = [
            (packed[place] if dtype is None else packed[place].astype(dtype)).reshape(shape)
            for place, shape, dtype in self.places
        ]
        for position, index in enumerate(self.alone):
            arrays.insert(index, others[position])
        return arrays


class Compiled:
    """A function compiled for leaves of given forms. It runs at once, even within a trace."""

    def __init__(self, function: Callable[..., Any], structure: Any, forms: Sequence[Form]) -> None:
        self.given = given = _Layout(forms)

        @jax.jit
        def on_buffers(packed: Array, *others: Array) -> list[Array]:
            leaves, self.structure = jax.tree.flatten(
                function(*structure.unflatten(given.split(packed, others)))
            )
            self.found = found = _Layout([(leaf.shape, leaf.dtype) for leaf in leaves])
            small = [leaf.astype(found.float).ravel() for leaf in compress(leaves, found.is_packed)]
            return [jnp.concatenate([jnp.zeros(0), *small]), *compress(leaves, found.is_alone)]

        def entry(packed: Array, *others: Array) -> list[Array]:
            """XLA makes one kernel only of a loop, so small work is put in one whose single turn is data."""
            blanks = jax.tree.map(jnp.zeros_like, jax.eval_shape(on_buffers, packed, *others))
            if others or len(blanks) > 1:
                return on_buffers(packed, *others)
            return lax.fori_loop(0, packed[-1].astype(int), lambda *_: on_buffers(packed), blanks)

        buffers = [((given.size + 1,), given.float), *compress(forms, given.is_alone)]
        with jax.core.eval_context():
            lowered = jax.jit(entry).lower(*(jax.ShapeDtypeStruct(*form) for form in buffers))
        self.executable = lowered.compile(for_backend(ONE_KERNEL))

    def __call__(self, leaves: Sequence[Numeric]) -> Results:
        given = self.given
        packed = np.concatenate([*compress(leaves, given.is_packed), _ONE_TURN], axis=None, dtype=given.float)
        found, *others = map(np.asarray, self.executable(packed, *compress(leaves, given.is_alone)))
        return Results(self.found.split(found, others), self.structure)


def compiled(kernel: Callable[..., Any], structure: Any, leaves: list[Any], **static: Hashable) -> Compiled:
    """`kernel(*arguments, **static)`, for arguments of this structure, with leaves like these."""
    forms = tuple(
        (np.shape(leaf), leaf.dtype if hasattr(leaf, "dtype") else np.result_type(leaf)) for leaf in leaves
    )
    return _compiled(kernel, structure, forms, jax.dtypes.canonicalize_dtype(float), **static)


@lru_cache(256)
def _compiled(kernel: Callable[..., Any], structure: Any, forms: Any, _: Any, **static: Hashable) -> Compiled:
    return Compiled(partial(kernel, **static), structure, forms)
