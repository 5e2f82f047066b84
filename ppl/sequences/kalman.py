"""The Kalman filter, the smoother and the simulation smoother, for a whole sequence.

Covariances do not depend on the values seen, and converge while the matrices and the pattern of missing
values stay the same. From then on a step costs a few products of a matrix and a vector.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from ppl.sequences import sandwich, spans
from ppl.sequences.gaussian import absorb, same_root, square
from ppl.sequences.kalman_forward import (
    STEP_NDIM,
    Moments,
    StateSpace,
    StepBack,
    prepared,
    run_forward,
    step_back,
)
from ppl.sequences.kalman_score import quickest_score, score
from ppl.sequences.linalg import product
from ppl.sequences.loops import Length, Recursion, Schedule, settle, shortcut


def filter(model: StateSpace, y: Array, length: Length = None) -> Moments:
    """Each state's moments given the values `y` (T, p) up to its own step. NaN is unseen."""
    return _scheduled(partial(_expanded, filter_runs))(*prepared(model, y), length)


def smooth(model: StateSpace, y: Array, length: Length = None) -> Moments:
    """Each state's moments given all the values."""
    return _scheduled(partial(_expanded, smooth_runs))(*prepared(model, y), length)


def log_likelihood(model: StateSpace, y: Array, length: Length = None) -> Array:
    """The log density of the values seen. Its gradient is found by smoothing, and holds at singular noise."""
    return _log_likelihood(*prepared(model, y), length)


def sample_paths(key: Array, model: StateSpace, y: Array, draws: int, length: Length = None) -> Array:
    """Paths of shape (draws, T, d) given the values, all from one pass over the covariances."""
    noise = jax.random.normal(key, (len(y) + 1, draws, len(model.initial_mean)))
    return _scheduled(_paths)(*prepared(model, y), length, noise).swapaxes(0, 1)


def filter_runs(model: StateSpace, y: Array, schedule: Schedule) -> Moments:
    """`filter`, with the covariances left as `Runs`."""
    size = len(model.initial_mean)
    forward = run_forward(_with_idle_states(model, schedule), y, schedule, lambda _, cov: cov[:size, :size])
    return Moments(forward.mean[:, :size], forward.records, forward.log_likelihood)


def smooth_runs(model: StateSpace, y: Array, schedule: Schedule) -> Moments:
    """`smooth`, with the covariances left as `Runs`."""
    size = len(model.initial_mean)
    if schedule.hasty:
        return score(_with_idle_states(model, schedule), y, schedule, (), reported=size).moments
    forward = run_forward(model, y, schedule, with_undo=True)

    def spread(following: Array, back: StepBack) -> tuple[Array, StepBack, Array]:
        wide = jnp.concatenate([product(back.from_next, following), back.from_noise], axis=1)
        within = absorb(jnp.zeros((size, size)), wide)[0]
        return product(back.from_state, within), back, square(product(back.root, within))

    def ahead(back: StepBack) -> Array:
        onward = back.from_next @ jnp.roll(back.from_state, 1, 0)
        return back.from_state @ spans.roots(spans.Span(onward, back.from_noise.at[0].set(jnp.eye(size))))

    dear = Recursion(spread, jnp.eye(size), forward.records, same_root)
    inputs = (forward.mean, forward.innovation, None)
    _, mean, cov, _ = spans.settle(dear, ahead, step_back, jnp.zeros(size), inputs, schedule, reverse=True)
    return Moments(mean, cov, forward.log_likelihood)


def _with_idle_states(model: StateSpace, schedule: Schedule) -> StateSpace:
    """Add states that touch nothing, so that a step need not pad its matrices for faster products."""
    size = len(model.initial_mean)
    more = sandwich.core_size(size) - size
    if more <= 0 or not schedule.hasty or max(model.transition.ndim, model.transition_cov.ndim) > 2:
        return model

    def grown(name: str, axes: int) -> Array:
        part = getattr(model, name)
        part = jnp.pad(part, [(0, 0)] * (part.ndim - axes) + [(0, more)] * axes)
        return part + np.diag(np.arange(size + more) >= size) if name.endswith("cov") else part

    axes = {name: ndim for name, ndim in STEP_NDIM.items() if not name.startswith("emission")}
    parts = {name: grown(name, count) for name, count in axes.items()}
    return model._replace(**parts, emission=grown("emission", 1))


def _paths(model: StateSpace, y: Array, schedule: Schedule, noise: Array) -> Array:
    forward = run_forward(model, y, schedule, with_undo=True)
    look_up = Recursion(lambda _, back: (None, back, None), None, forward.records, lambda *_: jnp.bool(True))
    inputs = (forward.mean, forward.innovation, noise[1:])
    return settle(look_up, step_back, noise[0], inputs, schedule, reverse=True)[1]


def _expanded(run: Callable[..., Moments], model: StateSpace, y: Array, schedule: Schedule) -> Moments:
    moments = run(model, y, schedule)
    return moments._replace(cov=moments.cov.expand())


def _scheduled(run: Callable[..., Any]) -> Callable[..., Any]:
    """Reuse converged covariances, except under a derivative, which may not have converged with them."""
    return shortcut(
        lambda model, y, length, *more: run(model, y, Schedule(len(y), length, len(y)), *more),
        lambda model, y, length, *more: run(model, y, Schedule(len(y), length), *more),
    )


@jax.custom_jvp
def _log_likelihood(model: StateSpace, y: Array, length: Length) -> Array:
    def total(model: StateSpace, y: Array, schedule: Schedule) -> Array:
        return run_forward(model, y, schedule, lambda *_: None).log_likelihood

    return _scheduled(total)(model, y, length)


@partial(_log_likelihood.defjvp, symbolic_zeros=True)
def _log_likelihood_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    named = tangents[0]._asdict() | {"y": tangents[1]}
    changes = {name: change for name, change in named.items() if not isinstance(change, SymbolicZero)}
    (*_, value), gradient = _scheduled(partial(quickest_score, wanted=changes.keys()))(*primals)
    return value, sum((jnp.sum(gradient[name] * change) for name, change in changes.items()), jnp.zeros(()))
