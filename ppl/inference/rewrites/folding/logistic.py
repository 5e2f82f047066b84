"""The total of many log sigmoids, with one exponential for each and one logarithm for several."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from ppl.core import runtime

_TO_A_PRODUCT = 8


@jax.custom_jvp
def log_sigmoid_total(x: Array) -> Array:
    """Each is min(x, 0) plus the logarithm of the larger chance, which follows from the slope."""
    if runtime.on_accelerator() or runtime.sharding_devices() > 1:
        return jax.nn.log_sigmoid(x).sum()  # a product of distant rows would move them between devices
    slope = jax.nn.sigmoid(-x).ravel()
    larger, width = jnp.maximum(slope, 1 - slope), x.size // _TO_A_PRODUCT
    product = reduce(
        jnp.multiply, (larger[part * width : (part + 1) * width] for part in range(_TO_A_PRODUCT))
    )
    return jnp.minimum(x, 0).sum() + jnp.log(product).sum() + jnp.log(larger[_TO_A_PRODUCT * width :].prod())


@log_sigmoid_total.defjvp
def _jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return log_sigmoid_total(*primals), (jax.nn.sigmoid(-primals[0]) * tangents[0]).sum()
