"""A mixture of two normals, with the component of each point as a site."""

import ppl
from ppl import constraints, dist


def low_dim_gauss_mix_explicit(N, y=None):
    """The posterior of `low_dim_gauss_mix`, and that of the components `z` besides."""
    mu = ppl.sample("mu", dist.Flat(constraints.ordered_vector, shape=(2,)))
    ppl.factor("mu_prior", dist.Normal(0, 2).log_prob(mu).sum())
    with ppl.plate("component", 2):
        sigma = ppl.sample("sigma", dist.HalfNormal(2))
    theta = ppl.sample("theta", dist.Beta(5, 5))
    with ppl.plate("point", N):
        z = ppl.sample("z", dist.Bernoulli(1 - theta))
        ppl.observe("y", dist.Normal(mu[z], sigma[z]), y)
