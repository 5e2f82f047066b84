"""Integrating exp(-|offset + design @ x|² / 2) over x, by orthogonal factorisations alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.distributions.special import LOG_SQRT_2PI
from ppl.sequences.gaussian import Gaussian
from ppl.sequences.linalg import solve_lower


def linearised(function: Callable[[Array], Any], size: int) -> tuple[Any, Any]:
    """The value of a function at a vector of zeros, and its Jacobian there along a last axis."""
    slopes, value = jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(jnp.zeros(size))
    return value, slopes


def covariance(root: Array) -> Array:
    """For roots with any leading axes."""
    return root @ root.mT


class Integral(NamedTuple):
    posterior: Gaussian
    residuals: Array  # at the posterior mean
    log_volume: Array  # of the integral, but for the residuals
    pivots: Array  # how much of each column the earlier ones leave


def integrate(design: Array, offset: Array) -> Integral:
    """For a design of shape (terms, unknowns)."""
    terms, size = design.shape
    if not size:
        return Integral(Gaussian(jnp.zeros(0), jnp.zeros((0, 0))), offset, jnp.zeros(()), jnp.zeros(0))
    basis, upper = jnp.linalg.qr(jnp.pad(design, ((0, max(size - terms, 0)), (0, 0))))
    root = solve_lower(upper.T, jnp.eye(size)).T
    along, pivots = offset @ basis[:terms], jnp.abs(jnp.diagonal(upper))
    log_volume = jnp.sum(LOG_SQRT_2PI - jnp.log(pivots))
    return Integral(Gaussian(-root @ along, root), offset - basis[:terms] @ along, log_volume, pivots)


def is_lost(pivots: Array, squares: Array) -> Array:
    """Whether only rounding is left of columns that had these sums of squares."""
    return ~(pivots > 2**12 * jnp.finfo(pivots.dtype).eps * jnp.sqrt(squares))


class Arrow(NamedTuple):
    """A normal distribution of shared unknowns and of some in each row, which are independent given those.

    With u and each w[n] standard normal, the shared ones are `shared.mean + shared.root @ u`, and row n's
    are `mean[n] + lever[n] @ u + root[n] @ w[n]`. The last row is empty, and takes the terms of no row.
    """

    shared: Gaussian
    mean: Array
    lever: Array
    root: Array

    @property
    def noises(self) -> int:
        return len(self.shared.mean) + self.mean.size

    def draw(self, key: Array) -> tuple[Array, Array]:
        return self.at(jax.random.normal(key, (self.noises,)))

    def at(self, noise: Array) -> tuple[Array, Array]:
        """The shared unknowns and those of the rows, where u and w are `noise`."""
        size = len(self.shared.mean)
        u, w = noise[:size], noise[size:].reshape(self.mean.shape)
        own = self.mean + self.lever @ u + (self.root * w[:, None]).sum(-1)
        return self.shared.mean + self.shared.root @ u, own

    def variance(self, slopes: Array, rows: np.ndarray) -> Array:
        """Of linear functions, each with `slopes` in the unknowns of its row and then in the shared ones."""
        width = self.mean.shape[1]
        own, shared = slopes[..., :width, None], slopes[..., width:]
        in_u = shared @ self.shared.root + (own * self.lever[rows]).sum(-2)
        return jnp.square(in_u).sum(-1) + jnp.square((own * self.root[rows]).sum(-2)).sum(-1)


def integrate_rows(
    design: Array, offset: Array, rows: np.ndarray, used: np.ndarray
) -> tuple[Arrow, Array, Array]:
    """The posterior, the log integral by row, and whether the design is singular, in time linear in its size.

    Term i reads the unknowns of row `rows[i]`, in the first columns, and the shared ones. `used` marks which
    of a row's exist. They are eliminated by modified Gram-Schmidt, which is as stable as Householder's QR.
    """
    count, width = used.shape

    def by_row(array: Array) -> Array:
        return jax.ops.segment_sum(array, rows, count) if count > 1 else array.sum(0, keepdims=True)

    rest, pivot_rows = jnp.column_stack([design, offset]) if width else design, []
    for column in range(width):
        first, rest = rest[:, :1], rest[:, 1:]
        pivot = jnp.sqrt(jnp.where(used[:, column, None], by_row(first**2), 1))
        unit = first / pivot[rows]
        overlap = by_row(unit * rest)
        rest -= unit * overlap[rows]
        pivot_rows.append(jnp.concatenate([jnp.zeros((count, column)), pivot, overlap], axis=1))
    shared = integrate(*((rest[:, :-1], rest[:, -1]) if width else (design, offset)))
    upper = jnp.stack(pivot_rows, axis=1) if width else jnp.zeros((count, 0, design.shape[1] + 1))
    own, coupling, along = upper[..., :width], upper[..., width:-1], upper[..., -1]
    root = solve_lower(own.mT, jnp.eye(width)).mT if width else own
    mean = -(root * (along + coupling @ shared.posterior.mean)[:, None]).sum(-1)
    pivots = jnp.diagonal(own, axis1=1, axis2=2)
    log_integrals = (
        jnp.where(used, LOG_SQRT_2PI - jnp.log(pivots), 0).sum(1) - by_row(shared.residuals**2) / 2
    )
    is_singular = jnp.any(used & is_lost(pivots, by_row(design[:, :width] ** 2)))
    is_singular |= is_lost(shared.pivots, jnp.square(design[:, width:]).sum(0)).any()
    posterior = Arrow(shared.posterior, mean, -root @ coupling @ shared.posterior.root, root)
    return posterior, log_integrals.at[-1].add(shared.log_volume), is_singular
