"""A square-root step whose triangular factor comes from a Gram matrix, where that keeps its digits.

Rotating the step's array of roots and factorising that array's Gram matrix give the same factor (Cholesky
QR). The second is mostly products of matrices and twice as fast, but squares the condition number. So each
step estimates that number, and is taken by rotations if it is large.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core import runtime
from ppl.sequences import gaussian, sandwich
from ppl.sequences.gaussian import (
    Gain,
    absorb,
    log_scale,
    lower_roots,
    most_loss,
    same_cov,
    same_root,
    square,
)
from ppl.sequences.linalg import eliminate, product, root_and_inverse, symmetric
from ppl.sequences.loops import Recursion, Schedule, per_step

_PROBES = 4
_RETRY = 8  # steps, after one that was ill conditioned
_FEWEST_VARIABLES = 24  # states and outputs, below which a step is not worth compiling both ways
_FEWEST_BOUNDED = 8  # states, below which a factorisation costs no more than a bound


class _Prediction(NamedTuple):
    """A covariance that is the square of `[noise_root, moved]`. A hasty filter needs only `cov`."""

    cov: Array
    failures: Array
    """How many steps in a row have been rotated."""
    noise_root: Any = None
    moved: Any = None


def pays(schedule: Schedule, variables: int) -> bool:
    """Not under a derivative or on an accelerator, where a step would take both ways."""
    is_wanted = schedule.hasty or variables >= _FEWEST_VARIABLES
    return is_wanted and schedule.capacity is not None and not runtime.on_accelerator()


def recursion(model: Any, seen: Array, keep: Callable[[Gain, Array], Any], hasty: bool) -> Recursion:
    """The filter's covariances, recording what `keep` makes of each update and the covariance it leaves."""

    def step(before: _Prediction, inputs: Any) -> tuple[_Prediction, Any, Any]:
        (transition, transition_cov, emission, emission_cov, *roots), seen = inputs
        factorise = partial(plan_update, before.cov, emission, emission_cov, seen, precisions)

        def decline() -> Any:
            gain, cov, _ = jax.tree.map(jnp.zeros_like, jax.eval_shape(factorise))
            return gain, cov, jnp.full((), jnp.inf, cov.dtype)

        def rotate() -> tuple[Gain, Array]:
            gain = gaussian.plan_update(absorb(before.noise_root, before.moved)[0], emission, roots[1], seen)
            return gain, square(gain.root)

        is_due = before.failures % _RETRY == 0
        gain, cov, condition = factorise() if hasty else lax.cond(is_due, factorise, decline)
        is_accurate = condition <= most_loss(condition)
        if hasty:
            spoilt = jnp.where(is_accurate, 0, jnp.nan)
            gain, transition_cov = gain._replace(log_scale=gain.log_scale + spoilt), transition_cov + spoilt
        else:
            gain, cov = lax.cond(is_accurate, lambda: (gain, cov), rotate)
        failures = jnp.where(is_accurate, 0, before.failures + 1)
        if hasty:
            after = _Prediction(move(transition, cov) + transition_cov, failures)
        else:
            moved = product(transition, gain.root)
            after = _Prediction(product(moved, moved.T) + transition_cov, failures, roots[0], moved)
        return after, (gain, transition, emission), keep(gain, cov)

    def converged(old: _Prediction, new: _Prediction) -> Array:
        is_same = (new.failures == 0) & same_cov(old.cov, new.cov)
        if hasty:
            return is_same
        return is_same | same_root(*(jnp.concatenate(one[2:], 1) for one in (old, new)))

    covs, roots = [*map(symmetric, (model.initial_cov, model.transition_cov, model.emission_cov))], []
    precisions, move = None, sandwich.each_step(model.transition)
    if hasty and all(cov.ndim == 2 for cov in covs) and len(covs[0]) >= _FEWEST_BOUNDED:
        precisions = lax.map(_precisions, jnp.stack(covs[:2])).max(0), _precisions(covs[2])
    if not hasty:
        roots = [*map(lower_roots, covs)]
        covs = [jnp.where(jnp.isnan(root), jnp.nan, cov) for root, cov in zip(roots, covs, strict=True)]
    first = _Prediction(covs[0], jnp.zeros((), int), *(() if hasty else (roots[0], jnp.zeros_like(covs[0]))))
    matrices = (model.transition, covs[1], model.emission, covs[2], *roots[1:])
    return Recursion(step, first, ([per_step(matrix, 2) for matrix in matrices], seen), converged)


def plan_update(
    cov: Array, emission: Array, noise_cov: Array, seen: Array, precisions: tuple[Array, Array] | None = None
) -> tuple[Gain, Array, Array]:
    """`gaussian.plan_update` from covariances. Also gives the updated one, and the condition number.

    That is how many times a variable's variance exceeds its variance given all the others, on average over
    outputs and states. It is estimated from whitened random vectors (Kenney and Laub, 1994), and is NaN
    if the factorisation fails.

    `precisions` bound the diagonals of the inverses of `cov` and `noise_cov`. Where they prove that number
    small, the updated covariance is not factorised, so with them the gain has no root.
    """
    outputs, size = emission.shape
    emission = jnp.where(seen[:, None], emission, 0)
    noise_cov = jnp.where(seen[:, None] & seen, noise_cov, np.eye(outputs))
    cross, variance = product(emission, cov), jnp.diagonal(cov)
    units = jnp.sqrt(jnp.concatenate([emission**2 @ variance + jnp.diagonal(noise_cov), variance]))
    forecast_cov = product(cross, emission.T) + noise_cov
    upper = eliminate(jnp.concatenate([forecast_cov, jnp.diag(seen)], 1))
    whiten = upper[:, outputs:]
    onward = product(whiten, cross)
    shift = onward.T
    left = cov - product(shift, onward)

    def estimate() -> tuple[Any, Array]:
        probes = units[:, None] * np.random.default_rng(0).normal(size=(outputs + size, _PROBES))
        first = product(whiten, probes[:outputs])
        rest = probes[outputs:] - product(shift, first)
        root, probed = jnp.split(eliminate(jnp.concatenate([left, rest], 1)), [size], 1)
        return root.T, (jnp.sum(first**2) + jnp.sum(probed**2)) / probes.size

    if precisions is None:
        root, condition = estimate()
    else:
        of_outputs = jnp.where(seen, precisions[1], 1)
        of_states = precisions[0] + (jnp.sqrt(of_outputs) @ jnp.abs(emission)) ** 2
        bound = jnp.concatenate([of_outputs, of_states]) @ units**2 / len(units)
        root, condition = None, lax.cond(bound <= most_loss(cov), lambda: bound, lambda: estimate()[1])
    scale = log_scale(jnp.diagonal(upper), seen)
    gain = Gain(whiten, shift, root, None, jnp.zeros(outputs, bool), scale)
    return gain, left, condition


def _precisions(cov: Array) -> Array:
    """The diagonal of a matrix's inverse, which is NaN or huge if there is none."""
    return jnp.sum(root_and_inverse(cov)[1] ** 2, 0)
