from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import ModelError
from ppl.distributions import constraints
from ppl.distributions.arrays import Numeric, Shape, as_float, namespace, sum_last
from ppl.distributions.base import Distribution
from ppl.distributions.special import Tails, log_indicator


class Delta(Distribution):
    """All the mass at `v`, whose last `event_dim` axes are one event. Integers make it discrete."""

    arg_constraints: ClassVar = {"v": constraints.real, "log_density": constraints.extended_real}
    has_density = False
    v: Numeric
    log_density: Numeric

    def __init__(self, v: Numeric = 0.0, log_density: Numeric = 0.0, event_dim: int = 0) -> None:
        self.event_dim = event_dim
        super().__init__(v=v, log_density=log_density)

    @property
    def support(self) -> constraints.Constraint:
        if self.v.dtype.kind == "f":
            return constraints.independent(constraints.real, self.event_dim)
        point = namespace(self.v).asarray(self.v, dtype=int)
        return constraints.independent(constraints.integer_interval(point, point), self.event_dim)

    @property
    def batch_shape(self) -> Shape:
        if not 0 <= self.event_dim <= np.ndim(self.v):
            raise ModelError(
                f"Delta's v has shape {np.shape(self.v)}, so event_dim cannot be {self.event_dim}."
            )
        return self._broadcast(
            v=np.shape(self.v)[: np.ndim(self.v) - self.event_dim], log_density=np.shape(self.log_density)
        )

    @property
    def event_shape(self) -> Shape:
        return np.shape(self.v)[np.ndim(self.v) - self.event_dim :]

    def log_prob(self, value: Numeric) -> Array:
        matches = log_indicator(as_float(value) == as_float(self.v))
        return sum_last(matches, self.event_dim) + as_float(self.log_density)

    def is_mass(self, value: Numeric) -> Numeric:
        return True

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        point = jnp.asarray(self.v, dtype=int if self.support.is_discrete else float)
        return jnp.broadcast_to(point, self._draw_shape(sample_shape))

    @property
    def mean(self) -> Array:
        return self._full(self.v)

    @property
    def variance(self) -> Array:
        return self._full(0.0)

    def _log_tails(self, x: Array) -> Tails:
        return log_indicator(x >= self.v), log_indicator(x < self.v)

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return self.mean + jnp.zeros_like(log_cdf)

    def __repr__(self) -> str:
        return super().__repr__().replace(", log_density=0)", ")")
