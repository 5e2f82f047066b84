"""A logistic regression on a million rows, taken in minibatches. Run it with `python -m`."""

import numpy as np

import ppl
from ppl import dist


def big_regression(x, y, batch=1000):
    intercept = ppl.sample("intercept", dist.Normal(0, 5))
    with ppl.plate("feature", x.shape[1]):
        slope = ppl.sample("slope", dist.Normal(0, 5))
    with ppl.plate("row", len(x), subsample=batch) as rows:
        ppl.observe("y", dist.Bernoulli(logits=intercept + x[rows] @ slope), y[rows])


def simulated(rows=1_000_000, features=10, seed=0):
    """Correlated features, with an intercept of 0.5 and slopes evenly spaced from -1 to 1."""
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((rows, features)) + generator.standard_normal((rows, 1))
    logits = 0.5 + x @ np.linspace(-1, 1, features)
    return {"x": x, "y": (generator.logistic(size=rows) < logits).astype(int)}


if __name__ == "__main__":
    posterior = ppl.infer(big_regression, simulated(), engine=ppl.SVI(), seed=0)
    print(posterior.summary()[["mean", "sd"]], posterior.explain(), sep="\n")
