"""A level that drifts, seen through noise. The levels are integrated out, so NUTS samples two numbers."""

import numpy as np

import ppl
from ppl import dist


def local_level(y):
    drift = ppl.sample("drift", dist.HalfNormal(5))
    noise = ppl.sample("noise", dist.HalfNormal(5))

    def step(level, y):
        level = ppl.sample("level", dist.Normal(level, drift))
        ppl.observe("y", dist.Normal(level, noise), y)
        return level, None

    ppl.scan("time", step, ppl.sample("start", dist.Normal(0, 100)), y)


def simulate(steps=200, drift=0.5, noise=2.0, seed=0):
    """The data, and the levels behind it."""
    generator = np.random.default_rng(seed)
    levels = 10 + generator.normal(0, drift, steps).cumsum()
    return {"y": generator.normal(levels, noise)}, levels


if __name__ == "__main__":
    data, _ = simulate()
    posterior = ppl.infer(local_level, data, seed=0)
    print(posterior.explain())
    print(posterior.summary(["drift", "noise"]))
    forecast = posterior.predict({"y": np.append(data["y"], np.full(10, np.nan))})
    print("Ten steps on, y has the 90% interval", forecast.quantile("y", [0.05, 0.95])[:, -1])
