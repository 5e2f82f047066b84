import jax.numpy as jnp
from jax import Array

from ppl.core.errors import ModelError
from ppl.distributions import constraints
from ppl.distributions.arrays import Numeric, Shape, last_axes, sum_last
from ppl.distributions.base import Distribution
from ppl.distributions.wrappers.reshaped import Reshaped


class Independent(Reshaped):
    """`base`, with its last batch axes taken as part of one event. `to_event` makes one."""

    def __init__(self, base: Distribution, reinterpreted_batch_ndims: int) -> None:
        if not 0 <= reinterpreted_batch_ndims <= len(base.batch_shape):
            raise ModelError(
                f"{base!r} has batch shape {base.batch_shape}, so {reinterpreted_batch_ndims} of its axes "
                "cannot join the event. Use `expand` first."
            )
        self.base, self.reinterpreted_batch_ndims = base, reinterpreted_batch_ndims

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(self.base.support, self.reinterpreted_batch_ndims)

    @property
    def batch_shape(self) -> Shape:
        shape = self.base.batch_shape
        return shape[: len(shape) - self.reinterpreted_batch_ndims]

    @property
    def event_shape(self) -> Shape:
        return self.base.shape[len(self.batch_shape) :]

    def log_prob(self, value: Numeric) -> Array:
        return sum_last(self.base.log_prob(value), self.reinterpreted_batch_ndims)

    def is_mass(self, value: Numeric) -> Numeric:
        each = jnp.broadcast_to(self.base.is_mass(value), self.base.log_prob(value).shape)
        return each.all(last_axes(self.reinterpreted_batch_ndims))

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return self.base.sample(key, sample_shape)

    def __repr__(self) -> str:
        return f"{self.base!r}.to_event({self.reinterpreted_batch_ndims})"
