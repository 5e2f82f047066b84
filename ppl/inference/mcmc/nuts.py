"""Multinomial NUTS under the identity metric, as loops that XLA compiles to one kernel.

It follows Betancourt (2017), "A conceptual introduction to Hamiltonian Monte Carlo", with Stan's U-turn checks
across subtrees. The tree is built leaf by leaf, keeping a mark where each open subtree began.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

GOING, TURNED, DIVERGED = 0, 1, 2
_MOST_ENERGY_ERROR = 1000.0


class Point(NamedTuple):
    position: Array
    log_density: Array
    gradient: Array


class Move(NamedTuple):
    """What diagnostics and adaptation read of one transition."""

    acceptance: Any
    steps: Any
    diverged: Any
    energy: Any


class _End(NamedTuple):
    position: Array
    momentum: Array
    gradient: Array


class _Pick(NamedTuple):
    """The point chosen so far, and the log of the total weight that it stands for."""

    point: Point
    energy: Array
    log_weight: Any


class _Subtree(NamedTuple):
    size: Any
    end: _End
    total: Array  # of the momenta
    marks: Array  # by level: a subtree's first momentum, the one before it, and the total before it
    pick: _Pick
    acceptance: Any
    status: Any


class _Tree(NamedTuple):
    depth: Any
    left: _End
    right: _End
    total: Array
    pick: _Pick
    acceptance: Any
    steps: Any
    status: Any


def transition(
    evaluate: Callable[[Array], Point],
    start: Point,
    momentum: Array,
    step: Array,
    seed: Array,
    depth: Array,
    levels: int,
) -> tuple[Point, Move]:
    """One move of at most 2 ** `depth` steps, where `depth` is no more than `levels`."""
    initial_energy = 0.5 * _dot(momentum, momentum) - start.log_density

    def grow(tree: _Tree) -> _Tree:
        forwards = _uniform(seed, -2 * tree.depth - 1) < 0.5
        signed_step = jnp.where(forwards, step, -step)
        near, far = _select(forwards, (tree.right, tree.left), (tree.left, tree.right))

        def add_leaf(new: _Subtree) -> _Subtree:
            halfway = new.end.momentum + 0.5 * signed_step * new.end.gradient
            point = evaluate(new.end.position + signed_step * halfway)
            momentum = halfway + 0.5 * signed_step * point.gradient
            energy = 0.5 * _dot(momentum, momentum) - point.log_density
            gain = jnp.where(jnp.isfinite(energy), initial_energy - energy, -jnp.inf)
            log_weight = jnp.logaddexp(new.pick.log_weight, gain)
            is_chosen = _uniform(seed, tree.steps + new.size) < jnp.exp(gain - log_weight)
            pick = _Pick(*_select(is_chosen, (point, energy), new.pick[:2]), log_weight)
            level = lax.population_count(new.size >> 1)
            mark = jnp.stack([momentum, new.end.momentum, new.total])
            marks = lax.dynamic_update_index_in_dim(
                new.marks, mark, level + (new.size & 1), 0, allow_negative_indices=False
            )
            total = new.total + momentum

            def check(closed: Any, found: Any) -> Any:
                a_first, _, a_before = _at(marks, level - closed)
                b_first, a_last, b_before = _at(marks, level - closed + 1)
                return found | _turns(
                    a_first, a_last, b_before - a_before, b_first, momentum, total - b_before
                )

            turned = lax.fori_loop(0, lax.population_count(~(new.size + 1) & new.size), check, False)
            return _Subtree(
                size=new.size + 1,
                end=_End(point.position, momentum, point.gradient),
                total=total,
                marks=marks,
                pick=pick,
                acceptance=new.acceptance + jnp.exp(jnp.minimum(gain, 0)),
                status=jnp.where(gain < -_MOST_ENERGY_ERROR, DIVERGED, jnp.where(turned, TURNED, GOING)),
            )

        marks = jnp.zeros((levels + 1, 3, momentum.size))
        empty = _Subtree(
            0,
            near,
            jnp.zeros_like(momentum),
            marks,
            tree.pick._replace(log_weight=-jnp.inf),
            tree.acceptance,
            GOING,
        )
        new = lax.while_loop(
            lambda new: (new.size < 1 << tree.depth) & (new.status == GOING), add_leaf, empty
        )
        # Favouring the new half moves further, and leaves the target invariant.
        odds = jnp.exp(new.pick.log_weight - tree.pick.log_weight)
        is_chosen = (new.status == GOING) & (_uniform(seed, -2 * tree.depth - 2) < odds)
        log_weight = jnp.logaddexp(tree.pick.log_weight, new.pick.log_weight)
        left, right = _select(forwards, (tree.left, new.end), (new.end, tree.right))
        turned = _turns(far.momentum, near.momentum, tree.total, new.marks[0, 0], new.end.momentum, new.total)
        return _Tree(
            depth=tree.depth + 1,
            left=left,
            right=right,
            total=tree.total + new.total,
            pick=_Pick(*_select(is_chosen, new.pick[:2], tree.pick[:2]), log_weight),
            acceptance=new.acceptance,
            steps=tree.steps + new.size,
            status=jnp.maximum(new.status, turned),
        )

    end = _End(start.position, momentum, start.gradient)
    root = _Tree(0, end, end, momentum, _Pick(start, initial_energy, 0.0), 0.0, 0, GOING)
    tree = lax.while_loop(lambda tree: (tree.depth < depth) & (tree.status == GOING), grow, root)
    return tree.pick.point, Move(
        tree.acceptance / tree.steps, tree.steps, tree.status == DIVERGED, tree.pick.energy
    )


def _turns(
    a_first: Array, a_last: Array, a_total: Array, b_first: Array, b_last: Array, b_total: Array
) -> Array:
    """For two halves: the whole, and each with one step of the other. Without those, a full orbit goes unseen."""
    spans = [
        (a_first, b_last, a_total + b_total),
        (a_first, b_first, a_total + b_first),
        (a_last, b_last, b_total + a_last),
    ]
    products = [_dot(end, total) for *ends, total in spans for end in ends]
    return jnp.stack(products).min() <= 0


def _dot(a: Array, b: Array) -> Array:
    return a @ b


def _at(marks: Array, level: Array) -> Array:
    return lax.dynamic_index_in_dim(marks, level, keepdims=False, allow_negative_indices=False)


def _select(flag: Array, a: Any, b: Any) -> Any:
    return jax.tree.map(lambda u, v: jnp.where(flag, u, v), a, b)


def _uniform(seed: Array, counter: Any) -> Array:
    """MurmurHash3's finaliser on a counter: a few integer operations, where `jax.random` would be a loop."""
    bits = seed + jnp.asarray(counter).astype(np.uint32) * np.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return (bits ^ (bits >> 16)).astype(float) * 2.0**-32
