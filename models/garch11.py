"""GARCH(1,1): a series whose variance follows its own last value and the last shock."""

import jax.numpy as jnp

import ppl
from ppl import constraints, dist


def garch11(y, sigma1):
    """`sigma1` is the standard deviation of the first value of `y`."""
    mu = ppl.sample("mu", dist.Flat())
    alpha0 = ppl.sample("alpha0", dist.Flat(constraints.positive))
    # Together these two are uniform on the triangle alpha1 + beta1 < 1.
    alpha1 = ppl.sample("alpha1", dist.Beta(1, 2))
    beta1 = ppl.sample("beta1", dist.Uniform(0, 1 - alpha1))

    def step(variance, value):
        value = ppl.observe("y", dist.Normal(mu, jnp.sqrt(variance)), value)
        return alpha0 + alpha1 * (value - mu) ** 2 + beta1 * variance, None

    ppl.scan("time", step, sigma1**2, y)
