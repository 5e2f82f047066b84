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
from ppl.distributions.base import Distribution
from ppl.distributions.continuous.location_scale import LocationScale
from ppl.distributions.incomplete import beta_tails
from ppl.distributions.special import (
    LOG_2,
    Tails,
    log_rising,
    tails_from,
)


class StudentT(LocationScale):
    """Student's t with `df` degrees of freedom."""

    arg_constraints: ClassVar = {"df": constraints.positive, **LocationScale.arg_constraints}
    df: Numeric

    def __init__(self, df: Numeric, loc: Numeric = 0.0, scale: Numeric = 1.0) -> None:
        Distribution.__init__(self, df=df, loc=loc, scale=scale)

    def _log_kernel(self, z: Array) -> Array:
        df = as_float(self.df)
        return (-0.5 * (df + 1)) * jnp.log1p(jnp.square(z) * (1 / df))

    def _log_normaliser(self) -> Numeric:
        df = as_float(self.df)
        return 0.5 * jnp.log(math.pi * df) - log_rising(0.5 * df, 0.5)

    def _noise(self, key: Array, shape: Shape) -> Array:
        return jax.random.t(key, as_float(self.df), shape)

    def _noise_moments(self) -> tuple[Numeric, Numeric]:
        return student_moments(as_float(self.df))

    def _log_tails(self, x: Array) -> Tails:
        z, df = self._standardise(x), as_float(self.df)
        # Kept off zero, where the square would lose the derivative, and from overflowing.
        limits = jnp.finfo(z.dtype)
        size = jnp.minimum(jnp.where(z < 0, -z, z) + limits.tiny ** (1 / 3), limits.max**0.5 / 2)
        square = jnp.square(size)
        both_sides, _ = beta_tails(df / 2, as_float(0.5), df / (df + square), square / (df + square))
        return tails_from(both_sides - LOG_2, z < 0)


def student_moments(df: Array) -> tuple[Array, Array]:
    """The mean and the variance at scale one: NaN where undefined."""
    undefined = jnp.where(df > 1, 0.0, jnp.nan)
    return undefined, jnp.where(df > 2, df / jnp.where(df > 2, df - 2, 1), jnp.inf) + undefined
