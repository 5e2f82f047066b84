"""Maximum likelihood for a hidden Markov model."""

import copy
import warnings
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import ConvergenceWarning, ModelError
from ppl.distributions.sequential import em, emissions
from ppl.distributions.sequential.calling import compiled, pad, padded_size, to_numpy
from ppl.distributions.sequential.emission_search import EmissionSearch
from ppl.sequences import markov

if TYPE_CHECKING:
    from ppl.distributions.sequential.hidden_markov import HiddenMarkov

_DEFAULT_FLOOR = 1e-12  # of the data's variance


def baum_welch(
    start: "HiddenMarkov",
    sequences: list[np.ndarray],
    fixed: Collection[str],
    min_variance: float | None,
    max_iterations: int,
    tolerance: float | None,
) -> "HiddenMarkov":
    """Fit all the sequences at once, joined end to end."""
    joined = np.concatenate(sequences)
    floor, steps = _variance_floor(joined, min_variance), len(joined)
    ends = pad(np.zeros(0, bool), 0, padded_size(steps))
    ends[np.cumsum([len(sequence) for sequence in sequences]) - 1] = True
    y, data = pad(joined, 0, len(ends)), (ends, steps, floor)

    model, search = copy.copy(start._padded(len(ends))), None
    if "emission" not in fixed and not emissions.has_closed_form(start.emission):
        search = EmissionSearch(start.emission, floor)
        model.emission = search.start

    held = frozenset(fixed)

    def run(old: "HiddenMarkov", count: int) -> em.Burst:
        leaves, structure = jax.tree.flatten(old)
        if not search:
            return to_numpy(compiled(_burst, structure, True, fixed=held)(leaves, count, y, *data))
        value, new, weights = compiled(_step, structure, True, fixed=held)(leaves, y, *data)
        value, floored = np.asarray(value), None
        if np.isfinite(value):
            new.emission, floored = search.improve(old.emission, y, weights)
        return jax.tree.map(lambda part: np.asarray(part)[None], em.Burst(value, (new, floored)))

    def explain() -> None:
        for sequence in sequences:
            start._checked_run(markov.filter, sequence)

    (best, floored), report = em.iterate(run, explain, model, steps, max_iterations, tolerance)
    fitted = jax.tree.map(np.array, best)
    fitted.num_steps = start.num_steps
    fitted._report = report._replace(
        floored=() if floored is None else tuple(np.flatnonzero(floored).tolist())
    )
    if fitted._report.floored and min_variance is None:
        warnings.warn(
            f"The variance of the states {list(fitted._report.floored)} collapsed onto identical values. "
            "Use fewer states, another start, or `min_variance=`.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return fitted


def _variance_floor(y: np.ndarray, min_variance: float | None) -> np.ndarray:
    if min_variance is None:
        spread = y.var(0) if np.isfinite(y).all() else np.ma.filled(np.ma.masked_invalid(y).var(0), 0)
        return _DEFAULT_FLOOR * np.where(spread > 0, spread, 1)
    if not 0 < min_variance < np.inf:
        raise ModelError(f"min_variance must be a positive number, not {min_variance!r}.")
    return np.full(y.shape[1:], float(min_variance))


def _burst(model: "HiddenMarkov", count: Array, *data: Any, fixed: frozenset[str]) -> em.Burst:
    return em.burst(lambda old: _step(old, *data, fixed=fixed), model, count)


def _step(
    model: "HiddenMarkov", y: Array, ends: Array, length: Array, floor: Array, *, fixed: frozenset[str]
) -> tuple[Array, "HiddenMarkov", Array | None]:
    """The log likelihood, a better model, and which states are floored or the weights left to fit."""
    initial, transition, emission = (
        table for table, _ in model._tables(emissions.log_table(model.emission, y))
    )
    weights, value, moves = markov.smooth(
        markov.Chain(initial, transition, emission, ends), length, pairs="total"
    )
    assert moves is not None
    starts = jnp.concatenate([jnp.ones(1), ends[:-1]]) @ weights
    model = copy.copy(model)
    for name, counts in ("initial", starts), ("transition", moves):
        if name not in fixed:
            totals = counts.sum(-1, keepdims=True)
            setattr(model, name, jnp.where(totals > 0, counts / totals, getattr(model, name)))
    if "emission" in fixed:
        return value, model, None
    if not emissions.has_closed_form(model.emission):
        return value, model, weights
    model.emission, floored = emissions.refit(model.emission, y, weights, floor)
    return value, model, floored
