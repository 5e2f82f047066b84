"""Returns whose log variance wanders. A particle filter follows it, day by day."""

import jax.numpy as jnp
import numpy as np

import ppl
from ppl import dist


def stochastic_volatility(returns):
    level = ppl.sample("level", dist.Normal(0, 2))
    persistence = ppl.sample("persistence", dist.Beta(20, 1.5))
    shock = ppl.sample("shock", dist.HalfNormal(0.5))

    def step(previous, seen):
        current = ppl.sample("log_variance", dist.Normal(level + persistence * (previous - level), shock))
        ppl.observe("returns", dist.Normal(0, jnp.exp(current / 2)), seen)
        return current, None

    start = ppl.sample("start", dist.Normal(level, shock / jnp.sqrt(1 - persistence**2)))
    ppl.scan("day", step, start, returns)


KNOWN = {"level": -1.0, "persistence": 0.95, "shock": 0.25}


def simulate(days=250, seed=0):
    """The data under the parameters `KNOWN`, and the log variances behind it."""
    generator, (level, persistence, shock) = np.random.default_rng(seed), KNOWN.values()
    path = [generator.normal(level, shock / np.sqrt(1 - persistence**2))]
    for noise in generator.normal(0, shock, days):
        path.append(level + persistence * (path[-1] - level) + noise)
    return {"returns": generator.normal(0, np.exp(np.array(path[1:]) / 2))}, np.array(path[1:])


if __name__ == "__main__":
    data, _ = simulate()
    followed = ppl.infer(stochastic_volatility, data, do=KNOWN, engine=ppl.SMC(), seed=0)
    print(followed.explain())
    after_a_crash = followed.update({"returns": [-3.0]}).filtered("log_variance")
    print("A fall of 3 takes the log variance from {:.2f} to {:.2f}.".format(*after_a_crash.mean[-2:]))
    learned = ppl.infer(stochastic_volatility, data, engine=ppl.ParticleMCMC(), seed=0)
    print(learned.explain())
    print(learned.summary(KNOWN))
