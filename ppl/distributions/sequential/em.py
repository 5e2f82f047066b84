"""The loop of expectation-maximisation, and its report."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from ppl.core.errors import ConvergenceWarning, ModelError
from ppl.sequences.loops import sweep

Model = TypeVar("Model")

MAX_ITERATIONS = 2000
TOLERANCE = 1e-9

_MOST_AT_ONCE = 16
_STEPS_AT_ONCE = 2**14  # bounds the work done past convergence, and the wait for Ctrl-C


class FitReport(NamedTuple):
    """How a fit went."""

    log_likelihoods: np.ndarray
    """At the start and after each iteration."""
    converged: bool
    floored: tuple[int, ...] = ()
    """The hidden states whose variance ended at the floor."""

    @property
    def log_likelihood(self) -> float:
        return float(self.log_likelihoods[-1])

    @property
    def iterations(self) -> int:
        return len(self.log_likelihoods) - 1


class Burst(NamedTuple):
    """Some iterations: the log likelihood that each began with, and what each found, along a first axis."""

    log_likelihoods: Any
    found: Any


def burst(step: Callable[[Any], tuple[Array, Any, Any]], start: Any, count: Array) -> Burst:
    """Trace up to `count` iterations as one loop, since a call costs more than a short iteration does.

    `step` gives a log likelihood, a better estimate, and any notes; it finds the last two. If it changes the
    form of the estimate, as from logits to probabilities, there is just one iteration.
    """
    step = jax.jit(step)  # so that it is traced once

    def form(estimate: Any) -> Any:
        leaves, structure = jax.tree.flatten(estimate)
        return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]

    def advance(estimate: Any, _: None) -> tuple[Any, Burst]:
        value, better, notes = step(estimate)
        return better, Burst(value, (better, notes))

    if form(jax.eval_shape(step, start)[1]) != form(start):
        return jax.tree.map(lambda part: part[None], advance(start, None)[1])
    return sweep(advance, start, None, _MOST_AT_ONCE, count)[1]


def row(found: Any, index: int) -> Any:
    """What one iteration of a `Burst` found."""
    return jax.tree.map(lambda part: part[index], found)


def iterate(
    run: Callable[[Model, int], Burst],
    explain: Callable[[], object],
    start: Model,
    steps: int,
    max_iterations: int,
    tolerance: float | None,
) -> tuple[tuple[Model, Any], FitReport]:
    """The last good estimate with its notes. `run(estimate, count)` makes from one to `count` iterations.

    It stops once an iteration gains less than `tolerance` for each of the data's `steps`. If the start
    cannot have given the data, `explain` should raise an error that says why.
    """
    if not isinstance(max_iterations, int | np.integer) or max_iterations < 1:
        raise ModelError(f"max_iterations must be a positive integer, not {max_iterations!r}.")
    if tolerance is not None and not tolerance >= 0:
        raise ModelError(f"tolerance must be a non-negative number or None, not {tolerance!r}.")

    def iterations() -> Iterator[tuple[float, tuple[Any, int]]]:
        estimate, left = start, max_iterations + 1
        while left:
            count = min(left, _MOST_AT_ONCE, 1 + _STEPS_AT_ONCE // steps)
            values, found = run(estimate, count)
            for index, value in enumerate(values[:count].tolist()):
                yield value, (found, index)
            estimate, left = row(found, index)[0], left - index - 1

    results = iterations()
    first, proposal = next(results)
    if not math.isfinite(first):
        explain()
    history, best, converged, complaint = [first], None, False, None
    for iteration in range(1, max_iterations + 1):
        value, following = next(results)
        gain, noise = value - history[-1], 1e-7 * (abs(value) + steps)
        # The first iteration alone may lose, by lifting a variance to its floor.
        if not math.isfinite(value) or (iteration > 1 and gain < -noise):
            complaint = f"broke down at iteration {iteration}, most likely as a variance collapsed"
            converged = False
            break
        best, proposal = proposal, following
        history.append(value)
        converged = (gain if iteration > 1 else abs(gain)) <= (tolerance or 0) * steps
        if converged and tolerance is not None:
            break
    else:
        if tolerance is not None:
            complaint = f"still gained {gain:.3g} in iteration {max_iterations}. Raise `max_iterations=`"
    if complaint:
        warnings.warn(f"The fit has not converged: it {complaint}.", ConvergenceWarning, stacklevel=4)
    return row(*best) if best else (start, None), FitReport(np.array(history), converged)
