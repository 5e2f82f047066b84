"""Quantiles of distributions that have no formula for them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.distributions.arrays import Shape, jit_family

if TYPE_CHECKING:
    from ppl.distributions.base import Distribution


@jit_family
def invert_by_bisection(family: "Distribution", log_cdf: Array, log_sf: Array) -> Array:
    """The quantile with these two tails, differentiated implicitly if the family is continuous."""
    is_lower, discrete = log_cdf < log_sf, family.support.is_discrete

    def excess(family: "Distribution", x: Array, log_cdf: Array, log_sf: Array) -> Array:
        lower, upper = family.log_tails(x)
        return jnp.where(is_lower, lower - log_cdf, log_sf - upper)

    fixed, *targets = lax.stop_gradient((family, log_cdf, log_sf))
    shape = np.broadcast_shapes(is_lower.shape, family.batch_shape)
    x = _smallest_where(lambda x: excess(fixed, x, *targets) >= 0, shape, whole=discrete)
    if discrete:
        return x
    error, run = excess(family, x, log_cdf, log_sf), jnp.exp(jnp.minimum(*targets) - fixed.log_prob(x))
    step = (error - lax.stop_gradient(error)) * jnp.where(jnp.isfinite(run), run, 0)
    return x - jnp.where(jnp.isfinite(step), step, 0)  # a step of zero, with the derivative of Newton's


def _smallest_where(holds: Callable[[Array], Array], shape: Shape, whole: bool) -> Array:
    """The smallest float at which a monotone test holds, for each element; with `whole`, its integer part.

    Bisecting the floats' bit patterns needs no starting bracket, and ends within 64 steps at any scale.
    """
    infinity = jnp.full(shape, jnp.inf)
    top = lax.bitcast_convert_type(infinity, jnp.result_type(int))

    def number(rank: Array) -> Array:
        return jnp.sign(rank) * lax.bitcast_convert_type(jnp.abs(rank), infinity.dtype)

    def is_wide(bracket: tuple[Array, Array]) -> Array:
        low, high = bracket
        wide = low + 1 < high
        # Once the bracket is shorter than one, it holds a single integer.
        return (wide & (number(high) - number(low) >= 1) if whole else wide).any()

    def halve(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        reached = holds(number(middle))
        return jnp.where(reached, low, middle), jnp.where(reached, middle, high)

    found = number(lax.while_loop(is_wide, halve, (-top, top))[1])
    return jnp.floor(found) if whole else found
