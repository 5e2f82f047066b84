"""Raiffa's oil wildcatter: whether to pay for a seismic test, and then whether to drill."""

import jax.numpy as jnp

import ppl
from ppl import dist

# For a dry, wet and soaking site, the chances of each pattern.
SEISMIC = [[0.1, 0.3, 0.6, 0.0], [0.3, 0.4, 0.3, 0.0], [0.5, 0.4, 0.1, 0.0]]
UNTESTED = [0.0, 0.0, 0.0, 1.0]


def oil(test_cost=10.0):
    amount = ppl.sample("oil", dist.Categorical([0.5, 0.3, 0.2], states=["dry", "wet", "soaking"]))
    test = ppl.decide("test", ["no", "yes"])
    chances = jnp.where(test, jnp.array(SEISMIC)[amount], jnp.array(UNTESTED))
    ppl.sample("pattern", dist.Categorical(chances, states=["closed", "open", "diffuse", "none"]))
    drill = ppl.decide("drill", ["no", "yes"], knows=["test", "pattern"])
    ppl.utility("cost", -test_cost * test)
    ppl.utility("profit", drill * jnp.array([-70.0, 50.0, 200.0])[amount])
