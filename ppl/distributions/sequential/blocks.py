"""Work on many steps at once, in blocks that stay in the cache and suit XLA's own matrix products."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core import runtime
from ppl.sequences.linalg import LANES, MOST_TILED_SIZE, pick, put
from ppl.sequences.loops import Length

_ACCELERATOR_ROWS = 2**13
_FEW_BLOCKS = 8
_FEWEST_ROWS = 48  # LLVM may unroll a shorter loop, and then leaves it scalar


class Steps(NamedTuple):
    """A sequence, and what is known of it while a kernel is traced."""

    y: Array
    length: Length = None
    may_have_gaps: bool = True


def has_gaps(y: np.ndarray) -> bool:
    return math.isnan(y.max(initial=0))


def by_blocks(
    visit: Callable[[Any], tuple[Any, Any]], inputs: Any, length: Length, most_rows: int | None = None
) -> tuple[Any, Any]:
    """`visit` gives terms to add up, and a row for each step, from each block of rows of `inputs`.

    The last block is filled with zeros. Those past a `length` are skipped, and `grad` then fails.
    """
    size = len(jax.tree.leaves(inputs)[0])
    count = -(-size // (most_rows or _most_rows(size)))
    rows = -(-size // (count * LANES)) * LANES

    def cut(array: Array) -> Array:
        filled = jnp.pad(array, [(0, count * rows - size)] + [(0, 0)] * (array.ndim - 1))
        return filled.reshape(count, rows, *array.shape[1:])

    def add(totals: Any, block: Any) -> tuple[Any, Any]:
        terms, outputs = visit(block)
        return jax.tree.map(jnp.add, totals, terms), outputs

    def advance(index: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        """`sweep` would copy each block, to keep a loop of far smaller steps in one kernel."""
        totals, found = add(carry[0], jax.tree.map(lambda part: pick(part, index), blocks))
        return totals, jax.tree.map(lambda whole, part: put(whole, index, part), carry[1], found)

    blocks, visit = jax.tree.map(cut, inputs), jax.jit(visit)  # so that it is traced once
    terms, found = jax.eval_shape(lambda: visit(jax.tree.map(lambda part: part[0], blocks)))
    totals = jax.tree.map(jnp.zeros_like, terms)
    if length is None:
        step = jax.checkpoint(add, prevent_cse=False) if count > 1 else add
        totals, outputs = lax.scan(step, totals, blocks)
    else:
        outputs = jax.tree.map(lambda part: jnp.zeros((count, *part.shape), part.dtype), found)
        totals, outputs = lax.fori_loop(0, (length + rows - 1) // rows, advance, (totals, outputs))
    return totals, jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:])[:size], outputs)


def _most_rows(size: int) -> int:
    """Of only a few blocks, much of the last would be padding, so those are made smaller."""
    if runtime.on_accelerator():
        return _ACCELERATOR_ROWS
    return min(max(size // _FEW_BLOCKS, _FEWEST_ROWS), MOST_TILED_SIZE) if size > MOST_TILED_SIZE else size


def halves(size: int) -> list[slice]:
    """The parts of a vector by which to take a triangular or symmetric matrix, so as to skip a quarter."""
    middle = size // (2 * LANES) * LANES
    return [slice(0, middle), slice(middle, size)] if middle else [slice(0, size)]


def by_state(function: Callable[..., Any], *parts: Any) -> Any:
    """`vmap`, but on a CPU one state after another, so that what each computes stays in the cache."""
    if runtime.on_accelerator():
        return jax.vmap(function)(*parts)
    return lax.map(lambda own: function(*own), parts)
