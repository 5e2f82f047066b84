"""Poisson counts whose log rate is a Gaussian process."""

import jax.numpy as jnp
import numpy as np

import ppl
from ppl import dist

JITTER = 1e-10


def gp_pois_regr(x, k=None):
    """Counts `k` at inputs `x`, under a squared-exponential kernel of length `rho` and amplitude `alpha`."""
    rho = ppl.sample("rho", dist.Gamma(25, 4))
    alpha = ppl.sample("alpha", dist.HalfNormal(2))
    covariance = alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + JITTER * np.eye(len(x))
    with ppl.plate("input", len(x)):
        z = ppl.sample("z", dist.Normal(0, 1))
        f = ppl.deterministic("f", jnp.linalg.cholesky(covariance) @ z)
        ppl.observe("k", dist.Poisson(jnp.exp(f)), k)
