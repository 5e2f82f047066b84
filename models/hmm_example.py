"""A series that switches between two regimes, with the hidden states summed out."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import logsumexp

import ppl
from ppl import constraints, dist


def hmm_example(y):
    """`theta1` and `theta2` are the rows of the transition matrix, and `mu` the regimes' means, in order."""
    theta1 = ppl.sample("theta1", dist.Dirichlet(np.ones(2)))
    theta2 = ppl.sample("theta2", dist.Dirichlet(np.ones(2)))
    mu = ppl.sample("mu", dist.Flat(constraints.positive_ordered_vector, shape=(2,)))
    ppl.factor("mu_prior", dist.Normal(np.array([3.0, 10.0]), 1).log_prob(mu).sum())

    log_transition = jnp.log(jnp.stack([theta1, theta2]))
    log_emissions = dist.Normal(mu, 1).log_prob(y[:, None])

    def forward(log_joint, log_emission):
        return logsumexp(log_joint[:, None] + log_transition, axis=0) + log_emission, None

    log_joint, _ = lax.scan(forward, np.log(0.5) + log_emissions[0], log_emissions[1:])
    ppl.factor("likelihood", logsumexp(log_joint))
