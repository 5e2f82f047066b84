"""The Kalman recursions by associative scan.

A span of steps is conditioned on the state before it, which noiseless outputs can make degenerate. So each
step checks the state that the scan gave the next, and the steps run in turn unless all agree to rounding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl.sequences import loops, parallel
from ppl.sequences.gaussian import plan_update, rounding, triangular
from ppl.sequences.loops import Recursion, Runs, Schedule, first_leaf, with_first_leaf

_SLACK = 2**7  # times the rounding of one step


class Span(NamedTuple):
    """Given the state x before some steps, the one after is `transition @ x` plus noise with this `root`.

    What those steps see tells as much about x as would `sight @ x` plus standard noise.
    """

    transition: Array
    root: Array
    sight: Array | None = None


def roots(spans: Span) -> Array:
    """The root after each span, where the state before the first is known."""

    def join(earlier: Span, later: Span) -> Span:
        transition, root, sight = earlier
        if sight is not None and later.sight is not None:
            gain = plan_update(root, later.sight, jnp.eye(len(root)), jnp.ones(len(root), bool))
            seen = gain.whiten @ later.sight @ transition
            transition, root = transition - gain.shift @ seen, gain.root
            sight = triangular(jnp.concatenate([sight, seen]).T).T
        root = triangular(jnp.concatenate([later.transition @ root, later.root], 1))
        return Span(later.transition @ transition, root, sight)

    squared = jax.vmap(triangular)
    sight = None if spans.sight is None else squared(spans.sight.mT).mT
    return parallel.prefixes(join, Span(spans.transition, squared(spans.root), sight)).root


def settle(
    dear: Recursion,
    ahead: Callable[[Any], Array],
    step: Callable[[Any, Any, Any], tuple[Any, Any]],
    state: Any,
    inputs: Any,
    schedule: Schedule,
    *,
    reverse: bool = False,
) -> tuple[Any, Any, Runs, Any]:
    """`loops.settle`, at once where that pays. `ahead` is for `parallel.leap` over the dear recursion.

    The cheap recursion must be affine in the first leaf of its state, and only add to the others.
    """
    size, length, capacity, _ = schedule

    def in_turn() -> tuple[Any, Any, Runs, Any]:
        return loops.settle(dear, step, state, inputs, schedule, reverse=reverse)

    if capacity != size or not parallel.pays(size, first_leaf(dear.state).shape[-1]):
        return in_turn()

    def dear_step(before: Array, slices: Any) -> tuple[Array, Any]:
        after, given, record = dear.step(before, slices)
        return after, (given, record)

    def cheap_step(before: Any, slices: tuple[Any, Any]) -> tuple[Any, Any]:
        return step(before, *slices)

    def means(taken: Any) -> Array:
        first = first_leaf(state)

        def moved(mean: Array, slices: Any) -> Array:
            return first_leaf(cheap_step(with_first_leaf(state, mean), slices)[0])

        origin = jnp.zeros_like(first)
        maps = jax.vmap(lambda slices: (jax.jacfwd(moved)(origin, slices), moved(origin, slices)))(taken)
        slopes, offsets = parallel.prefixes(
            lambda old, new: (new[0] @ old[0], new[0] @ old[1] + new[1]), maps
        )
        return slopes @ first + offsets

    spread = parallel.leap(ahead, dear_step, dear.state, dear.inputs, size, length, reverse=reverse)
    given, table = spread.outputs
    centre = parallel.leap(means, cheap_step, state, (given, inputs), size, length, reverse=reverse)
    rows = jnp.arange(size, dtype=jnp.int32)
    records = Runs(table, jnp.where(rows < (size if length is None else length), rows, 0))
    return lax.cond(
        _agrees(spread, axis=-1) & _agrees(centre, axis=0),
        lambda: (centre.state, centre.outputs, records, spread.state),
        in_turn,
    )


def _agrees(leap: parallel.Leap, axis: int) -> Array:
    """In the units of each variable, which are those of its largest entry along `axis`."""
    units = jnp.abs(leap.stepped).max(axis, keepdims=True)
    return jnp.all(jnp.abs(leap.scanned - leap.stepped) - _SLACK * rounding(units) * units <= 0)
