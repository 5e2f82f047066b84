"""What the families `loc + scale * noise` have in common."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from ppl.distributions import constraints
from ppl.distributions.arrays import Numeric, Shape, as_float
from ppl.distributions.base import Distribution


class LocationScale(Distribution):
    """A subclass describes the noise, which is its member with `loc` 0 and `scale` 1."""

    arg_constraints: ClassVar[Mapping[str, constraints.Constraint]] = {
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support = constraints.real
    is_location_scale = True
    is_symmetric: ClassVar[bool] = True  # about `loc`
    loc: Numeric
    scale: Numeric

    def __init__(self, loc: Numeric = 0.0, scale: Numeric = 1.0) -> None:
        super().__init__(loc=loc, scale=scale)

    @abstractmethod
    def _log_kernel(self, z: Array) -> Array:
        """The log density of the noise, but for `_log_normaliser`."""

    def _log_normaliser(self) -> Numeric:
        return 0.0

    @abstractmethod
    def _noise(self, key: Array, shape: Shape) -> Array: ...

    @abstractmethod
    def _noise_moments(self) -> tuple[Numeric, Numeric]:
        """The mean and the variance of the noise."""

    def log_prob(self, value: Numeric) -> Array:
        log_normaliser = jnp.log(as_float(self.scale)) + self._log_normaliser()
        return self._log_kernel(self._standardise(value)) - log_normaliser

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return self._place(self._noise(key, self._draw_shape(sample_shape)))

    @property
    def mean(self) -> Array:
        return self._full(self._place(self._noise_moments()[0]))

    @property
    def variance(self) -> Array:
        return self._full(as_float(self.scale) ** 2 * self._noise_moments()[1])

    def _standardise(self, value: Numeric) -> Array:
        return (as_float(value) - as_float(self.loc)) * (1 / as_float(self.scale))

    def _place(self, z: Numeric) -> Array:
        return as_float(self.loc) + as_float(self.scale) * z
