"""The search for the minimum of a smooth loss."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

_MOST_ROUNDS = 20
_MOST_ITERATIONS = 2000  # in a round
_SETTLED = 1e-9  # gain, for each unit of the loss's size, below which a round ends the search

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]  # with its gradient


def minimise(loss: Loss, x: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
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
