"""A mixture of two normals, told apart by the order of their means."""

import jax.numpy as jnp

import ppl
from ppl import constraints, dist


def low_dim_gauss_mix(N, y=None):
    """`N` points, each from the lower component with probability `theta`."""
    mu = ppl.sample("mu", dist.Flat(constraints.ordered_vector, shape=(2,)))
    ppl.factor("mu_prior", dist.Normal(0, 2).log_prob(mu).sum())
    with ppl.plate("component", 2):
        sigma = ppl.sample("sigma", dist.HalfNormal(2))
    theta = ppl.sample("theta", dist.Beta(5, 5))
    with ppl.plate("point", N):
        ppl.observe("y", dist.Mixture(jnp.stack([theta, 1 - theta]), dist.Normal(mu, sigma)), y)
