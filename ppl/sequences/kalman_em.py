"""The two halves of an EM step for a linear-Gaussian model.

By Fisher's identity, the expected products of noise and state that EM needs are the log likelihood's
gradient times the noise's covariance. That holds as well for missing outputs and singular noise.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.sequences import kalman
from ppl.sequences.kalman import STEP_NDIM, StateSpace
from ppl.sequences.loops import Schedule


class Statistics(NamedTuple):
    """Posterior expectations, which add up over sequences."""

    log_likelihood: Any
    gradient: dict[str, Any]
    """In each part that does not vary with time."""
    moments: dict[str, Any]
    """E[z zᵀ] for z = (state, 1), summed over the steps that each part of the model applies to.

    For the initial part, the state is measured from `initial_mean`.
    """


def statistics(model: StateSpace, y: Array, schedule: Schedule) -> tuple[Statistics, Array]:
    """The statistics of one sequence, which are right if the number given with them is within capacity."""
    value, gradient, _ = kalman.score(model, y, schedule)
    mean, (table, rows), _ = kalman.smooth_runs(model, y, schedule)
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
    constant = {name: part for name, part in gradient._asdict().items() if part.ndim == STEP_NDIM[name]}
    return Statistics(value, constant, sums), rows.max() + 1


def maximise(model: StateSpace, total: Statistics, free: Collection[str]) -> dict[str, np.ndarray]:
    """New values for the parts named in `free`, in NumPy."""
    parts, size = model._asdict(), len(model.initial_mean)
    fitted = {}

    moments = total.moments["initial"] / total.moments["initial"][-1, -1]
    shift = moments[-1, :-1] * ("initial_mean" in free)
    fitted["initial_mean"] = parts["initial_mean"] + shift
    fitted["initial_cov"] = moments[:-1, :-1] - np.outer(shift, shift)

    for name in ("transition", "emission"):
        offset, noise, moments = f"{name}_offset", f"{name}_cov", total.moments[name]
        cov, count = parts[noise], moments[-1, -1]
        if not count or cov.ndim > 2:
            continue
        # Regress the noise on the free ones of (state, 1), and move the coefficients by what that explains.
        columns = np.repeat([name in free, offset in free], [size, 1])
        slopes = [total.gradient[part] for part in (name, offset) if part in free]
        cross = cov @ np.column_stack([np.empty((len(cov), 0)), *slopes])
        change = _solve(moments[np.ix_(columns, columns)], cross.T).T
        if name in free:
            fitted[name] = parts[name] + change[:, :size]
        if offset in free:
            fitted[offset] = parts[offset] + change[:, -1]
        fitted[noise] = cov + (2 * cov @ total.gradient[noise] @ cov - change @ cross.T) / count

    chosen = {name: value for name, value in fitted.items() if name in free}
    return {name: _semidefinite(value) if name.endswith("cov") else value for name, value in chosen.items()}


def _units(matrix: np.ndarray) -> np.ndarray:
    diagonal = np.diagonal(matrix)
    return np.sqrt(np.where(diagonal > 0, diagonal, 1))[:, None]


def _solve(moments: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A solution whatever the rank, and whatever the units of each variable."""
    units = _units(moments)
    return np.linalg.lstsq(moments / units / units.T, right / units)[0] / units


def _semidefinite(cov: np.ndarray) -> np.ndarray:
    """`cov`, less any negative part that rounding has left."""
    units = _units(cov)
    values, vectors = np.linalg.eigh((cov + cov.T) / (2 * units * units.T))
    root = units * vectors * np.sqrt(np.maximum(values, 0))
    return root @ root.T
