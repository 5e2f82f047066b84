"""The log densities of a hidden Markov model's emissions."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core import runtime
from ppl.distributions.arrays import as_float, last_axes, sum_last
from ppl.distributions.base import Distribution
from ppl.distributions.discrete.categorical import Categorical
from ppl.distributions.linalg import half_log_det, seen_root, solve_lower
from ppl.distributions.multivariate.normal import MultivariateNormal
from ppl.distributions.sequential.blocks import Steps, by_blocks, by_state, halves
from ppl.distributions.special import LOG_SQRT_2PI
from ppl.distributions.wrappers.reshaped import unwrapped
from ppl.sequences.linalg import MOST_TILED_ROWS, product, root_and_inverse, symmetric, tiling, widened
from ppl.sequences.loops import Length

_BLOCK_ENTRIES = 2**19  # of one product for all the states, which bounds its memory


def log_table(emission: Distribution, y: Array, length: Length = None, may_have_gaps: bool = True) -> Array:
    """The log density of each step of `y` in each state, (..., T, K), with the missing parts left out.

    Rows past a `length` may hold anything.
    """
    family, step_ndim = unwrapped(emission), len(emission.event_shape)
    if type(family) is MultivariateNormal:
        return _normal_tables(family, emission, Steps(as_float(y), length, may_have_gaps))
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
    is_missing = jnp.isnan(y).all(last_axes(event_ndim), keepdims=True) & may_have_gaps
    terms = family.log_prob(jnp.where(is_missing, 1, y))
    if event_ndim:  # no other family of vectors can leave out a part
        terms = jnp.where(jnp.isnan(y).any(last_axes(event_ndim)), jnp.nan, terms)
    table = sum_last(jnp.where(is_missing.squeeze(last_axes(event_ndim)), 0, terms), step_ndim - event_ndim)
    table = jnp.broadcast_to(table, jnp.broadcast_shapes(table.shape, emission.batch_shape))
    return jnp.moveaxis(table, 0, -2)


def log_table_above(emission: Distribution, steps: Steps, floor: Array) -> tuple[Array, Array | bool]:
    """`log_table` for one sequence, and whether any covariance matrices are surely above `floor`."""
    if type(emission) is not MultivariateNormal or "covariance_matrix" not in vars(emission):
        return log_table(emission, *steps), True
    covs = jnp.broadcast_to(as_float(emission.covariance_matrix), (*emission.shape, len(floor)))
    lower, inverse = by_state(root_and_inverse, symmetric(covs))
    is_above = jnp.all(jnp.square(inverse * jnp.sqrt(floor)).sum((1, 2)) < 1)
    return _normal_table(as_float(emission.mean), lower, inverse, steps), is_above


def _looked_up(family: Categorical, emission: Distribution, y: Array) -> Array:
    """Copy each step's row from a table of the symbols, a value outside them, and a gap."""
    score = partial(log_table, emission, jnp.asarray(np.r_[: family.size + 1, np.nan]))
    places = jnp.where(family.support.check(y), y, family.size + jnp.isnan(y)).astype(int)
    places = lax.optimization_barrier(places)
    # Outside a branch, XLA would take the logarithms again at each step. jaxlib 0.10 ignores a barrier.
    rows = lax.cond(places.ravel()[0] >= 0, score, lambda: jnp.zeros_like(score()))
    return jnp.take(rows, places, axis=0, mode="clip")


def _normal_tables(family: MultivariateNormal, emission: Distribution, steps: Steps) -> Array:
    """One member of a batch after another, since `vmap` would treat every step as partly missing."""
    *within, size = emission.event_shape
    states, y = emission.batch_shape[-1], jnp.moveaxis(steps.y, -2 - len(within), -2)
    batch = np.broadcast_shapes((*emission.batch_shape[:-1], *within), y.shape[:-2])

    def by_member(part: Array, *own: int) -> Array:
        return jnp.broadcast_to(part, batch + own).reshape(math.prod(batch), *own)

    def with_states(part: Array, *own: int) -> Array:
        part = jnp.broadcast_to(as_float(part), (*emission.shape[:-1], *own))
        return by_member(jnp.moveaxis(part, len(emission.batch_shape) - 1, -1 - len(own)), states, *own)

    # One pass gives both a covariance's root and its inverse, but has a slow derivative.
    is_cov = "covariance_matrix" in vars(family) and steps.length is not None
    matrices = with_states(family.covariance_matrix if is_cov else family.scale_tril, size, size)

    def table(member: tuple[Array, Array, Array]) -> Array:
        loc, given, y = member
        if is_cov:
            lower, inverse = by_state(root_and_inverse, symmetric(given))
        else:
            lower, inverse = given, solve_lower(given, np.eye(size))
        return _normal_table(loc, lower, inverse, steps._replace(y=y))

    tables = lax.map(table, (with_states(family.loc, size), matrices, by_member(y, *y.shape[-2:])))
    return tables.reshape(batch + tables.shape[1:]).sum(range(len(batch) - len(within), len(batch)))


def _normal_table(loc: Array, lower: Array, inverse: Array, steps: Steps) -> Array:
    """Complete steps are whitened by products, about a centre that spares digits."""
    size, centre = loc.shape[1], lax.stop_gradient(jnp.clip(0, loc.min(0), loc.max(0)))
    offset = (inverse * (loc - centre)[:, None]).sum(-1)
    log_scale = half_log_det(lower) + size * LOG_SQRT_2PI
    at_once = not tiling.value or size > 2 * MOST_TILED_ROWS or runtime.on_accelerator()
    distances = (_distances_at_once if at_once else _distances_by_state)(inverse, offset)

    def complete(values: Array) -> Array:
        return -0.5 * distances(values - centre) - log_scale

    def marginal(cov: Array, value: Array) -> Array:
        seen = ~jnp.isnan(value)
        root = seen_root(cov, seen)
        errors = solve_lower(root, jnp.where(seen, value - loc, 0)[..., None])
        return -0.5 * jnp.square(errors).sum((1, 2)) - half_log_det(root) - seen.sum() * LOG_SQRT_2PI

    def mend(values: Array, rows: Array) -> Array:
        cov = (lower[:, :, None] * lower[:, None]).sum(-1)

        def step(inputs: tuple[Array, Array]) -> Array:
            value, known = inputs
            row = lax.cond(jnp.isnan(value).any(), partial(marginal, cov), lambda _: known, value)
            return jnp.where(jnp.isinf(value).any(), -jnp.inf, row)

        return lax.map(jax.checkpoint(step, prevent_cse=False), (values, rows))

    def block(values: Array) -> tuple[None, Array]:
        if not steps.may_have_gaps:
            return None, complete(values)
        is_plain = jnp.isfinite(values)
        rows = complete(jnp.where(is_plain, values, 0))
        return None, lax.cond(is_plain.all(), lambda _, same: same, mend, values, rows)

    most_rows = -(-_BLOCK_ENTRIES // loc.size) if at_once else None
    return by_blocks(block, steps.y, steps.length, most_rows)[1]


def _distances_at_once(inverse: Array, offset: Array) -> Callable[[Array], Array]:
    """One product for all the states, which suits a derivative, an accelerator or a library's threads."""
    whiten = inverse.reshape(offset.size, -1).T
    return lambda values: jnp.square((values @ whiten).reshape(-1, *offset.shape) - offset).sum(-1)


def _distances_by_state(inverse: Array, offset: Array) -> Callable[[Array], Array]:
    """Small products with time innermost, which XLA writes into the loop."""
    inverse, offset = widened(inverse, 1, 2), widened(offset, 1)
    parts = halves(offset.shape[1])
    bands = [(inverse[:, part, : part.stop], offset[:, part, None]) for part in parts]

    def distances(values: Array) -> Array:
        columns = widened(values.T, 0)
        leading = [columns[: part.stop] for part in parts]

        def of_state(*own: tuple[Array, Array]) -> Array:
            errors = [product(band, used) - shift for (band, shift), used in zip(own, leading, strict=True)]
            return reduce(jnp.add, [jnp.square(part).sum(0) for part in errors])

        return cast(Array, by_state(of_state, *bands).T)

    return distances
