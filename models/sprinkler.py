"""Why is the grass wet? Seeing the sprinkler on tells of the clouds; turning it on does not (after Pearl)."""

import jax.numpy as jnp

import ppl
from ppl import dist


def sprinkler():
    cloudy = ppl.sample("cloudy", dist.Bernoulli(0.5))
    water = ppl.sample("sprinkler", dist.Bernoulli(jnp.where(cloudy, 0.1, 0.5)))
    rain = ppl.sample("rain", dist.Bernoulli(jnp.where(cloudy, 0.8, 0.2)))
    ppl.sample("wet", dist.Bernoulli(jnp.array([[0.0, 0.9], [0.9, 0.99]])[water, rain]))
