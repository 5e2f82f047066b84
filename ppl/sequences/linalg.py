"""Small factorisations as plain array operations.

A call to LAPACK inside a loop stops XLA from compiling that loop to one kernel, which costs more than
the factorisation of a small matrix does.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

_MOST_PLAIN_ROWS = 32
_MOST_UNROLLED_ROWS = 3


def cholesky(matrix: ArrayLike) -> Array:
    """The lower factor of each matrix in a batch. It holds NaN if the matrix is not positive definite."""
    matrix = jnp.asarray(matrix, float)
    if matrix.shape[-1] > _MOST_PLAIN_ROWS:
        return jnp.linalg.cholesky(matrix)
    return _eliminate(matrix, semidefinite=False)


def semidefinite_root(matrix: ArrayLike) -> Array:
    """Like `cholesky`, but a variable that the earlier ones determine gets a column of zeros."""
    return _eliminate(jnp.asarray(matrix, float), semidefinite=True)


def solve_lower(lower: ArrayLike, right: ArrayLike) -> Array:
    """Solve `lower @ x = right`, for shapes (..., n, n) and (..., n, k) whose batch axes broadcast."""
    lower, right = jnp.asarray(lower, float), jnp.asarray(right, float)
    size = lower.shape[-1]
    batch = jnp.broadcast_shapes(lower.shape[:-2], right.shape[:-2])
    right = jnp.broadcast_to(right, batch + right.shape[-2:])
    if size > _MOST_PLAIN_ROWS:
        return solve_triangular(jnp.broadcast_to(lower, (*batch, size, size)), right, lower=True)
    rows = jnp.arange(size)[:, None]

    def substitute(k: Array, rest: Array) -> Array:
        column = pick(lower, k, -1)[..., None]
        solved = pick(rest, k, -2)[..., None, :] / pick(column, k, -2)[..., None]
        return jnp.where(rows > k, rest - column * solved, jnp.where(rows == k, solved, rest))

    return lax.fori_loop(0, size, substitute, right, unroll=size <= _MOST_UNROLLED_ROWS)


def pick(array: Array, index: Array | int, axis: int = 0) -> Array:
    """One slice along `axis`. An index past the end gives the last; none may be negative."""
    return lax.dynamic_index_in_dim(array, index, axis % array.ndim, False, allow_negative_indices=False)


def _eliminate(matrix: Array, *, semidefinite: bool) -> Array:
    size = matrix.shape[-1]
    index = jnp.arange(size)
    rounding = 4 * size * jnp.finfo(matrix.dtype).eps * jnp.diagonal(matrix, axis1=-2, axis2=-1)

    def eliminate(k: Array, work: Array) -> Array:
        """Rows before `k` hold the factor's transpose, and the rest the Schur complement."""
        row = pick(work, k, -2)
        pivot = pick(row, k, -1)[..., None]
        determined = semidefinite & (jnp.abs(pivot) <= pick(rounding, k, -1)[..., None])
        column = jnp.where((index < k) | determined, 0, row / jnp.sqrt(jnp.where(determined, 1, pivot)))
        across = column[..., None, :]
        return jnp.where((index == k)[:, None], across, work - column[..., None] * across)

    symmetric = (matrix + matrix.mT) / 2
    return lax.fori_loop(0, size, eliminate, symmetric, unroll=size <= _MOST_UNROLLED_ROWS).mT
