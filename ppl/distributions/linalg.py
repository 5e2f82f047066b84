"""Work with Cholesky factors that a sampler's loop can hold: small matrices call no LAPACK routine."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.distributions.arrays import diagonal
from ppl.sequences.linalg import MOST_PLAIN_ROWS, cholesky, solve_lower

__all__ = ["MOST_PLAIN_ROWS", "cholesky", "half_log_det", "solve_lower", "whiten"]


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
