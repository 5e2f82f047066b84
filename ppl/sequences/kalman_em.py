"""The two halves of an EM step for a linear-Gaussian model.

By Fisher's identity, the expected products of noise and state that EM needs are the log likelihood's
gradient times the noise's covariance. That holds as well for missing outputs and singular noise.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ppl.sequences import kalman
from ppl.sequences.kalman_forward import StateSpace
from ppl.sequences.kalman_score import score
from ppl.sequences.linalg import symmetric
from ppl.sequences.loops import Schedule


class Statistics(NamedTuple):
    """Posterior expectations, which add up over sequences."""

    log_likelihood: Any
    gradient: dict[str, Any]
    """In the free parts after the start, and in each constant noise covariance."""
    moments: dict[str, Any]
    """E[z zᵀ] for z = (state, 1), summed over the steps that each part of the model applies to.

    For the initial part, the state is measured from `initial_mean`.
    """


def statistics(
    model: StateSpace, y: Array, schedule: Schedule, free: Collection[str]
) -> tuple[Statistics, Array]:
    """The statistics of one sequence, which are right if the number given with them is within capacity."""
    noises = [name for name in ("transition_cov", "emission_cov") if getattr(model, name).ndim == 2]
    wanted = {*noises, *(name for name in free if not name.startswith("initial"))}
    smoothed, gradient = score(
        model, y, schedule, wanted, reported=len(model.initial_mean) if schedule.hasty else 0
    )
    mean, (table, rows), value = smoothed if schedule.hasty else kalman.smooth_runs(model, y, schedule)
    time, length = jnp.arange(len(y)), len(y) if schedule.length is None else schedule.length

    def moments(mean: Array, counted: Array) -> Array:
        weights = counted.astype(mean.dtype)
        extended = jnp.pad(mean, ((0, 0), (0, 1)), constant_values=1)
        repeats = jnp.zeros(len(table)).at[rows[: len(mean)]].add(weights)
        return (extended.T * weights) @ extended + jnp.pad(jnp.tensordot(repeats, table, 1), (0, 1))

    sums = {
        "initial": moments(mean[:1] - model.initial_mean, jnp.ones(1)),
        "transition": moments(mean, time < length - 1),
        "emission": moments(mean, (time < length) & ~jnp.isnan(y).all(1)),
    }
    return Statistics(value, gradient, sums), rows.max() + 1


def maximise(model: StateSpace, total: Statistics, free: Collection[str]) -> dict[str, Array]:
    """New values for the parts named in `free`."""
    parts, size = model._asdict(), len(model.initial_mean)
    fitted = {}

    moments = total.moments["initial"] / total.moments["initial"][-1, -1]
    shift = moments[-1, :-1] * ("initial_mean" in free)
    fitted["initial_mean"] = parts["initial_mean"] + shift
    fitted["initial_cov"] = moments[:-1, :-1] - jnp.outer(shift, shift)

    for name in ("transition", "emission"):
        offset, noise, moments = f"{name}_offset", f"{name}_cov", total.moments[name]
        cov, count = parts[noise], jnp.maximum(moments[-1, -1], 1)  # with no steps, the gradients are zero
        if cov.ndim > 2:
            continue
        # Regress the noise on the free ones of (state, 1), and move the coefficients by what that explains.
        columns = slice(0 if name in free else size, size + (offset in free))
        explained = 2 * cov @ total.gradient[noise] @ cov
        if slopes := [total.gradient[part] for part in (name, offset) if part in free]:
            cross = cov @ jnp.column_stack(slopes)
            change = _solve(moments[columns, columns], cross.T).T
            explained -= change @ cross.T
            if name in free:
                fitted[name] = parts[name] + change[:, :size]
            if offset in free:
                fitted[offset] = parts[offset] + change[:, -1]
        fitted[noise] = cov + explained / count

    chosen = {name: value for name, value in fitted.items() if name in free}
    return {name: _semidefinite(value) if name.endswith("cov") else value for name, value in chosen.items()}


def _spectrum(matrix: Array) -> tuple[Array, Array, Array]:
    """Each variable's unit, and the eigenvalues and eigenvectors of a symmetric matrix in those units."""
    diagonal = jnp.diagonal(matrix)
    units = jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1))[:, None]
    values, vectors = jnp.linalg.eigh(matrix / units / units.T)
    return units, values, vectors


def _solve(moments: Array, right: Array) -> Array:
    """A solution whatever the rank, and whatever the units of each variable."""
    units, values, vectors = _spectrum(moments)
    counts = values > len(values) * jnp.finfo(values.dtype).eps * values[-1]
    return (vectors * jnp.where(counts, 1 / values, 0)) @ (vectors.T @ (right / units)) / units


def _semidefinite(cov: Array) -> Array:
    """`cov`, less any negative part that rounding has left."""
    units, values, vectors = _spectrum(cov)
    root = units * vectors * jnp.sqrt(jnp.maximum(values, 0))
    return symmetric(root @ root.T)
