"""Work with Cholesky factors that a sampler's loop can hold: small matrices call no LAPACK routine."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.distributions.arrays import diagonal
from ppl.distributions.stackwise import stackwise
from ppl.sequences import linalg
from ppl.sequences.linalg import MOST_PLAIN_ROWS, solve_lower

__all__ = ["MOST_PLAIN_ROWS", "cholesky", "distance", "half_log_det", "seen_root", "solve_lower", "whiten"]

_SMALLEST_HALF, _MOST_HALVINGS = 64, 2

cholesky = stackwise(2)(linalg.cholesky)


@stackwise(2, 1)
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


def seen_root(cov: Array, seen: Array) -> Array:
    """The Cholesky factor of each `cov`, had the unseen variables been independent and standard."""
    return cholesky(jnp.where(seen[..., None] & seen[..., None, :], cov, np.eye(seen.shape[-1])))


def half_log_det(lower: Array) -> Array:
    """½ log det(L Lᵀ)."""
    return jnp.log(diagonal(lower)).sum(-1)


@jax.custom_jvp
def distance(covariance: Array, vector: Array) -> tuple[Array, Array]:
    """vᵀ K⁻¹ v and ½ log det K for one matrix and vector. The derivative skips that of the factor."""
    lower = cholesky(covariance)
    return jnp.square(solve_lower(lower, vector)).sum(), half_log_det(lower)


@distance.defjvp
def _distance_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Any, Any]:
    (covariance, vector), (d_covariance, d_vector) = primals, tangents
    lower = cholesky(covariance)
    inverse, precision = _inverses(lower, _MOST_HALVINGS)
    white = inverse @ vector
    pulled = white @ inverse
    d_square = 2 * pulled @ d_vector - (jnp.outer(pulled, pulled) * d_covariance).sum()
    return (white @ white, half_log_det(lower)), (d_square, 0.5 * (precision * d_covariance).sum())


def _inverses(lower: Array, halvings: int) -> tuple[Array, Array]:
    """L⁻¹ and (L Lᵀ)⁻¹. Taken in halves, they skip the products with zeros and with mirror images."""
    half = len(lower) // 2
    if half < _SMALLEST_HALF or not halvings:
        inverse = solve_lower(lower, np.eye(len(lower)))
        return inverse, inverse.T @ inverse
    first, first_gram = _inverses(lower[:half, :half], halvings - 1)
    last, last_gram = _inverses(lower[half:, half:], halvings - 1)
    corner = -last @ (lower[half:, :half] @ first)
    across = last.T @ corner
    return (
        jnp.block([[first, jnp.zeros(corner.T.shape)], [corner, last]]),
        jnp.block([[first_gram + corner.T @ corner, across.T], [across, last_gram]]),
    )
