"""Loops over time in logarithmic depth, for accelerators (Särkkä and García-Fernández, 2021).

An associative scan finds the state that each step starts from. The loop's own step then runs at all times
at once, so whatever else it computes is written only there.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl.core import runtime
from ppl.sequences.linalg import pick
from ppl.sequences.loops import Length, first_leaf, read, with_first_leaf

Element = TypeVar("Element")

_FEWEST_STEPS = 256
_MOST_STATES = 32
_MOST_ENTRIES = 2**24  # in a matrix for each step


class Leap(NamedTuple):
    state: Any
    outputs: Any
    scanned: Array
    """What recurs, after each step, as the scan found it."""
    stepped: Array
    """The same, as that step found it."""


def pays(steps: int, states: int) -> bool:
    """Whether to spend a product of matrices on each step, so as not to wait for the steps in turn."""
    is_small = states <= _MOST_STATES and steps * states**2 <= _MOST_ENTRIES
    return steps >= _FEWEST_STEPS and is_small and runtime.on_accelerator()


def prefixes(join: Callable[[Element, Element], Element], elements: Element) -> Element:
    """Each element joined to all before it.

    Doubling the reach in a loop compiles `join` once, where `lax.associative_scan` does so at every level.
    """
    size = len(first_leaf(elements))

    def extend(done: Element, reach: Array) -> tuple[Element, None]:
        earlier = jnp.arange(size) - reach
        joined = jax.vmap(join)(jax.tree.map(lambda part: part[jnp.maximum(earlier, 0)], done), done)
        return jax.tree.map(partial(_where, earlier >= 0), joined, done), None

    return lax.scan(extend, elements, 2 ** jnp.arange((size - 1).bit_length()))[0]


def leap(
    ahead: Callable[[Any], Array],
    step: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    inputs: Any,
    size: int,
    length: Length = None,
    *,
    reverse: bool = False,
) -> Leap:
    """`sweep`, for a state whose first leaf recurs, and whose other leaves are sums that start from zero.

    `ahead` takes the inputs, stacked in the order of the steps, and gives that first leaf after each.
    """
    steps = size if length is None else length
    times, is_real = jnp.arange(size), jnp.arange(size) < steps
    times = jnp.where(is_real, steps - 1 - times, times) if reverse else times
    taken = jax.vmap(partial(read, inputs))(times)
    scanned = ahead(taken)
    before = jnp.concatenate([first_leaf(state)[None], scanned[:-1]])
    found = jax.vmap(lambda start, slices: step(with_first_leaf(state, start), slices))(before, taken)
    (states, outputs), scanned = jax.tree.map(lambda part: _where(is_real, part, 0), (found, scanned))
    stepped = first_leaf(states)
    last = with_first_leaf(jax.tree.map(lambda term: term.sum(0), states), pick(stepped, steps - 1))
    return Leap(last, jax.tree.map(lambda part: part[times], outputs), scanned, stepped)


def messages(
    first: Array, moves: Array, log_weights: Array, total: Callable[[Array], Array], *, rescale: bool = True
) -> Array:
    """The log weight of being in each state of a chain at each step, with that step's `log_weights`.

    `moves[t]` leads from step t to the next, and `total` sums or maximises over a first axis. With
    `rescale` each step has a constant added, which spares the digits of a long chain.
    """

    def join(earlier: Array, later: Array) -> Array:
        both = total(earlier.T[:, :, None] + later[:, None])
        return both - jnp.nan_to_num(both.max(), neginf=0) if rescale else both

    entering = jnp.concatenate([jnp.broadcast_to(first, moves[:1].shape), moves[:-1]])
    return prefixes(join, entering + log_weights[:, None])[:, 0]


def _where(steps: Array, chosen: Array, other: Array | int) -> Array:
    return jnp.where(jnp.expand_dims(steps, range(1, chosen.ndim)), chosen, jnp.asarray(other, chosen.dtype))
