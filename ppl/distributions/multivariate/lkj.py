from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import ModelError
from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
    as_float,
    diagonal,
)
from ppl.distributions.base import Distribution
from ppl.distributions.multivariate.wishart import bartlett
from ppl.distributions.special import (
    LOG_PI,
    log_rising,
)


class LKJCholesky(Distribution):
    """The Cholesky factor of a correlation matrix R, whose density goes as det(R) ** (concentration - 1)."""

    arg_constraints: ClassVar = {"concentration": constraints.positive}
    support = constraints.corr_cholesky
    concentration: Numeric

    def __init__(self, dimension: int, concentration: Numeric = 1.0) -> None:
        if not isinstance(dimension, int | np.integer) or dimension < 1:
            raise ModelError(f"LKJCholesky's dimension must be a positive integer, not {dimension!r}.")
        self.dimension = int(dimension)
        super().__init__(concentration=concentration)

    @property
    def event_shape(self) -> Shape:
        return self.dimension, self.dimension

    @property
    def _df(self) -> Array:
        """That of the Wishart matrix whose correlations these are."""
        return 2 * as_float(self.concentration) + (self.dimension - 1)

    def log_prob(self, value: Numeric) -> Array:
        (x, inside), rows = self._restrict(value, 1.0), np.arange(self.dimension)
        left = self._df[..., None] - rows
        log_normaliser = (rows * LOG_PI / 2 - log_rising(left / 2, rows / 2)).sum(-1)
        return ((left - 2) * jnp.log(diagonal(x)))[..., 1:].sum(-1) - log_normaliser + inside

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        factor = bartlett(key, self._df, self._draw_shape(sample_shape))
        return factor / jnp.linalg.norm(factor, axis=-1, keepdims=True)

    @property
    def mean(self) -> Array:
        df = self._df[..., None, None]
        left = df - np.arange(self.dimension)
        return jnp.exp(log_rising(left / 2, 0.5) - log_rising(df / 2, 0.5)) * np.eye(self.dimension)

    @property
    def variance(self) -> Array:
        df, size = self._df[..., None, None], self.dimension
        return (jnp.tri(size, k=-1) + (df - np.arange(size)) * np.eye(size)) / df - self.mean**2
