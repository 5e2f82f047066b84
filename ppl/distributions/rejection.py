"""Rejection sampling of a whole array at once."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl.distributions.arrays import Shape


def first_accepted(key: Array, shape: Shape, propose: Callable[[Array, Array], tuple[Array, Array]]) -> Array:
    """Each element's first accepted proposal. `propose` maps two uniforms to (value, is it rejected)."""

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, draws, waiting = state
        proposal, rejected = propose(*jax.random.uniform(jax.random.fold_in(key, count), (2, *shape)))
        return count + 1, jnp.where(waiting, proposal, draws), waiting & rejected

    start = jnp.uint32(0), jnp.zeros(shape), jnp.ones(shape, bool)
    return lax.while_loop(lambda state: state[2].any(), attempt, start)[1]
