"""Maximum likelihood."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from scipy.optimize import minimize

from ppl.core.errors import ConvergenceWarning, ModelError
from ppl.handlers import substitute
from ppl.inference.asking import pose
from ppl.learning.likelihood import Likelihood, leaf_name
from ppl.program.compilation import compile_block
from ppl.program.evaluation import stage
from ppl.results import Diagnostics

_MOST_ROUNDS = 20
_MOST_ITERATIONS = 2000  # in a round
_SETTLED = 1e-9  # gain in log likelihood, for each unit of its size, below which a round ends the search
_MOST_SLOPE = 1e-2  # of the log likelihood, for each root of its size, at a point that counts as a maximum

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


@dataclass(frozen=True)
class Fit:
    """`model` is the model with its params at `params`, and takes the same data."""

    params: Mapping[str, Any]
    log_likelihood: float
    model: Callable[..., Any]
    diagnostics: Diagnostics


def fit(model: Any, data: Any = None, *, objective: str = "likelihood") -> Fit:
    """Maximise the likelihood of the `param` sites from their `init`, with latent sites removed exactly.

    The maximum is a local one: start a mixture's components apart.
    """
    if objective != "likelihood":
        raise ModelError(f"`fit` has no objective {objective!r}. Use 'likelihood'.")
    problem = pose(model, data)
    likelihood = Likelihood(problem)
    start = likelihood.start()
    likelihood.values(start)
    block = stage(jax.value_and_grad(likelihood), start).block
    compiled = compile_block(block)

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = map(np.asarray, compiled(x.astype(block.inputs[0].dtype)))
        is_finite = np.isfinite(value) and np.isfinite(gradient).all()
        return (-float(value), -gradient.astype(float)) if is_finite else (np.inf, np.zeros_like(x))

    if loss(start)[0] == np.inf:
        raise ModelError(
            "The log likelihood or its gradient is not finite where the params start. "
            "Check the data for gaps and values outside the support, and change each `init`."
        )
    x, value, slope = _minimise(loss, start)
    problems: tuple[str, ...] = ()
    if np.abs(slope).max() > _MOST_SLOPE * np.sqrt(1 + abs(value)):
        steepest = next(
            name for name, own in likelihood.coordinates.slices.items() if own.stop > np.abs(slope).argmax()
        )
        problems = (
            f"The likelihood was still rising in {steepest!r} when the search ended. It may have no "
            "maximum, as when a scale shrinks to zero: constrain it, start elsewhere, or rescale the data.",
        )
        warnings.warn(problems[0], ConvergenceWarning, stacklevel=2)
    arrays = likelihood.values(x)
    params = {
        name: jax.tree.map_with_path(
            lambda path, init, name=name: arrays.get(leaf_name(name, path), init), init
        )
        for name, init in problem.program.params.items()
    }
    return Fit(params, -value, substitute(params).wrap(problem.model), Diagnostics(problems=problems))


def _minimise(loss: Objective, x: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """L-BFGS, begun again until it gains nothing, since bad scaling or a wall of infinities stops it."""
    value, gradient = loss(x)
    for _ in range(_MOST_ROUNDS):
        # The line search needs finite values to step back from.
        ceiling = value + 1e3 * (1 + abs(value))

        def capped(point: np.ndarray, ceiling: float = ceiling) -> tuple[float, np.ndarray]:
            height, slope = loss(point)
            return (height, slope) if height < np.inf else (ceiling, slope)

        options = {"maxiter": _MOST_ITERATIONS, "maxcor": 30, "maxls": 50, "ftol": 1e-15, "gtol": 1e-9}
        result = minimize(capped, x, jac=True, method="L-BFGS-B", options=options)
        reached, slope = loss(result.x)
        gain = value - reached
        if gain > 0:
            x, value, gradient = result.x, reached, slope
        if gain <= _SETTLED * (1 + abs(value)):
            break
    return x, value, gradient
