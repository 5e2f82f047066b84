"""The log densities of a hidden Markov model's emissions."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.distributions.arrays import as_float, last_axes, sum_last
from ppl.distributions.base import Distribution
from ppl.distributions.discrete.categorical import Categorical
from ppl.distributions.linalg import cholesky, half_log_det, solve_lower
from ppl.distributions.multivariate.normal import MultivariateNormal
from ppl.distributions.special import LOG_SQRT_2PI
from ppl.distributions.wrappers.reshaped import unwrapped

# A library's product pays for its call, except with a small matrix and few steps.
_MOST_IN_TURN = 2**9  # entries of the matrix
_LONGEST_IN_TURN = 2**11
_BLOCK_ENTRIES = 2**19  # of one product, which bounds its memory


def log_table(emission: Distribution, y: Array) -> Array:
    """The log density of each step of `y` in each state, (..., T, K), with the missing parts left out."""
    family, step_ndim = unwrapped(emission), len(emission.event_shape)
    if type(family) is MultivariateNormal:
        return _normal_tables(family, emission, as_float(y))
    if (
        type(family) is Categorical
        and emission.shape == emission.batch_shape[-1:]
        and y.size > family.size + 2
    ):
        return _looked_up(family, emission, y)
    time, event_ndim = y.ndim - step_ndim - 1, len(family.event_shape)
    # Time goes first, so that the other leading axes meet the emission's own.
    spare = max(len(emission.batch_shape) - 1 - time, 0)
    y = jnp.expand_dims(jnp.moveaxis(y, time, 0), (*range(1, spare + 1), spare + time + 1))
    is_missing = jnp.isnan(y).all(last_axes(event_ndim), keepdims=True)
    terms = family.log_prob(jnp.where(is_missing, 1, y))
    if event_ndim:  # no other family of vectors can leave out a part
        terms = jnp.where(jnp.isnan(y).any(last_axes(event_ndim)), jnp.nan, terms)
    table = sum_last(jnp.where(is_missing.squeeze(last_axes(event_ndim)), 0, terms), step_ndim - event_ndim)
    table = jnp.broadcast_to(table, jnp.broadcast_shapes(table.shape, emission.batch_shape))
    return jnp.moveaxis(table, 0, -2)


def seen_root(cov: Array, seen: Array) -> Array:
    """The Cholesky factor of `cov`, had the unseen variables been independent and standard."""
    return cholesky(jnp.where(seen[:, None] & seen, cov, np.eye(len(seen))))


def _looked_up(family: Categorical, emission: Distribution, y: Array) -> Array:
    """Copy each step's row from a table of the symbols, a value outside them, and a gap."""
    rows = log_table(emission, jnp.asarray(np.r_[: family.size + 1, np.nan]))
    places = jnp.where(family.support.check(y), y, family.size + jnp.isnan(y)).astype(int)
    # Without the barrier, XLA takes the logarithms again at each step.
    rows, places = lax.optimization_barrier((rows, places))
    return jnp.take(rows, places, axis=0, mode="clip")


def _normal_tables(family: MultivariateNormal, emission: Distribution, y: Array) -> Array:
    """One member of a batch after another, since `vmap` would treat every step as partly missing."""
    *within, size = emission.event_shape
    states, y = emission.batch_shape[-1], jnp.moveaxis(y, -2 - len(within), -2)
    batch = np.broadcast_shapes((*emission.batch_shape[:-1], *within), y.shape[:-2])

    def by_member(part: Array, *own: int) -> Array:
        return jnp.broadcast_to(part, batch + own).reshape(math.prod(batch), *own)

    def by_state(part: Array, *own: int) -> Array:
        part = jnp.broadcast_to(as_float(part), (*emission.shape[:-1], *own))
        return by_member(jnp.moveaxis(part, len(emission.batch_shape) - 1, -1 - len(own)), states, *own)

    members = by_state(family.loc, size), by_state(family.scale_tril, size, size), by_member(y, *y.shape[-2:])
    tables = lax.map(lambda member: _normal_table(*member), members)
    return tables.reshape(batch + tables.shape[1:]).sum(range(len(batch) - len(within), len(batch)))


def _normal_table(loc: Array, lower: Array, y: Array) -> Array:
    """A complete step is whitened for all the states by one product, about a centre that spares digits."""
    size, centre = y.shape[1], lax.stop_gradient(jnp.clip(0, loc.min(0), loc.max(0)))
    inverse = solve_lower(lower, np.eye(size))
    whiten, offset = inverse.reshape(-1, size).T, (inverse * (loc - centre)[:, None]).sum(-1)
    log_scale = half_log_det(lower) + size * LOG_SQRT_2PI

    def complete(value: Array) -> Array:
        errors = ((value - centre) @ whiten).reshape(value.shape[:-1] + loc.shape) - offset
        return -0.5 * jnp.square(errors).sum(-1) - log_scale

    def marginal(cov: Array, value: Array) -> Array:
        seen = ~jnp.isnan(value)
        root = seen_root(cov, seen)
        errors = solve_lower(root, jnp.where(seen, value - loc, 0)[..., None])
        return -0.5 * jnp.square(errors).sum((1, 2)) - half_log_det(root) - seen.sum() * LOG_SQRT_2PI

    def in_turn(values: Array, known: Array | None = None) -> Array:
        """`known` has the rows of the complete steps, if they were found already."""
        cov = (lower[:, :, None] * lower[:, None]).sum(-1)

        def step(inputs: tuple[Array, Array | None]) -> Array:
            value, row = inputs
            whole = complete if row is None else lambda _: row
            return lax.cond(jnp.isnan(value).any(), partial(marginal, cov), whole, value)

        return lax.map(jax.checkpoint(step, prevent_cse=False), (values, known))

    if whiten.size <= _MOST_IN_TURN and len(y) <= _LONGEST_IN_TURN:
        return in_turn(y)

    def block(values: Array) -> Array:
        gaps = jnp.isnan(values)
        known = complete(jnp.where(gaps, 0, values))
        return lax.cond(gaps.any(), in_turn, lambda _, same: same, values, known)

    count = -(-len(y) * whiten.shape[1] // _BLOCK_ENTRIES)
    if count == 1:
        return block(y)
    rows = -(-len(y) // count)

    def fill(table: Array, start: Array) -> tuple[Array, None]:
        found = jax.checkpoint(block, prevent_cse=False)(lax.dynamic_slice_in_dim(y, start, rows))
        return lax.dynamic_update_slice_in_dim(table, found, start, 0), None

    starts = jnp.minimum(np.arange(0, len(y), rows), len(y) - rows)  # the last block may overlap another
    return lax.scan(fill, jnp.zeros((len(y), len(loc))), starts)[0]
