"""Yearly counts whose rate changes once, in a year that is not known. Run it with `python -m`."""

import jax.numpy as jnp
import numpy as np

import ppl
from ppl import dist


def change_point(counts):
    """`change` is the position of the first year that has the `late` rate."""
    early = ppl.sample("early", dist.Exponential(0.5))
    late = ppl.sample("late", dist.Exponential(0.5))
    change = ppl.sample("change", dist.DiscreteUniform(1, len(counts) - 1))
    with ppl.plate("year", len(counts)) as year:
        ppl.observe("counts", dist.Poisson(jnp.where(year < change, early, late)), counts)


def simulated(seed=0):
    """Forty years at a rate of 3, then sixty at a rate of 1."""
    return {"counts": np.random.default_rng(seed).poisson(np.repeat([3.0, 1.0], [40, 60]))}


if __name__ == "__main__":
    print(ppl.infer(change_point, simulated(), seed=0).summary())
