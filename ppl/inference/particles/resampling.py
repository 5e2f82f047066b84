"""Choosing ancestors inside a compiled filter.

On a CPU, serial loops beat XLA's running sums and sorts. On an accelerator, each turn would be a launch.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core import runtime
from ppl.sequences.linalg import pick, put

_MOST_COMPARED = 64


def systematic(weights: Array, offset: Array, places: Sequence[Array] = ()) -> Array:
    """Ancestors for evenly spaced levels. Given the coordinates `places`, neighbours come together."""
    count = len(weights)
    starts = _before_in_order(weights, places) if places else _before(weights)
    first, stop = (jnp.ceil(level * count - offset).astype(np.int32) for level in (starts, starts + weights))
    return _claimants(jnp.where(stop > first, first, count))


def _claimants(slots: Array) -> Array:
    """For each place, the particle whose slot is the last one up to there."""
    count = len(slots)
    unclaimed, numbers = jnp.full(count + 1, -1, np.int32), lax.iota(np.int32, count)
    if runtime.on_accelerator():
        claims = unclaimed.at[slots].max(numbers)[:count]
        return jnp.maximum(take(claims, lax.cummax(jnp.where(claims < 0, 0, numbers))), 0)

    def claim(index: Array, claims: Array) -> Array:
        return put(claims, pick(slots, index), index.astype(np.int32))

    def spread(latest: Array, claim: Array) -> tuple[Array, Array]:
        latest = jnp.where(claim < 0, latest, claim)
        return latest, latest

    claims = lax.fori_loop(0, count, claim, unclaimed)
    return lax.scan(spread, jnp.int32(0), claims[:count])[1]


def multinomial(weights: Array, levels: Array) -> Array:
    """An independent ancestor for each uniform level."""
    method = "compare_all" if len(weights) <= _MOST_COMPARED else "scan"
    return (jnp.searchsorted(_before(weights), levels, side="right", method=method) - 1).astype(np.int32)


def _before(weights: Array) -> Array:
    """The total of the weights before each."""
    if runtime.on_accelerator():
        return jnp.pad(jnp.cumsum(weights[:-1]), (1, 0))
    return lax.scan(lambda total, weight: (total + weight, total), jnp.zeros((), weights.dtype), weights)[1]


def _buckets(weights: Array, places: Sequence[Array], bits: int) -> Array:
    """Each particle's cell, among 2 ** `bits` of about equal weight along a Z-shaped curve."""
    cells = []
    for coordinate in places:
        offsets = coordinate - weights @ coordinate
        z = offsets / (jnp.abs(offsets) + weights @ jnp.abs(offsets))
        cells.append(jnp.clip(jnp.nan_to_num((1 + z) * 2 ** (bits - 1)), 0, 2**bits - 1).astype(np.int32))
    if len(cells) == 1:
        return cells[0]
    digits = ((cells[k % len(cells)] >> (bits - 1 - k // len(cells))) & 1 for k in range(bits))
    return reduce(lambda number, digit: 2 * number + digit, digits)


def _before_in_order(weights: Array, places: Sequence[Array]) -> Array:
    """The same, after a sort into about one bucket for each particle."""
    bits = (len(weights) - 1).bit_length()
    buckets = _buckets(weights, places, bits)
    if runtime.on_accelerator():
        order = jnp.argsort(buckets, stable=True)
        return jnp.zeros_like(weights).at[order].set(_before(take(weights, order)), unique_indices=True)

    def add(totals: Array, particle: tuple[Array, Array]) -> tuple[Array, Array]:
        bucket, weight = particle
        totals = put(totals, bucket, pick(totals, bucket) + weight)
        return totals, pick(totals, bucket)  # read afterwards, or XLA would copy `totals` on each turn

    totals, within = lax.scan(add, jnp.zeros(2**bits, weights.dtype), (buckets, weights))
    return take(_before(totals), buckets) + (within - weights)


def take(array: Any, rows: Array) -> Array:
    return jnp.asarray(array).at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
