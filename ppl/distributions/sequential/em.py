"""The loop of expectation-maximisation, and its report."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from ppl.core.errors import ConvergenceWarning, ModelError

Model = TypeVar("Model")

MAX_ITERATIONS = 2000
TOLERANCE = 1e-9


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


def iterate(
    step: Callable[[Model], tuple[float, Model]],
    explain: Callable[[], object],
    model: Model,
    steps: int,
    max_iterations: int,
    tolerance: float | None,
) -> tuple[Model, FitReport]:
    """Repeat `step`, which gives a model's log likelihood and a better model.

    It stops once an iteration gains less than `tolerance` for each of the data's `steps`. If the start
    cannot have given the data, `explain` should raise an error that says why.
    """
    if not isinstance(max_iterations, int | np.integer) or max_iterations < 1:
        raise ModelError(f"max_iterations must be a positive integer, not {max_iterations!r}.")
    if tolerance is not None and not tolerance >= 0:
        raise ModelError(f"tolerance must be a non-negative number or None, not {tolerance!r}.")
    first, proposal = step(model)
    if not math.isfinite(first):
        explain()
    history, converged, complaint = [first], False, None
    for iteration in range(1, max_iterations + 1):
        value, following = step(proposal)
        gain, noise = value - history[-1], 1e-7 * (abs(value) + steps)
        # The first iteration alone may lose, by lifting a variance to its floor.
        if not math.isfinite(value) or (iteration > 1 and gain < -noise):
            complaint = f"broke down at iteration {iteration}, most likely as a variance collapsed"
            converged = False
            break
        model, proposal = proposal, following
        history.append(value)
        converged = (gain if iteration > 1 else abs(gain)) <= (tolerance or 0) * steps
        if converged and tolerance is not None:
            break
    else:
        if tolerance is not None:
            complaint = f"still gained {gain:.3g} in iteration {max_iterations}. Raise `max_iterations=`"
    if complaint:
        warnings.warn(f"The fit has not converged: it {complaint}.", ConvergenceWarning, stacklevel=4)
    return model, FitReport(np.array(history), converged)
