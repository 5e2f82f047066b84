"""The product A S Aᵀ of square matrices, where S is symmetric. Most of a Kalman step's time goes into it.

The result is exactly symmetric, as what lies above its diagonal is copied from below.
"""

from collections.abc import Callable
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.sequences.linalg import LANES, bands, most_in_kernel, product, spare, tiling

_MOST_BORDER = 3  # rows beyond the core, above which padding up to the next size costs less


def sandwich(outer: Array, transposed: Array) -> Callable[[Array], Array]:
    """S ↦ `outer @ S @ transposed`, where `transposed` is that of `outer`.

    Only a core, of a size at which products are fast, is multiplied as a matrix. Rows of S that lie beyond it
    add a term of low rank.
    """
    size, core = len(outer), core_size(len(outer))
    lefts = bands(_resized(outer, core, core))
    rights = [_resized(transposed, core, stop) for stop in np.cumsum([len(band) for band in lefts])]
    halved = np.where(np.arange(size) < core, 1, 0.5)  # since the corner is met twice

    def around(inner: Array) -> Array:
        middle = _resized(inner, core, core)
        parts = [product(product(left, middle), right) for left, right in zip(lefts, rights, strict=True)]
        lower = jnp.concatenate([_resized(part, len(part), min(size, core)) for part in parts])[:size]
        if border := range(core, size):
            pairs = [(((inner[k] * halved) @ transposed)[:core], transposed[k, :core]) for k in border]
            lower += reduce(jnp.add, [a[:, None] * b + b[:, None] * a for a, b in pairs])
            last = jnp.stack([outer[k] @ inner @ transposed for k in border])
            lower = lax.dynamic_update_slice(jnp.pad(last, ((core, 0), (0, 0))), lower, (0, 0))
        return jnp.where(jnp.tri(size, dtype=bool), lower, lower.T)

    return around


def each_step(matrices: Array) -> Callable[[Array, Array], Array]:
    """`sandwich` by one step's matrix. A constant one is cut up now, since XLA would leave that in a loop."""
    if matrices.ndim > 2:
        return lambda outer, inner: sandwich(outer, outer.T)(inner)
    around = sandwich(matrices, matrices.T)
    return lambda _, inner: around(inner)


def core_size(size: int) -> int:
    """The nearby number of rows at which products are fast."""
    if not (tiling.value and LANES < size <= most_in_kernel()):
        return size
    beyond = size % LANES
    if beyond <= _MOST_BORDER:
        return size - beyond
    return size + (spare(size) if beyond == LANES // 2 else LANES - beyond)  # half a vector wastes little


def _resized(matrix: Array, rows: int, columns: int) -> Array:
    """`matrix`, cropped or continued with zeros."""
    kept = matrix[:rows, :columns]
    return jnp.pad(kept, ((0, rows - kept.shape[0]), (0, columns - kept.shape[1])))
