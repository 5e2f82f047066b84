"""A series that switches between two regimes, with the hidden state of each step as a site."""

import jax.numpy as jnp
import numpy as np

import ppl
from ppl import constraints, dist


def hmm_example_explicit(y):
    """The posterior of `hmm_example`, and that of the regimes `z` besides."""
    theta1 = ppl.sample("theta1", dist.Dirichlet(np.ones(2)))
    theta2 = ppl.sample("theta2", dist.Dirichlet(np.ones(2)))
    mu = ppl.sample("mu", dist.Flat(constraints.positive_ordered_vector, shape=(2,)))
    ppl.factor("mu_prior", dist.Normal(np.array([3.0, 10.0]), 1).log_prob(mu).sum())
    transition = jnp.stack([theta1, theta2])

    def step(probs, y_t):
        z = ppl.sample("z", dist.Categorical(probs))
        ppl.observe("y", dist.Normal(mu[z], 1), y_t)
        return transition[z], None

    ppl.scan("time", step, np.full(2, 0.5), y)
