"""Calling kernels on a distribution: compiled once, over a batch, and on sequences padded to a few sizes."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.distributions.arrays import Numeric, Shape, is_concrete
from ppl.distributions.sequential.packing import Call, Results, compiled, padded

_SMALLEST_SIZE = 128
_FINE_SIZES_FROM = 2**13  # steps
_FINE_ENTRIES_FROM = 2**14


def call(kernel: Callable[..., Any], *arguments: Any, **static: Hashable) -> Any:
    """`kernel(*arguments, **static)`, compiled. Concrete arguments give NumPy arrays, even within a trace."""
    if is_concrete(arguments):
        return call_now(kernel, *arguments, **static).tree()
    return _jitted(kernel, **static)(*arguments)


def call_now(kernel: Callable[..., Any], *arguments: Any, **static: Hashable) -> Results:
    leaves, structure = jax.tree.flatten(arguments)
    function = compiled(kernel, structure, leaves, **static)
    return Results(Call(function, leaves)(), function.structure)


@lru_cache(256)
def _jitted(kernel: Callable[..., Any], **static: Hashable) -> Callable[..., Any]:
    return jax.jit(partial(kernel, **static))


def padded_size(steps: int, width: int = 1) -> int:
    """A power of two, or where padding is dear, a multiple of an eighth of one.

    It is dear for long sequences, and where `width` entries are worked on at each step, real or not.
    """
    size = max(_SMALLEST_SIZE, 1 << (steps - 1).bit_length())
    is_cheap = size <= _FINE_SIZES_FROM and size * width <= _FINE_ENTRIES_FROM
    return size if is_cheap else steps + -steps % max(size // 8, _SMALLEST_SIZE)


def pad(array: Numeric, axis: int, size: int) -> np.ndarray:
    """`array`, continued with zeros along `axis`."""
    return padded(np.asarray(array), (*array.shape[:axis], size, *array.shape[axis + 1 :]))


def stacked_by_size(sequences: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each padded size, the sequences of that size along a new first axis, and their true lengths."""
    groups = defaultdict(list)
    for sequence in sequences:
        groups[padded_size(len(sequence))].append(sequence)
    return [
        (np.stack([pad(one, 0, size) for one in group]), np.array([len(one) for one in group]))
        for size, group in sorted(groups.items())
    ]


def all_finite(total: Numeric) -> bool:
    return math.isfinite(total) if isinstance(total, float) else bool(np.isfinite(total).all())


def crop(array: Numeric, axis: int, steps: int) -> Numeric:
    return array[(slice(None),) * (axis % array.ndim) + (slice(steps),)] if axis else array[:steps]


def over_batch(function: Callable[..., Any], batch: Shape, *arguments: tuple[Array, int]) -> Any:
    """Apply `function` to each member of a batch. An argument comes with the number of axes of one member."""
    if not batch:
        return function(*(array for array, _ in arguments))
    flat, axes = [], []
    for array, ndim in arguments:
        own, member = array.shape[: array.ndim - ndim], array.shape[array.ndim - ndim :]
        flat.append(jnp.broadcast_to(array, batch + member).reshape(-1, *member) if own else array)
        axes.append(0 if own else None)
    results = jax.vmap(function, axes, axis_size=math.prod(batch))(*flat)
    return jax.tree.map(lambda result: result.reshape(batch + result.shape[1:]), results)


def draw_over_batch(
    draw: Callable[..., Array], key: Array, sample_shape: Shape, batch: Shape, *arguments: tuple[Array, int]
) -> Array:
    """`draw(key, count, *arguments)` for each member of a batch, with the sample's axes put first."""
    keys = jax.random.split(key, batch)
    count = math.prod(sample_shape)
    draws = over_batch(
        lambda key, *own: draw(key, count, *own), batch, (keys, keys.ndim - len(batch)), *arguments
    )
    draws = jnp.moveaxis(draws, len(batch), 0)
    return draws.reshape(sample_shape + draws.shape[1:])
