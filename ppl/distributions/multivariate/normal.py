from typing import ClassVar

import jax
import numpy as np
from jax import Array

from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
    as_float,
    is_concrete,
)
from ppl.distributions.base import derived
from ppl.distributions.linalg import cholesky, distance
from ppl.distributions.multivariate.elliptical import Elliptical, cholesky_of_inverse, gram, inverse_gram
from ppl.distributions.special import (
    LOG_SQRT_2PI,
)


class MultivariateNormal(Elliptical):
    """A Gaussian vector. Give its covariance, the inverse of that, or its lower Cholesky factor."""

    arg_constraints: ClassVar = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }

    def __init__(
        self,
        loc: Numeric = 0.0,
        covariance_matrix: Numeric = None,
        precision_matrix: Numeric = None,
        scale_tril: Numeric = None,
    ) -> None:
        matrix = self._one_of(
            covariance_matrix=covariance_matrix, precision_matrix=precision_matrix, scale_tril=scale_tril
        )
        super().__init__(loc, **matrix)

    @derived
    def scale_tril(self) -> Array:
        if "precision_matrix" in vars(self):
            return cholesky_of_inverse(self.precision_matrix)
        return cholesky(self.covariance_matrix)

    @derived
    def covariance_matrix(self) -> Array:
        return gram(self.scale_tril)

    @derived
    def precision_matrix(self) -> Array:
        return inverse_gram(self.scale_tril)

    def _distances(self, value: Numeric) -> tuple[Array, Array]:
        given = vars(self).get("covariance_matrix")
        if is_concrete(given) or self.batch_shape or np.ndim(value) != 1:
            return super()._distances(value)
        return distance(as_float(given), self._full(as_float(value) - as_float(self.loc)))

    def log_prob(self, value: Numeric) -> Array:
        squares, log_volume = self._distances(value)
        return -0.5 * squares - (log_volume + self.event_shape[0] * LOG_SQRT_2PI)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return self._place(jax.random.normal(key, self._draw_shape(sample_shape)))

    @property
    def mean(self) -> Array:
        return self._full(self.loc)

    @property
    def variance(self) -> Array:
        return self._full(self._squared_scales())
