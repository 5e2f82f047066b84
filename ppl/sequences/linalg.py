"""Small factorisations as plain array operations.

A call to LAPACK inside a loop stops XLA from compiling that loop to one kernel, which costs more than
the factorisation of a small matrix does.
"""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ppl.core import runtime

MOST_PLAIN_ROWS = 32
MOST_UNROLLED_ROWS = 3
# XLA writes its own loop for a product within this size, if the result has few enough rows or columns.
MOST_TILED_SIZE, MOST_TILED_ROWS = 128, 32
LANES = 8  # that loop is twice as fast if each side is a multiple of this

tiling = jax.make_user_context(False)
"""Whether what is being traced will be compiled with the options under which XLA writes such loops."""


def most_in_kernel() -> int:
    """The longest side of a matrix whose products stay within a loop's one kernel."""
    if runtime.on_accelerator():
        return 0
    return MOST_TILED_SIZE if tiling.value else MOST_PLAIN_ROWS + 4


def cholesky(matrix: ArrayLike) -> Array:
    """The lower factor of each symmetric matrix. It holds NaN if the matrix is not positive definite."""
    matrix = jnp.asarray(matrix, float)
    if matrix.shape[-1] > MOST_PLAIN_ROWS:
        return jnp.linalg.cholesky(matrix)
    return _plain_cholesky(symmetric(matrix))


def solve_lower(lower: ArrayLike, right: ArrayLike, transpose: bool = False) -> Array:
    """X such that L X = B, or Lᵀ X = B. B is (..., n, k), or one vector; leading axes broadcast."""
    lower, right = jnp.asarray(lower, float), jnp.asarray(right, float)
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


def eliminate(rows: Array) -> Array:
    """[Lᵀ, L⁻¹B] from [A, B], where L is the Cholesky factor of the square matrix A."""
    if len(rows) <= MOST_PLAIN_ROWS:
        return _eliminate(rows)
    half = len(rows) // 2
    upper = _eliminate(rows[:half])
    rest = rows[half:, half:] - upper[:, half : len(rows)].T @ upper[:, half:]
    return jnp.concatenate([upper, jnp.pad(_eliminate(rest), ((0, 0), (half, 0)))])


def root_and_inverse(cov: Array) -> tuple[Array, Array]:
    """L and L⁻¹, where L is the Cholesky factor of one symmetric matrix."""
    upper, inverse = jnp.split(eliminate(jnp.concatenate([cov, np.eye(len(cov))], 1)), 2, 1)
    return upper.T, inverse


def product(left: Array, right: Array) -> Array:
    """`left @ right` for two matrices, in the forms for which XLA calls no library."""
    size = max(*left.shape, *right.shape)
    if MOST_UNROLLED_ROWS + 1 < size <= most_in_kernel():
        if 0 < len(right) <= MOST_UNROLLED_ROWS:
            return reduce(jnp.add, [left[:, k, None] * right[k] for k in range(len(right))])
        if len(right) > LANES and 1 < len(left) <= MOST_UNROLLED_ROWS:
            return jnp.stack([row @ right for row in left])
        if len(right) > LANES and 1 < right.shape[1] <= MOST_UNROLLED_ROWS:
            return jnp.stack([left @ column for column in right.T], 1)
        if not tiling.value and len(left) > 1 and right.shape[1] > 1:
            return lax.map(lambda row: row @ right, left)
        if right.shape[1] > MOST_TILED_ROWS:
            return jnp.concatenate([band @ right for band in bands(left)])
    return left @ right


def widened(array: Array, *axes: int) -> Array:
    """`array`, continued with zeros along `axes` to the sizes at which products are fastest."""
    return jnp.pad(array, [(0, spare(size) * (axis in axes)) for axis, size in enumerate(array.shape)])


def spare(size: int) -> int:
    """How much to add to a side for a faster product. Before jaxlib 0.12, padding gained little."""
    return -size % LANES if size > MOST_UNROLLED_ROWS and jax.__version_info__ >= (0, 12) else 0


def bands(matrix: Array) -> list[Array]:
    if not tiling.value or len(matrix) > most_in_kernel():
        return [matrix]
    return [matrix[start : start + MOST_TILED_ROWS] for start in range(0, len(matrix), MOST_TILED_ROWS)]


def pick(array: Array, index: Array | int, axis: int = 0) -> Array:
    """One slice along `axis`. An index past the end gives the last; none may be negative."""
    return lax.dynamic_index_in_dim(array, index, axis % array.ndim, False, allow_negative_indices=False)


def put(array: Array, index: Array | int, value: Array, axis: int = 0) -> Array:
    """`array` with `value` in place of a slice, or of several from `index` on. That may not be negative."""
    return lax.dynamic_update_index_in_dim(
        array, value, index, axis % array.ndim, allow_negative_indices=False
    )


def symmetric(matrix: Array) -> Array:
    return (matrix + matrix.mT) / 2


@partial(jax.jit, static_argnames="reverse")
def _substitute(triangle: Array, right: Array, reverse: bool) -> Array:
    """Forward substitution, or with `reverse` back substitution."""
    size = triangle.shape[-1]

    def step(solved: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, None]:
        k, row, target = inputs
        found = (target - (row[..., None, :] @ solved)[..., 0, :]) * (1 / pick(row, k, -1))[..., None]
        return put(solved, k, found, -2), None

    inputs = (jnp.arange(size), jnp.moveaxis(triangle, -2, 0), jnp.moveaxis(right, -2, 0))
    unroll = size <= MOST_UNROLLED_ROWS
    return lax.scan(step, jnp.zeros_like(right), inputs, reverse=reverse, unroll=unroll)[0]


@jax.jit
def _eliminate(rows: Array) -> Array:
    size, width = rows.shape[-2:]

    def step(index: Array, upper: Array) -> Array:
        column = pick(upper, index, -1)
        is_wide = upper.ndim == 2 and width > 8
        row = pick(rows, index, -2) - (column @ upper if is_wide else (column[..., None] * upper).sum(-2))
        row = jnp.where(jnp.arange(width) >= index, row / jnp.sqrt(pick(row, index, -1))[..., None], 0)
        return put(upper, index, row, -2)

    return lax.fori_loop(0, size, step, jnp.zeros_like(rows))


@jax.custom_jvp
def _plain_cholesky(matrix: Array) -> Array:
    return _eliminate(matrix).mT


@_plain_cholesky.defjvp
def _plain_cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """dL = L Φ(L⁻¹ dA L⁻ᵀ), where Φ keeps the lower triangle and halves the diagonal (Murray, 2016)."""
    lower = _plain_cholesky(*primals)
    size = lower.shape[-1]
    inverse = solve_lower(lower, np.eye(size))
    return lower, lower @ ((inverse @ tangents[0] @ inverse.mT) * (np.tri(size) - 0.5 * np.eye(size)))
