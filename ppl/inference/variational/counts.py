"""The automatic guide of a model with unbounded counts, which can be neither differentiated nor summed."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from ppl.core.errors import ModelError
from ppl.distributions import Distribution, Normal, Transformed, constraints
from ppl.distributions.arrays import Numeric, Shape
from ppl.handlers import param, sample
from ppl.program import Node


class SquaredNormal(Distribution):
    """`least` plus the whole part of max(Normal(loc, scale), 0)², which can mimic a Poisson or geometric."""

    arg_constraints: ClassVar = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "least": constraints.real,
    }
    loc: Numeric
    scale: Numeric
    least: Numeric

    @property
    def support(self) -> constraints.Constraint:
        return constraints.Integers(self.least)

    def log_prob(self, value: Numeric) -> Array:
        count = jnp.asarray(value - self.least, float)
        lower, upper = (ndtr((jnp.sqrt(end) - self.loc) / self.scale) for end in (count, count + 1))
        return jnp.log(upper - jnp.where(count > 0, lower, 0))

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        root = self.loc + self.scale * jax.random.normal(key, self._draw_shape(sample_shape))
        return (self.least + jnp.floor(jnp.square(jnp.maximum(root, 0)))).astype(int)


def mean_field_guide(nodes: Sequence[Node]) -> Callable[[], None]:
    """Independent sites, each element with a location and a scale of its own."""
    laws = {node.name: _law(node) for node in nodes}

    def guide() -> None:
        for node in nodes:
            shape = node.site.time_shape + node.law.free_shape
            loc = param(f"{node.name} (loc)", np.full(shape, 2.0 * node.is_discrete).ravel())
            scale = param(f"{node.name} (scale)", np.full(shape, 0.5).ravel(), constraints.positive)
            sample(node.name, laws[node.name](loc.reshape(shape), scale.reshape(shape)))

    return guide


def _law(node: Node) -> Callable[[Any, Any], Distribution]:
    support = node.law.fixed
    if support is not None and not node.is_discrete:
        return lambda loc, scale: Transformed(Normal(loc, scale), support.bijection())
    if support is None or support.bounds is None or not np.isfinite(least := support.bounds[0]).all():
        raise ModelError(
            f"Beside unbounded counts, SVI has no automatic guide for {node.site.place}, whose range is not "
            "fixed or has no least value. Write a guide, or use `ppl.Gibbs()` or `ppl.SMC()`."
        )
    return lambda loc, scale: SquaredNormal(loc=loc, scale=scale, least=least)
