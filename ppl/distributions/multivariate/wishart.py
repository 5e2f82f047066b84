from collections.abc import Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
    as_float,
    diagonal,
    floats,
    namespace,
)
from ppl.distributions.base import Distribution, derived
from ppl.distributions.linalg import cholesky, half_log_det, solve_lower
from ppl.distributions.multivariate.elliptical import cholesky_of_inverse, gram, inverse_gram, matrix_size
from ppl.distributions.special import (
    LOG_2,
    LOG_PI,
    log_gamma,
)


class Wishart(Distribution):
    """The scatter matrix of `concentration` Gaussian vectors with covariance `scale_matrix`.

    Give that matrix, its inverse `rate_matrix`, or its lower Cholesky factor.
    """

    arg_constraints: ClassVar = {
        "concentration": constraints.positive,
        "scale_matrix": constraints.positive_definite,
        "rate_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.positive_definite
    concentration: Numeric

    def __init__(
        self,
        concentration: Numeric,
        scale_matrix: Numeric = None,
        rate_matrix: Numeric = None,
        scale_tril: Numeric = None,
    ) -> None:
        matrix = self._one_of(scale_matrix=scale_matrix, rate_matrix=rate_matrix, scale_tril=scale_tril)
        super().__init__(concentration=concentration, **matrix)

    @derived
    def scale_tril(self) -> Array:
        return (
            cholesky_of_inverse(self.rate_matrix)
            if "rate_matrix" in vars(self)
            else cholesky(self.scale_matrix)
        )

    @derived
    def scale_matrix(self) -> Array:
        return gram(self.scale_tril)

    @derived
    def rate_matrix(self) -> Array:
        return inverse_gram(self.scale_tril)

    @property
    def event_shape(self) -> Shape:
        return (matrix_size(self),) * 2

    def relations(self) -> Iterator[tuple[str, Numeric]]:
        least = matrix_size(self) - 1
        yield f"concentration > {least}", namespace(self.concentration).greater(self.concentration, least)

    def log_prob(self, value: Numeric) -> Array:
        size, (df, scale) = matrix_size(self), floats(self.concentration, self.scale_tril)
        x, inside = self._restrict(value, np.eye(size))
        root = cholesky(x)
        log_gammas = log_gamma((df[..., None] - np.arange(size)) / 2).sum(-1) + size * (size - 1) / 4 * LOG_PI
        log_normaliser = df * (half_log_det(scale) + size * LOG_2 / 2) + log_gammas
        trace = jnp.square(solve_lower(scale, root)).sum((-2, -1))
        return (df - size - 1) * half_log_det(root) - trace / 2 - log_normaliser + inside

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        df, scale = floats(self.concentration, self.scale_tril)
        return gram(scale @ bartlett(key, df, self._draw_shape(sample_shape)))

    @property
    def mean(self) -> Array:
        return as_float(self.concentration)[..., None, None] * as_float(self.scale_matrix)

    @property
    def variance(self) -> Array:
        df, scale = floats(self.concentration, self.scale_matrix)
        return df[..., None, None] * (scale**2 + diagonal(scale)[..., None] * diagonal(scale)[..., None, :])


def bartlett(key: Array, df: Array, shape: Shape) -> Array:
    """Cholesky factors of Wishart matrices whose scale is the identity."""
    size, (normal_key, gamma_key) = shape[-1], jax.random.split(key)
    squares = 2 * jax.random.gamma(gamma_key, (df[..., None] - np.arange(size)) / 2, shape[:-1])
    roots = jnp.sqrt(jnp.maximum(squares, jnp.finfo(squares.dtype).tiny))
    return jnp.tril(jax.random.normal(normal_key, shape), -1) + roots[..., None] * np.eye(size)
