"""Joins a `LinearGaussian` to the Kalman kernels. These functions run while it is being traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.distributions.arrays import Numeric, Shape, as_float
from ppl.distributions.sequential import em
from ppl.distributions.sequential.calling import draw_over_batch, over_batch
from ppl.distributions.sequential.gaps import filled_normal
from ppl.sequences import gaussian, kalman, kalman_em
from ppl.sequences.kalman_forward import STEP_NDIM, StateSpace
from ppl.sequences.loops import Length, Schedule

if TYPE_CHECKING:
    from ppl.distributions.sequential.linear_gaussian import LinearGaussian


def member_ndim(name: str, value: Numeric) -> int:
    return min(value.ndim, STEP_NDIM[name] + (not name.startswith("initial")))


def _arguments(model: LinearGaussian, y: Array) -> tuple[Shape, list[tuple[Array, int]]]:
    """The batch shape, then the parts of a `StateSpace` and `y` as `over_batch` takes them."""
    y = as_float(y if model.has_output_axis else y[..., None])
    arguments = []
    for name in StateSpace._fields:
        value = getattr(model, name)
        if value is None:
            value = jnp.zeros(getattr(model, name.removesuffix("_offset")).shape[-2])
        ndim = member_ndim(name, value)
        if ndim > STEP_NDIM[name] and value.shape[-ndim] == 1:
            value, ndim = value.squeeze(-ndim), ndim - 1
        arguments.append((as_float(value), ndim))
    return np.broadcast_shapes(model.batch_shape, y.shape[:-2]), [*arguments, (y, 2)]


def _each(function: Callable[[StateSpace, Array], Any], model: LinearGaussian, y: Array) -> Any:
    batch, arguments = _arguments(model, y)
    return over_batch(lambda *own: function(StateSpace(*own[:-1]), own[-1]), batch, *arguments)


def log_prob(model: LinearGaussian, y: Array, length: Length) -> Array:
    def total(parts: StateSpace, y: Array) -> Array:
        return jnp.where(jnp.isinf(y).any(), -jnp.inf, kalman.log_likelihood(parts, y, length))

    return _each(total, model, y)


def dense_moments(model: LinearGaussian, y: Array, length: Length, method: Callable[..., Any]) -> Any:
    return _each(lambda parts, y: method(parts, y, length), model, y)


def compact_moments(
    model: LinearGaussian, y: Array, length: Length, capacity: int, method: Callable[..., Any], hasty: bool
) -> tuple[kalman.Moments, Array]:
    moments = _each(lambda parts, y: method(parts, y, Schedule(len(y), length, capacity, hasty)), model, y)
    return moments, moments.cov.rows.max() + 1


def em_burst(
    model: LinearGaussian,
    free: dict[str, Array],
    limits: Array,
    groups: list[tuple[Array, Array]],
    capacity: int,
    hasty: bool,
) -> em.Burst:
    """EM on the `free` parts, noting the capacity needed. A group is sequences of one size, with lengths."""

    def step(free: dict[str, Array], _: Array) -> tuple[Array, dict[str, Array], Array]:
        arguments = _arguments(model, groups[0][0][0])[1][:-1]
        parts = StateSpace(*(part for part, _ in arguments))._replace(**free)

        def statistics(sequence: tuple[Array, Array]) -> tuple[kalman_em.Statistics, Array]:
            y, length = sequence
            schedule = Schedule(len(y), length, min(capacity, len(y)), hasty)
            return kalman_em.statistics(parts, as_float(y).reshape(len(y), -1), schedule, free)

        each, used = zip(*(lax.map(statistics, group) for group in groups), strict=True)
        total = jax.tree.map(lambda *stacks: sum(stack.sum(0) for stack in stacks), *each)
        return total.log_likelihood, kalman_em.maximise(parts, total, free), jnp.concatenate(used).max()

    return em.burst(step, jax.tree.map(as_float, free), limits)


def sample_states(model: LinearGaussian, y: Array, length: Length, key: Array, sample_shape: Shape) -> Array:
    def draw(key: Array, count: int, *own: Array) -> Array:
        return kalman.sample_paths(key, StateSpace(*own[:-1]), own[-1], count, length)

    batch, arguments = _arguments(model, y)
    return draw_over_batch(draw, key, sample_shape, batch, *arguments)


def moment(model: LinearGaussian, spread: bool) -> Array:
    """The mean of each output, or with `spread` its variance."""

    def of_outputs(parts: StateSpace, unseen: Array) -> Array:
        mean, cov, _ = kalman.filter(parts, unseen)
        if spread:
            noise = jnp.diagonal(parts.emission_cov, axis1=-2, axis2=-1)
            return (parts.emission @ cov * parts.emission).sum(-1) + noise
        return (parts.emission @ mean[..., None])[..., 0] + parts.emission_offset

    return _each(of_outputs, model, jnp.full(model.event_shape, jnp.nan)).reshape(model.shape)


def sample(model: LinearGaussian, key: Array, sample_shape: Shape) -> Array:
    def add_noise(_: Array, mean: Array, root: Array, noise: Array) -> Array:
        return mean + (root @ noise[..., None])[..., 0]

    return _outputs(model, key, jnp.full(model.event_shape, jnp.nan), sample_shape, add_noise)


def impute(model: LinearGaussian, key: Array, y: Array) -> Array:
    return _outputs(model, key, y, (), filled_normal)


def _outputs(
    model: LinearGaussian, key: Array, y: Array, sample_shape: Shape, emit: Callable[..., Array]
) -> Array:
    """Draw states given `y`, then `emit(y, mean, root, standard noise)` for the outputs given those."""

    def draw(key: Array, count: int, *own: Array) -> Array:
        parts, y, (state_key, noise_key) = StateSpace(*own[:-1]), own[-1], jax.random.split(key)
        states = kalman.sample_paths(state_key, parts, y, count)[..., None]
        mean = (parts.emission @ states)[..., 0] + parts.emission_offset
        return emit(
            y, mean, gaussian.lower_roots(parts.emission_cov), jax.random.normal(noise_key, mean.shape)
        )

    batch, arguments = _arguments(model, y)
    return draw_over_batch(draw, key, sample_shape, batch, *arguments).reshape(sample_shape + model.shape)
