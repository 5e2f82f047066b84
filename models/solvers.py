"""An ODE solver for the models of this folder."""

import jax.numpy as jnp
import numpy as np
from jax import lax


def runge_kutta(derivative, initial, times, *, max_step, start=0.0):
    """The state at each of `times`, where d state / dt = `derivative(state, t)` and is `initial` at `start`.

    This is the classical fourth-order method, with no error control: check `max_step` by halving it.
    On small systems it compiles sooner than `odeint` or Diffrax, and costs the same whatever the parameters.
    """
    knots = np.concatenate([[start], times])
    if np.any(np.diff(knots) < 0):
        raise ValueError(f"The times must be sorted, and none may come before the start, {start}.")
    steps_to_knot = np.concatenate([[0], np.ceil(np.diff(knots) / max_step).cumsum()]).astype(int)
    grid = np.interp(np.arange(steps_to_knot[-1] + 1), steps_to_knot, knots)

    def step(state, interval):
        t, h = interval
        k1 = derivative(state, t)
        k2 = derivative(state + h / 2 * k1, t + h / 2)
        k3 = derivative(state + h / 2 * k2, t + h / 2)
        k4 = derivative(state + h * k3, t + h)
        return state + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4), state

    last, earlier = lax.scan(step, initial, (grid[:-1], np.diff(grid)))
    return jnp.concatenate([earlier, last[None]])[steps_to_knot[1:]]
