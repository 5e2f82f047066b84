import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import ModelError
from ppl.distributions.arrays import Numeric, Shape, as_shape
from ppl.distributions.base import Distribution
from ppl.distributions.constraints import Constraint
from ppl.distributions.special import Tails
from ppl.distributions.wrappers.reshaped import Reshaped


class Expanded(Reshaped):
    """Independent copies of `base`, filling a larger batch. `expand` makes one."""

    def __init__(self, base: Distribution, batch_shape: Shape) -> None:
        old, new = base.batch_shape, as_shape(batch_shape)
        if len(old) > len(new) or any(a not in (1, b) for a, b in zip(old[::-1], new[::-1], strict=False)):
            raise ModelError(f"{base!r} has batch shape {old}, which does not expand to {new}.")
        self.base, self.target = base.base if isinstance(base, Expanded) else base, new

    @property
    def support(self) -> Constraint:
        return self.base.support

    @property
    def batch_shape(self) -> Shape:
        return self._broadcast(base=self.base.batch_shape, expansion=self.target)

    @property
    def event_shape(self) -> Shape:
        return self.base.event_shape

    def log_prob(self, value: Numeric) -> Array:
        return self._fill(self.base.log_prob(value))

    def is_mass(self, value: Numeric) -> Numeric:
        return self.base.is_mass(value)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        leading, new = as_shape(sample_shape), self.batch_shape
        old = (1,) * (len(new) - len(self.base.batch_shape)) + self.base.batch_shape
        grown = [axis for axis in range(len(new)) if old[axis] != new[axis]]
        copies = tuple(new[axis] for axis in grown)
        kept = tuple(size for axis, size in enumerate(new) if axis not in grown)
        draws = self.base.sample(key, leading + copies).reshape(leading + copies + kept + self.event_shape)
        start = len(leading)
        return jnp.moveaxis(draws, range(start, start + len(grown)), [start + axis for axis in grown])

    def log_tails(self, value: Numeric) -> Tails:
        lower, upper = self.base.log_tails(value)
        return self._fill(lower), self._fill(upper)

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return self._fill(self.base.invert_tails(log_cdf, log_sf))

    def _fill(self, result: Array) -> Array:
        return jnp.broadcast_to(result, np.broadcast_shapes(result.shape, self.target))

    def __repr__(self) -> str:
        return f"{self.base!r}.expand({self.target})"
