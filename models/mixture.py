"""Measurements from several clusters, with nothing to say which is from which. Run it with `python -m`."""

import numpy as np

import ppl
from ppl import constraints, dist


def mixture(y, clusters=3):
    """The clusters are told apart by the order of their `means`, and `cluster` is each point's own."""
    weights = ppl.sample("weights", dist.Dirichlet(np.full(clusters, 2.0)))
    means = ppl.sample("means", dist.Flat(constraints.ordered_vector, shape=(clusters,)))
    ppl.factor("means_prior", dist.Normal(0, 10).log_prob(means).sum())
    spread = ppl.sample("spread", dist.HalfNormal(2))
    with ppl.plate("point", len(y)):
        cluster = ppl.sample("cluster", dist.Categorical(weights))
        ppl.observe("y", dist.Normal(means[cluster], spread), y)


def simulated(seed=0):
    """Points around -4, 0 and 5 with a spread of 0.8: 90, 150 and 60 of them, in that order."""
    return {"y": np.random.default_rng(seed).normal(np.repeat([-4.0, 0.0, 5.0], [90, 150, 60]), 0.8)}


if __name__ == "__main__":
    print(ppl.infer(mixture, simulated(), seed=0).summary(["weights", "means", "spread"]))
