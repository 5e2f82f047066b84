"""Random keys that cost a few integer operations, and can spread the noise of many particles evenly.

A stream is two 32-bit words. The particles of one stream get the points of a randomly shifted lattice: each
one's noise is exactly uniform, so estimates stay unbiased, but together they leave no gaps or clumps.
Two numbers along one dimension of the lattice differ by a constant, so no dimension may serve twice.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl

from ppl.core.hashing import scrambled
from ppl.distributions import MultivariateNormal, Normal
from ppl.handlers import Site

Stream = tuple[Any, Any]

_ROUNDS = 4
_SHORT = 16
_ROOTS = (0.5 + math.sqrt(1.25), *map(math.sqrt, (2, 3, 7, 11, 13, 17, 19)))
_STRIDES = np.array([int(root % 1 * 2**32) | 1 for root in _ROOTS], np.uint32)


@jax.jit
def branch(stream: Stream, number: Any) -> Stream:
    """An unrelated stream for each number: a Feistel network on MurmurHash3's finaliser."""
    salt = jnp.asarray(number).astype(np.uint32) * np.uint32(0x9E3779B9)

    def turn(count: Any, words: Stream) -> Stream:
        return words[1], words[0] + scrambled(
            words[1] + jnp.asarray(count, np.uint32) * np.uint32(0x7F4A7C15)
        )

    left, right = jnp.broadcast_arrays(jnp.asarray(stream[0], np.uint32), stream[1] ^ salt)
    if jax.__version_info__ < (0, 11):  # whose compiler takes minutes over the unrolled rounds
        return lax.fori_loop(0, _ROUNDS, turn, (left, right))
    return reduce(lambda words, count: turn(count, words), range(_ROUNDS), (left, right))


def for_purpose(stream: Stream, number: int) -> Stream:
    """Like `branch`, for a stream that will be hashed anyway. Each hash spared shortens compilation."""
    return stream[0] + np.uint32(number * 0x632BE5AB % 2**32), stream[1]


def for_particle(stream: Stream, index: Any) -> Stream:
    """The same for a particle, whose noise is then independent of the others'."""
    return stream[0] + jnp.asarray(index, np.uint32) * np.uint32(0xD1B54A33), stream[1]


def allot(sizes: Mapping[str, int]) -> dict[str, int]:
    """The first dimension of each site for which the lattice has room."""
    firsts, taken = {}, 0
    for name, size in sizes.items():
        if taken + size <= len(_STRIDES):
            firsts[name], taken = taken, taken + size
    return firsts


def key_of(stream: Stream, index: Any = 0, dimension: Any = 0, size: int = 0) -> Array:
    """The key of point `index`, in `size` dimensions from that one. A larger draw leaves the lattice."""
    return jax.random.wrap_key_data(_packed(stream, index, dimension), impl=_generator(size))


def sampled(sample: Callable[[Array], Any], key: Array) -> Any:
    """`sample(key)`. A user's distribution may call `jax.random.poisson`, which takes only JAX's own keys."""
    try:
        return sample(key)
    except NotImplementedError:
        return sample(jax.random.wrap_key_data(jax.random.bits(key, (2,), np.uint32), impl="threefry2x32"))


def draw(site: Site, stream: Stream, index: Any, dimension: int | None) -> Array:
    """The site's value. A short Gaussian vector goes by element, so that XLA vectorises over particles."""
    family, size = site.family, math.prod(site.shape)
    room = 0 if dimension is None else size
    if dimension is None:
        stream, index, dimension = for_particle(stream, index), 0, 0
    if not (type(family) in (Normal, MultivariateNormal) and 1 < size <= _SHORT):
        return sampled(site.law.sample, key_of(stream, index, dimension, room)).astype(site.dtype)

    def element(place: Array) -> Array:
        return jax.random.normal(key_of(branch(stream, place), index, dimension + place, min(room, 1)))

    z = lax.map(element, _counters((size,))).reshape(site.shape)
    if isinstance(family, MultivariateNormal):
        return family.loc + (family.scale_tril * z[..., None, :]).sum(-1)
    return family.loc + family.scale * z  # type: ignore[attr-defined]


def _packed(stream: Stream, index: Any = 0, dimension: Any = 0) -> Array:
    words = (jnp.asarray(word, np.uint32) for word in (*stream, index, dimension))
    return jnp.stack(jnp.broadcast_arrays(*words), -1)


def _counters(shape: tuple[int, ...]) -> Array:
    return lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def _bits(room: int, key: Array, width: int, shape: tuple[int, ...]) -> Array:
    if math.prod(shape) > room:
        high, low = branch(for_particle((key[0], key[1]), key[2]), _counters(shape))
    else:
        high, low = branch((key[0], key[1]), _counters(shape))
        dimensions = (key[3] + _counters(shape)) % len(_STRIDES)
        high += key[2] * lax.select_n(dimensions, *(np.full(shape, stride) for stride in _STRIDES))
    high = (high << 1) ^ -(high >> 31)  # folded like a tent, so that the ends of the interval meet
    if width == 64:
        return high.astype(np.uint64) << 32 | low.astype(np.uint64)
    return (high >> (32 - width)).astype(f"uint{width}")


def _folded(key: Array, number: Any) -> Array:
    """Derived keys leave the lattice. Complements keep them apart from the counters of `_bits`."""
    return _packed(branch(branch((key[0], key[1]), ~key[2]), number))


@cache
def _generator(room: int) -> Any:
    return define_prng_impl(
        key_shape=(4,),
        seed=lambda seed: _packed((seed, 0)),
        split=lambda key, shape: _folded(key, ~_counters(shape)),
        random_bits=partial(_bits, room),
        fold_in=_folded,
        name=f"lattice{room}",
        tag=f"lattice{room}",
    )
