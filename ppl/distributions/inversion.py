"""Quantiles of distributions that have no formula for them."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from ppl.distributions.arrays import Shape


def smallest_where(holds: Callable[[Array], Array], shape: Shape, whole: bool) -> Array:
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
