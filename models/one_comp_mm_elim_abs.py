"""A drug's concentration after one dose: first-order absorption and Michaelis-Menten elimination."""

import jax.numpy as jnp

import ppl
from ppl import dist

if __package__:
    from .solvers import runge_kutta
else:  # loaded by its path
    from solvers import runge_kutta


def one_comp_mm_elim_abs(t0, D, V, times, C_hat=None):
    """A dose `D` enters a volume `V` at time `t0`; `C_hat` is the concentration measured at `times`."""
    k_a = ppl.sample("k_a", dist.HalfCauchy(1))
    K_m = ppl.sample("K_m", dist.HalfCauchy(1))
    V_m = ppl.sample("V_m", dist.HalfCauchy(1))
    sigma = ppl.sample("sigma", dist.HalfCauchy(1))

    def change(C, t):
        return D * k_a / V * jnp.exp(-k_a * (t - t0)) - V_m / V * C / (K_m + C)

    concentration = runge_kutta(change, 0.0, times, max_step=1 / 16, start=t0)
    with ppl.plate("time", len(times)):
        ppl.observe("C_hat", dist.LogNormal(jnp.log(concentration), sigma), C_hat)
