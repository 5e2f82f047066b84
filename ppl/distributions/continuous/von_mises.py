import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
    as_float,
)
from ppl.distributions.base import Distribution
from ppl.distributions.rejection import first_accepted
from ppl.distributions.special import (
    Tails,
    log_sum_exp,
    safe_log,
)


class VonMises(Distribution):
    """An angle in [-π, π], with density proportional to exp(concentration * cos(x - loc)).

    `mean` and `variance` are circular: the direction, and one minus the length, of the mean unit vector.
    """

    arg_constraints: ClassVar = {"loc": constraints.real, "concentration": constraints.nonnegative}
    support = constraints.circular
    loc: Numeric
    concentration: Numeric

    def __init__(self, loc: Numeric, concentration: Numeric) -> None:
        super().__init__(loc=loc, concentration=concentration)

    def _log_density(self, offset: Array) -> Array:
        kappa = as_float(self.concentration)
        log_normaliser = jnp.where(kappa < 0, jnp.nan, jnp.log(2 * math.pi * lax.bessel_i0e(kappa)))
        return (-2 * kappa) * jnp.square(jnp.sin(0.5 * offset)) - log_normaliser

    def log_prob(self, value: Numeric) -> Array:
        x, inside = self._restrict(value, 0.0)
        return self._log_density(x - as_float(self.loc)) + inside

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        kappa = jnp.broadcast_to(as_float(self.concentration), self._draw_shape(sample_shape))
        return _wrap(as_float(self.loc) + _draw_offsets(key, jnp.maximum(kappa, 1e-12)))

    @property
    def mean(self) -> Array:
        return self._full(_wrap(as_float(self.loc)))

    @property
    def variance(self) -> Array:
        kappa = as_float(self.concentration)
        return self._full(1 - lax.bessel_i1e(kappa) / lax.bessel_i0e(kappa))

    def _log_tails(self, x: Array) -> Tails:
        return self._log_arc(-math.pi - self.mean, x - self.mean), self._log_arc(
            x - self.mean, math.pi - self.mean
        )

    def _log_arc(self, start: Array, stop: Array) -> Array:
        """The log mass between two offsets in [-2π, 2π], by Gauss-Legendre on each monotone stretch."""
        kappa, axes = jnp.maximum(as_float(self.concentration), 1e-12), [1] * max(start.ndim, stop.ndim)
        edges = np.pi * np.arange(-2, 2).reshape(4, *axes)
        ends = [
            abs(_wrap(jnp.where(end < edges, edges, jnp.where(end >= edges + np.pi, edges + np.pi, end))))
            for end in (start, stop)
        ]
        near, far = jnp.minimum(*ends), jnp.maximum(*ends)
        faded = lax.stop_gradient(jnp.arccos(jnp.maximum(jnp.cos(near) - 40 / kappa, -1)))
        width = jnp.where(faded < far, faded, far) - near
        nodes, weights = (part.reshape(-1, 1, *axes) for part in np.polynomial.legendre.leggauss(32))
        heights = self._log_density(near + width * (nodes + 1) / 2) + np.log(weights / 2)
        return log_sum_exp(log_sum_exp(heights, axis=0) + safe_log(width), axis=0)


def _wrap(angle: Array) -> Array:
    return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))


@jax.jit
def _draw_offsets(key: Array, kappa: Array) -> Array:
    """Best and Fisher (1979)."""
    envelope = 0.5 / kappa + jnp.sqrt(1 + 0.25 / kappa**2)

    def propose(u: Array, v: Array) -> tuple[Array, Array]:
        turn = math.pi * (2 * u - 1)
        cosine = jnp.clip((1 + envelope * jnp.cos(turn)) / (envelope + jnp.cos(turn)), -1, 1)
        gap = kappa * (envelope - cosine)
        return jnp.sign(turn) * jnp.arccos(cosine), (gap > 0) & (jnp.log(gap / v) + 1 < gap)

    return first_accepted(key, kappa.shape, propose)
