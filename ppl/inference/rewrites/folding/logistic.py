"""The total of many log sigmoids, with one exponential for each and one logarithm for several."""

import jax
import jax.numpy as jnp
from jax import Array

_TO_A_PRODUCT = 8


@jax.custom_jvp
def log_sigmoid_total(x: Array) -> Array:
    return _total_and_slope(x)[0]


@log_sigmoid_total.defjvp
def _jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    total, slope = _total_and_slope(*primals)
    return total, (slope * tangents[0]).sum()


def _total_and_slope(x: Array) -> tuple[Array, Array]:
    positive = x > 0
    small = jnp.exp(jnp.where(positive, -x, x))
    width = x.size // _TO_A_PRODUCT
    product = 1 + small[:width]
    for part in range(1, _TO_A_PRODUCT):
        product *= 1 + small[part * width : (part + 1) * width]
    logs = jnp.log(product).sum() + jnp.log1p(small[_TO_A_PRODUCT * width :]).sum()
    return jnp.where(positive, 0, x).sum() - logs, jnp.where(positive, small, 1) / (1 + small)
