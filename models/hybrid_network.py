"""A room's temperature, with discrete causes and a sensor that may be faulty. It is solved exactly."""

import jax.numpy as jnp
import numpy as np

import ppl
from ppl import dist


def hybrid_network(readings=None):
    season = ppl.sample("season", dist.Categorical([0.5, 0.5], states=["winter", "summer"]))
    heating = ppl.sample("heating", dist.Bernoulli(jnp.array([0.8, 0.05])[season]))
    faulty = ppl.sample("faulty", dist.Bernoulli(0.1))
    outside = ppl.sample("outside", dist.Normal(jnp.array([3.0, 21.0])[season], 4))
    inside = ppl.sample("inside", dist.Normal(10 + 0.5 * outside + 8 * heating, 1.5))
    ppl.deterministic("difference", inside - outside)
    ppl.observe("readings", dist.Normal(inside, jnp.where(faulty, 4.0, 0.5)), readings)


def simulate(count=3, inside=18.0, seed=0):
    """Readings from a sound sensor."""
    return {"readings": np.random.default_rng(seed).normal(inside, 0.5, count)}


if __name__ == "__main__":
    posterior = ppl.infer(hybrid_network, simulate())
    print(posterior.explain())
    print(posterior.summary())
    print("With the heating seen to be off:", posterior.update(given={"heating": 0}).marginal("season"))
