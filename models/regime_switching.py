"""Daily returns that pass through calm and turbulent spells. Run it with `python -m`."""

import jax.numpy as jnp
import numpy as np

import ppl
from ppl import dist


def regime_switching(returns):
    """Each `regime` has its own volatility, and its own probability to `stay` for another day."""
    calm = ppl.sample("calm", dist.HalfNormal(2))
    excess = ppl.sample("excess", dist.HalfNormal(3))
    volatility = ppl.deterministic("volatility", jnp.stack([calm, calm + excess]))
    with ppl.plate("state", ["calm", "turbulent"]):
        stay = ppl.sample("stay", dist.Beta(9, 1))
    transition = jnp.array([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]])

    def day(probs, value):
        regime = ppl.sample("regime", dist.Categorical(probs, states=["calm", "turbulent"]))
        ppl.observe("returns", dist.Normal(0, volatility[regime]), value)
        return transition[regime], None

    ppl.scan("day", day, np.full(2, 0.5), returns)


def simulated(seed=0):
    """Spells of 80, 40, 100, 30 and 50 days, whose volatility is 0.5 and 2.5 by turns."""
    volatility = np.repeat([0.5, 2.5, 0.5, 2.5, 0.5], [80, 40, 100, 30, 50])
    return {"returns": np.random.default_rng(seed).normal(0, volatility)}


if __name__ == "__main__":
    posterior = ppl.infer(regime_switching, simulated(), seed=0)
    print(posterior.summary(["volatility", "stay"]))
    print("Expected turbulent days:", posterior.marginal("regime")["turbulent"].sum().round(1))
