"""Filling the gaps in a vector from their distribution given its other entries."""

from functools import partial

import jax.numpy as jnp
from jax import Array

from ppl.sequences.gaussian import Gaussian, update


@partial(jnp.vectorize, signature="(n),(n),(n,n),(n)->(n)")
def filled_normal(value: Array, mean: Array, root: Array, noise: Array) -> Array:
    """`value` is normal, with a covariance that has this `root` and may be singular. `noise` is standard."""
    size = len(value)
    given, _ = update(Gaussian(mean, root), value, jnp.eye(size), jnp.zeros((size, size)))
    return jnp.where(jnp.isnan(value), given.mean + given.root @ noise, value)
