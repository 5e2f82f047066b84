"""Hare and lynx pelts of the Hudson's Bay Company, under predator-prey dynamics."""

import jax.numpy as jnp
import numpy as np

import ppl
from ppl import dist

if __package__:
    from .solvers import runge_kutta
else:  # loaded by its path
    from solvers import runge_kutta


def lotka_volterra(ts, y_init=None, y=None):
    """`y_init` counts hare and lynx at time 0, and the rows of `y` count them at the times `ts`."""
    with ppl.plate("rate", 4):
        typical, spread = np.array([1, 0.05, 1, 0.05]), np.array([0.5, 0.05, 0.5, 0.05])
        theta = ppl.sample("theta", dist.Truncated(dist.Normal(typical, spread), low=0))

    def growth_rates(log_z, t):
        hare, lynx = jnp.exp(log_z)
        return jnp.stack([theta[0] - theta[1] * lynx, theta[3] * hare - theta[2]])

    with ppl.plate("species", ["hare", "lynx"]):
        z_init = ppl.sample("z_init", dist.LogNormal(np.log(10), 1))
        sigma = ppl.sample("sigma", dist.LogNormal(-1, 1))
        ppl.observe("y_init", dist.LogNormal(jnp.log(z_init), sigma), y_init)
        # Solving for the logarithms keeps the populations positive.
        log_z = runge_kutta(growth_rates, jnp.log(z_init), ts, max_step=0.25)
        with ppl.plate("year", len(ts), dim=-2):
            ppl.observe("y", dist.LogNormal(log_z, sigma), y)
