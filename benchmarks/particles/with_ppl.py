"""The problems in ppl, with default settings. Each call uses both cores, and traces the model anew."""

import jax.numpy as jnp
import numpy as np

import ppl
from benchmarks.particles.problems import Logistic, Ranging, Volatility
from ppl import dist

POOL = None


def logistic(x, y, prior_scale):
    slopes = ppl.sample("slopes", dist.Normal(np.zeros(x.shape[1]), prior_scale))
    ppl.observe("y", dist.Bernoulli(logits=x @ slopes), y)


def volatility(y, level, persistence, shock):
    def step(state, seen):
        state = ppl.sample("state", dist.Normal(level + persistence * (state - level), shock))
        ppl.observe("y", dist.Normal(0, jnp.exp(state / 2)), seen)
        return state, None

    ppl.scan("time", step, ppl.sample("start", dist.Normal(level, 1)), y)


def ranging(y, beacons, drift, noise):
    def step(place, seen):
        place = ppl.sample("place", dist.Normal(place, drift))
        ppl.observe("y", dist.Normal(jnp.linalg.norm(place - beacons, axis=-1), noise), seen)
        return place, None

    ppl.scan("time", step, ppl.sample("start", dist.Normal(np.zeros(2), 1)), y)


def estimators(problem):
    model = {Logistic: logistic, Volatility: volatility, Ranging: ranging}[type(problem)]
    return {"": lambda seed: ppl.infer(model, problem._asdict(), engine=ppl.SMC(), seed=seed).log_evidence}
