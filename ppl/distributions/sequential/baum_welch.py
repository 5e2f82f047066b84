"""Maximum likelihood for a hidden Markov model."""

import copy
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import ConvergenceWarning, ModelError
from ppl.distributions.sequential import em, emissions
from ppl.distributions.sequential.calling import compiled, pad, padded_size
from ppl.distributions.sequential.emission_search import EmissionSearch
from ppl.sequences import markov

if TYPE_CHECKING:
    from ppl.distributions.sequential.hidden_markov import HiddenMarkov

_DEFAULT_FLOOR = 1e-12  # of the data's variance


@jax.tree_util.register_dataclass
@dataclass
class _Estimate:
    """A model, kept flat between iterations since rebuilding it costs as much as a short iteration."""

    leaves: list[Any]
    structure: Any = field(metadata={"static": True})
    floored: Any = None

    @classmethod
    def of(cls, model: "HiddenMarkov", floored: Any = None) -> "_Estimate":
        return cls(*jax.tree.flatten(model), floored)

    @property
    def model(self) -> "HiddenMarkov":
        return self.structure.unflatten(self.leaves)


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

    def step(old: _Estimate) -> tuple[float, _Estimate]:
        value, new, weights = compiled(_step, old.structure, True, fixed=frozenset(fixed))(
            old.leaves, y, *data
        )
        value = np.asarray(value).item()
        if search and np.isfinite(value):
            model = new.model
            model.emission, floored = search.improve(old.model.emission, y, weights)
            new = _Estimate.of(model, floored)
        return value, new

    def explain() -> None:
        for sequence in sequences:
            start._checked_run(markov.filter, sequence)

    best, report = em.iterate(step, explain, _Estimate.of(model), steps, max_iterations, tolerance)
    fitted, floored = best.structure.unflatten(map(np.array, best.leaves)), best.floored
    fitted.num_steps = start.num_steps
    fitted._report = report._replace(
        floored=() if floored is None else tuple(np.flatnonzero(np.asarray(floored)).tolist())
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
        spread = np.ma.masked_invalid(y).var(0) if not np.isfinite(y).all() else y.var(0)
        spread = np.ma.filled(spread, 0)
        return _DEFAULT_FLOOR * np.where(spread > 0, spread, 1)
    if not 0 < min_variance < np.inf:
        raise ModelError(f"min_variance must be a positive number, not {min_variance!r}.")
    return np.full(y.shape[1:], float(min_variance))


def _step(
    model: "HiddenMarkov", y: Array, ends: Array, length: Array, floor: Array, fixed: frozenset[str]
) -> tuple[Array, _Estimate, Array | None]:
    """The log likelihood and a better model; with the states' weights, if the emission is left to fit."""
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
        return value, _Estimate.of(model), None
    if not emissions.has_closed_form(model.emission):
        return value, _Estimate.of(model), weights
    model.emission, floored = emissions.refit(model.emission, y, weights, floor)
    return value, _Estimate.of(model, floored), None
