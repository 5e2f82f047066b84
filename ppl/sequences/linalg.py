"""Small factorisations as plain array operations.

A call to LAPACK inside a loop stops XLA from compiling that loop to one kernel, which costs more than
the factorisation of a small matrix does.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

_MOST_PLAIN_ROWS = 32
MOST_UNROLLED_ROWS = 3


def cholesky(matrix: ArrayLike) -> Array:
    """The lower factor of each matrix in a batch. It holds NaN if the matrix is not positive definite."""
    matrix = jnp.asarray(matrix, float)
    size = matrix.shape[-1]
    if size > _MOST_PLAIN_ROWS:
        return jnp.linalg.cholesky(matrix)
    index = jnp.arange(size)

    def eliminate(k: Array, work: Array) -> Array:
        """Rows before `k` hold the factor's transpose, and the rest the Schur complement."""
        row = pick(work, k, -2)[..., None, :]
        row = jnp.where(index < k, 0, row / jnp.sqrt(pick(row, k, -1))[..., None])
        return jnp.where(index[:, None] == k, row, work - row.mT * row)

    return lax.fori_loop(0, size, eliminate, symmetric(matrix), unroll=size <= MOST_UNROLLED_ROWS).mT


def solve_lower(lower: ArrayLike, right: ArrayLike) -> Array:
    """Solve `lower @ x = right`, for shapes (..., n, n) and (..., n, k) whose batch axes broadcast."""
    lower, right = jnp.asarray(lower, float), jnp.asarray(right, float)
    size = lower.shape[-1]
    batch = jnp.broadcast_shapes(lower.shape[:-2], right.shape[:-2])
    right = jnp.broadcast_to(right, batch + right.shape[-2:])
    if size > _MOST_PLAIN_ROWS:
        return solve_triangular(jnp.broadcast_to(lower, (*batch, size, size)), right, lower=True)

    def substitute(solved: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, None]:
        k, row, target = inputs
        found = (target - (row[..., None, :] @ solved)[..., 0, :]) * (1 / pick(row, k, -1))[..., None]
        return lax.dynamic_update_index_in_dim(
            solved, found, k, len(batch), allow_negative_indices=False
        ), None

    inputs = (jnp.arange(size), jnp.moveaxis(lower, -2, 0), jnp.moveaxis(right, -2, 0))
    return lax.scan(substitute, jnp.zeros_like(right), inputs, unroll=size <= MOST_UNROLLED_ROWS)[0]


def product(left: Array, right: Array) -> Array:
    """`left @ right` for two matrices: row by row, at the sizes where a library call would cost more."""
    if MOST_UNROLLED_ROWS + 1 < max(*left.shape, *right.shape) <= 2 * _MOST_PLAIN_ROWS:
        return lax.map(lambda row: row @ right, left)
    return left @ right


def pick(array: Array, index: Array | int, axis: int = 0) -> Array:
    """One slice along `axis`. An index past the end gives the last; none may be negative."""
    return lax.dynamic_index_in_dim(array, index, axis % array.ndim, False, allow_negative_indices=False)


def symmetric(matrix: Array) -> Array:
    return (matrix + matrix.mT) / 2
