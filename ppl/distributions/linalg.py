"""Factorisations that a sampler's loop can hold.

XLA compiles a loop to one CPU kernel only if it calls no LAPACK routine, so small matrices are
factorised and solved by plain array operations.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.distributions.arrays import Numeric, as_float, diagonal

MOST_PLAIN_ROWS = 32


def cholesky(matrix: Numeric) -> Array:
    """The lower factor of each symmetric matrix. It holds NaN if the matrix is not positive definite."""
    matrix = as_float(matrix)
    if matrix.shape[-1] > MOST_PLAIN_ROWS:
        return jnp.linalg.cholesky(matrix)
    return _plain_cholesky(0.5 * (matrix + matrix.mT))


def solve_lower(lower: Numeric, right: Numeric, transpose: bool = False) -> Array:
    """X such that L X = B, or Lᵀ X = B. B is (..., n, k), or one vector; leading axes broadcast."""
    lower, right = as_float(lower), as_float(right)
    if right.ndim == 1:
        return solve_lower(lower, right[:, None], transpose)[..., 0]
    batch = np.broadcast_shapes(lower.shape[:-2], right.shape[:-2])
    right = jnp.broadcast_to(right, batch + right.shape[-2:])
    if lower.shape[-1] > MOST_PLAIN_ROWS:
        lower = jnp.broadcast_to(lower, batch + lower.shape[-2:])
        return lax.linalg.triangular_solve(lower, right, left_side=True, lower=True, transpose_a=transpose)
    lower = jnp.tril(lower)
    matrix = lower.mT if transpose else lower
    return lax.custom_linear_solve(
        lambda x: matrix @ x,
        right,
        solve=lambda _, b: _substitute(matrix, b, reverse=transpose),
        transpose_solve=lambda _, b: _substitute(matrix.mT, b, reverse=not transpose),
    )


def whiten(lower: Array, vectors: Array) -> Array:
    """L⁻¹ v for each vector along the last axis. Vectors that share a factor share one solve."""
    shape = np.broadcast_shapes(lower.shape[:-1], vectors.shape)
    batch = (1,) * (len(shape) + 1 - lower.ndim) + lower.shape[:-2]
    own = [axis for axis, size in enumerate(batch) if size != 1]
    shared = [axis for axis, size in enumerate(batch) if size == 1]
    order = [*own, len(batch), *shared]
    columns = jnp.broadcast_to(vectors, shape).transpose(order)
    leading = columns.shape[: len(own) + 1]
    solved = solve_lower(lower.reshape(*leading, shape[-1]), columns.reshape(*leading, -1))
    return solved.reshape(columns.shape).transpose(np.argsort(order))


def half_log_det(lower: Array) -> Array:
    """½ log det(L Lᵀ)."""
    return jnp.log(diagonal(lower)).sum(-1)


@partial(jax.jit, static_argnames="reverse")
def _substitute(triangle: Array, right: Array, reverse: bool) -> Array:
    """Forward substitution, or with `reverse` back substitution."""
    size = triangle.shape[-1]

    def step(count: Array, solved: Array) -> Array:
        index = size - 1 - count if reverse else count
        row = _take(triangle, index, -2).mT
        rest = _take(right, index, -2) - (row * solved).sum(-2, keepdims=True)
        return lax.dynamic_update_index_in_dim(solved, rest / _take(row, index, -2), index, solved.ndim - 2)

    return lax.fori_loop(0, size, step, jnp.zeros_like(right))


def _take(array: Array, index: Array, axis: int) -> Array:
    return lax.dynamic_index_in_dim(array, index, array.ndim + axis, allow_negative_indices=False)


@jax.custom_jvp
@jax.jit
def _plain_cholesky(matrix: Array) -> Array:
    size = matrix.shape[-1]

    def step(index: Array, upper: Array) -> Array:
        row = _take(matrix, index, -2) - (_take(upper, index, -1) * upper).sum(-2, keepdims=True)
        row = jnp.where(jnp.arange(size) >= index, row / jnp.sqrt(_take(row, index, -1)), 0)
        return lax.dynamic_update_index_in_dim(upper, row, index, upper.ndim - 2)

    return lax.fori_loop(0, size, step, jnp.zeros_like(matrix)).mT


@_plain_cholesky.defjvp
def _plain_cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """dL = L Φ(L⁻¹ dA L⁻ᵀ), where Φ keeps the lower triangle and halves the diagonal (Murray, 2016)."""
    lower = _plain_cholesky(*primals)
    size = lower.shape[-1]
    inverse = solve_lower(lower, np.eye(size))
    return lower, lower @ ((inverse @ tangents[0] @ inverse.mT) * (np.tri(size) - 0.5 * np.eye(size)))
