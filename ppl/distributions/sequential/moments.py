"""The moments of a sequence under each state's weights, which are (T, K) and zero past its length."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ppl.distributions.arrays import diagonal
from ppl.distributions.sequential.blocks import Steps, by_blocks, by_state, halves
from ppl.sequences.linalg import product, widened

_MOST_SHIFTED = 4  # variances, in the square of a shift: a covariance may have no digits to spare


def averages(steps: Steps, weights: Array, powers: int = 1, centre: Array | float = 0.0) -> list[Array]:
    """Each state's mean of `y - centre`, of its square and so on, over the values seen, or NaN."""
    y, states = steps.y, weights.shape[1]
    exponents = range(0 if steps.may_have_gaps else 1, powers + 1)

    def add(block: tuple[Array, Array]) -> tuple[Any, None]:
        errors, shares = (block[0] - centre).reshape(len(block[0]), -1), block[1]
        terms = [jnp.where(jnp.isnan(errors) & steps.may_have_gaps, 0, errors**power) for power in exponents]
        if states == 1:
            sums = jnp.concatenate([shares[:, 0] @ term for term in terms])[:, None]
        else:
            sums = product(widened(jnp.concatenate([term.T for term in terms]), 0), widened(shares, 1))
        return (sums, shares.sum(0)), None

    sums, counts = by_blocks(add, (y, weights), steps.length)[0]
    totals = jnp.split(sums[: len(exponents) * y[0].size, :states], len(exponents))
    counts = totals.pop(0) if steps.may_have_gaps else counts
    return [(total / counts).T.reshape(states, *y.shape[1:]) for total in totals]


def means_and_covariances(steps: Steps, weights: Array, centres: Array) -> tuple[Array, Array]:
    """Those of each state, for vectors that have no gaps.

    They are found about its centre, and again about the mean if that lies far enough away to cost digits.
    """
    size = steps.y.shape[1]

    def about(last: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        centres, _, passes_left = last
        add = partial(_products, widened(centres, 1))
        counts, sums, pairs = by_blocks(add, (steps.y, weights), steps.length)[0]
        grid = range(len(sums))
        squares = jnp.block([[pairs[i, j] if j <= i else pairs[j, i].mT for j in grid] for i in grid])
        shift = jnp.concatenate(sums, 1)[:, :size] / counts[:, None]
        cov = squares[:, :size, :size] / counts[:, None, None] - shift[..., None] * shift[:, None]
        is_far = jnp.any(shift**2 > _MOST_SHIFTED * diagonal(cov))
        return centres + shift, cov, jnp.where(is_far, passes_left - 1, 0)

    start = centres, jnp.zeros((len(centres), size, size)), jnp.full((), 2)
    return lax.while_loop(lambda last: last[2] > 0, about, start)[:2]


def _products(centres: Array, block: tuple[Array, Array]) -> tuple[Any, None]:
    """Each state's weight in a block, its errors' sum by halves, and their products by pairs of halves."""
    values, parts = widened(block[0], 1), halves(centres.shape[1])
    columns = values.T

    def of_state(centre: Array, shares: Array) -> Any:
        errors = [values[:, part] - centre[part] for part in parts]
        weighted = [(columns[part] - centre[part, None]) * shares for part in parts]
        pairs = {(i, j): weighted[i] @ errors[j] for i in range(len(parts)) for j in range(i + 1)}
        return shares.sum(), [shares @ part for part in errors], pairs

    return by_state(of_state, centres, block[1].T), None
