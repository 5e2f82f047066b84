import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
    as_float,
)
from ppl.distributions.continuous.student_t import student_moments
from ppl.distributions.multivariate.elliptical import Elliptical
from ppl.distributions.special import (
    log_rising,
)


class MultivariateStudentT(Elliptical):
    """Student's t for vectors, with scale matrix `scale_tril @ scale_tril.T`."""

    arg_constraints: ClassVar = {
        "df": constraints.positive,
        "loc": constraints.real_vector,
        "scale_tril": constraints.lower_cholesky,
    }
    df: Numeric

    def __init__(self, df: Numeric, loc: Numeric = 0.0, scale_tril: Numeric = None) -> None:
        super().__init__(loc, df=df, scale_tril=scale_tril)

    def log_prob(self, value: Numeric) -> Array:
        (squares, log_volume), df, half_size = (
            self._distances(value),
            as_float(self.df),
            self.event_shape[0] / 2,
        )
        log_normaliser = log_volume + half_size * jnp.log(math.pi * df) - log_rising(df / 2, half_size)
        return -(df / 2 + half_size) * jnp.log1p(squares * (1 / df)) - log_normaliser

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        shape, half_df, keys = self._draw_shape(sample_shape), as_float(self.df) / 2, jax.random.split(key)
        spread = jnp.sqrt(half_df / jax.random.gamma(keys[0], half_df, shape[:-1]))
        return self._place(jax.random.normal(keys[1], shape) * spread[..., None])

    @property
    def mean(self) -> Array:
        return self._full(as_float(self.loc) + student_moments(as_float(self.df))[0][..., None])

    @property
    def variance(self) -> Array:
        return self._full(self._squared_scales() * student_moments(as_float(self.df))[1][..., None])
