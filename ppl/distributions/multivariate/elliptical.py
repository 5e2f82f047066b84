"""What the families `loc + scale_tril @ noise` have in common."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import ModelError
from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
    as_array,
    as_float,
    namespace,
)
from ppl.distributions.base import Distribution
from ppl.distributions.linalg import cholesky, half_log_det, solve_lower, whiten
from ppl.distributions.stackwise import stackwise


class Elliptical(Distribution):
    """A vector whose density depends on its Mahalanobis distance from `loc`."""

    support = constraints.real_vector
    loc: Numeric
    scale_tril: Numeric

    def __init__(self, loc: Numeric, **parameters: Numeric) -> None:
        loc = as_array(loc, f"{type(self).__name__}'s loc")
        super().__init__(loc=loc if loc.ndim else namespace(loc).asarray(loc)[None], **parameters)
        if self.loc.shape[-1] not in (1, *self.event_shape):
            raise ModelError(
                f"{type(self).__name__}'s loc has shape {self.loc.shape}, "
                f"but its matrix has {self.event_shape[0]} rows."
            )

    @property
    def event_shape(self) -> Shape:
        return (matrix_size(self),)

    def _distances(self, value: Numeric) -> tuple[Array, Array]:
        """The squared Mahalanobis distances, and half the log determinant of the scale matrix."""
        lower = as_float(self.scale_tril)
        return jnp.square(whiten(lower, as_float(value) - as_float(self.loc))).sum(-1), half_log_det(lower)

    def _place(self, noise: Array) -> Array:
        return as_float(self.loc) + jnp.einsum("...ij,...j->...i", as_float(self.scale_tril), noise)

    def _squared_scales(self) -> Array:
        return jnp.square(as_float(self.scale_tril)).sum(-1)


def matrix_size(family: Distribution) -> int:
    """The number of rows of the family's one matrix parameter, which must be square."""
    name, shape = next((name, value.shape) for name, value, rule in family.arguments() if rule.event_dim == 2)
    if shape[-1] != shape[-2]:
        raise ModelError(f"{type(family).__name__}'s {name} must be square, but has shape {shape}.")
    return shape[-1]


def gram(lower: Numeric) -> Array:
    return as_float(lower) @ as_float(lower).mT


def inverse_gram(lower: Numeric) -> Array:
    """(L Lᵀ)⁻¹."""
    return gram(solve_lower(lower, np.eye(lower.shape[-1])).mT)


@stackwise(2)
def cholesky_of_inverse(matrix: Numeric) -> Array:
    """The lower factor of the inverse, from one factorisation of the matrix with its order reversed."""
    upper = cholesky(as_float(matrix)[..., ::-1, ::-1])[..., ::-1, ::-1]
    return solve_lower(upper.mT, np.eye(upper.shape[-1]))
