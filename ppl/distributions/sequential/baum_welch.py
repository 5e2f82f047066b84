"""Maximum likelihood for a hidden Markov model."""

import copy
import math
from collections.abc import Collection
from itertools import accumulate
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import ModelError, warn
from ppl.distributions.sequential import em, refitting
from ppl.distributions.sequential.calling import pad, padded_size
from ppl.distributions.sequential.emission_search import EmissionSearch
from ppl.distributions.sequential.emissions import log_table
from ppl.distributions.sequential.packing import Results
from ppl.sequences.forward_backward import Chain, counts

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
    y = np.concatenate(sequences) if len(sequences) > 1 else sequences[0]
    floor, steps, held = _variance_floor(y, min_variance), len(y), frozenset(fixed)
    ends = np.zeros(padded_size(steps), bool)
    for end in accumulate(map(len, sequences)):
        ends[end - 1] = True

    model, search = start._padded(len(ends)), None
    if "emission" not in fixed and not refitting.has_closed_form(start.emission):
        model, search = copy.copy(model), EmissionSearch(start.emission, floor)
        model.emission = search.start

    hasty = True

    def run(old: "HiddenMarkov", limits: np.ndarray) -> Results:
        nonlocal hasty
        done = attempt(old, limits)
        if hasty and math.isnan(sum(done.leaves[0].tolist())):
            hasty = False
            return attempt(old, limits)
        return done

    def attempt(old: "HiddenMarkov", limits: np.ndarray) -> Results:
        if not search:
            plans = old._current_plans()
            return old._run_now(plans, _burst, y, ends, floor, limits, fixed=held, hasty=hasty)
        (value, new, weights), floored = old._run(_step, y, ends, floor, fixed=held, hasty=hasty)[0], None
        if np.isfinite(value):
            new.emission, floored = search.improve(old.emission, pad(y, 0, len(ends)), weights)
        return Results(*jax.tree.flatten(em.single(value, new, floored)))

    def explain() -> None:
        for sequence in sequences:
            start.filter(sequence)

    (fitted, floored), report = em.iterate(
        run, explain, model, steps, ends.size * start.num_states, max_iterations, tolerance
    )
    if fitted is model:
        fitted = jax.tree.map(np.array, model)
    if floored is not None and True in floored.tolist():
        report = report._replace(floored=tuple(np.flatnonzero(floored).tolist()))
    fitted.num_steps, fitted._report = start.num_steps, report
    if report.floored and min_variance is None:
        warn(
            f"The variance of the states {list(report.floored)} collapsed onto identical values. "
            "Use fewer states, another start, or `min_variance=`."
        )
    return fitted


def _variance_floor(y: np.ndarray, min_variance: float | None) -> np.ndarray:
    if min_variance is None:
        if np.isfinite(y).all():  # `var` takes as long as a short fit
            errors = (y - np.add.reduce(y, dtype=float) / len(y)).T
            spread = np.vecdot(errors, errors).T / len(y)
        else:
            spread = np.ma.filled(np.ma.masked_invalid(y).var(0), 0)
        return np.asarray(_DEFAULT_FLOOR * (spread + (spread == 0)))
    if not 0 < min_variance < np.inf:
        raise ModelError(f"min_variance must be a positive number, not {min_variance!r}.")
    return np.full(y.shape[1:], float(min_variance))


def _burst(model: "HiddenMarkov", *arguments: Array, fixed: frozenset[str], hasty: bool) -> em.Burst:
    y, length, ends, floor, limits = arguments
    return em.burst(lambda old: _step(old, y, length, ends, floor, fixed, hasty), model, limits)


def _step(
    model: "HiddenMarkov",
    y: Array,
    length: Array,
    ends: Array,
    floor: Array,
    fixed: frozenset[str],
    hasty: bool,
) -> tuple[Array, "HiddenMarkov", Array | None]:
    """The log likelihood, a better model, and which states are floored or the weights left to fit."""
    initial, transition, emission = (table for table, _ in model._tables(log_table(model.emission, y)))
    *found, weights, value = counts(Chain(initial, transition, emission, ends), length, "total", hasty)
    model = copy.copy(model)
    for name, expected in zip(("initial", "transition"), found, strict=True):
        if name not in fixed and expected is not None:
            old = getattr(model, name)
            totals = jnp.sum(expected, -1, keepdims=True, where=old > 0)
            setattr(model, name, jnp.where((totals > 0) & (old > 0), expected / totals, old))
    if "emission" in fixed:
        return value, model, None
    if not refitting.has_closed_form(model.emission):
        return value, model, weights
    model.emission, floored = refitting.refit(model.emission, y, weights, floor)
    return value, model, floored
