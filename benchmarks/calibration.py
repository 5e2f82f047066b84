"""Simulation-based calibration of every sampling engine: `python -m benchmarks.calibration [PATTERN]`."""

import argparse
import re
import time
from typing import Any

import jax.numpy as jnp
import numpy as np

import ppl
from ppl import dist


def counts(y: Any) -> None:
    rate = ppl.sample("rate", dist.Gamma(3, 1))
    with ppl.plate("row", len(y)):
        ppl.observe("y", dist.Poisson(rate), y)


def hierarchy(y: Any) -> None:
    spread = ppl.sample("spread", dist.LogNormal(0, 0.5))
    with ppl.plate("group", len(y)):
        ppl.observe("y", dist.StudentT(5, ppl.sample("level", dist.Normal(0, spread)), 1), y)


def regimes(y: Any) -> None:
    def step(chance: Any, y: Any) -> tuple[Any, None]:
        state = ppl.sample("state", dist.Bernoulli(chance))
        ppl.observe("y", dist.Bernoulli(jnp.where(state, 0.8, 0.3)), y)
        return jnp.where(state, 0.7, 0.2), None

    ppl.scan("time", step, 0.5, y)


def thinned(y: Any) -> None:
    total = ppl.sample("total", dist.Poisson(ppl.sample("rate", dist.Gamma(6, 1))))
    ppl.observe("y", dist.Normal(total, 1.5), y)


def volatility(y: Any, drift: Any = 0.5) -> None:
    def step(level: Any, y: Any) -> tuple[Any, None]:
        level = ppl.sample("level", dist.Normal(0.8 * level, drift))
        ppl.observe("y", dist.Normal(0, jnp.exp(level)), y)
        return level, None

    ppl.scan("time", step, 0.0, y)


def unknown_drift(y: Any) -> None:
    volatility(y, ppl.sample("drift", dist.LogNormal(-0.7, 0.3)))


# Only the shape of the data and the place of its gap are used.
DATA = {"y": np.array([1, 0, np.nan, 1])}
CASES = [
    (ppl.NUTS(200, 2), hierarchy),
    (ppl.HMC(200, 2), hierarchy),
    (ppl.Metropolis(200, 2), hierarchy),
    (ppl.Importance(2000), hierarchy),
    (ppl.Rejection(200), regimes),
    (ppl.Gibbs(200, 2), regimes),
    (ppl.Gibbs(500, 2), thinned),  # with fewer draws, it thins in vain to reach its ESS
    (ppl.SMC(200), counts),
    (ppl.SMC(200), volatility),
    (ppl.ParticleMCMC(100, 2, 50), unknown_drift),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="selects cases, as in 'SMC.*volatility'")
    parser.add_argument("--simulations", type=int, default=100)
    options = parser.parse_args()
    print("| engine | model | coverage of the central 90% | least p-value | calibrated | seconds |")
    print("|---|---|--:|--:|---|--:|")
    for engine, model in CASES:
        name = type(engine).__name__
        if re.search(options.pattern, f"{name} {model.__name__}"):
            started = time.perf_counter()
            result = ppl.calibrate(model, DATA, engine=engine, simulations=options.simulations, seed=0)
            table = result.summary()
            print(
                f"| {name} | {model.__name__} | {table['coverage_90'].mean():.2f} | "
                f"{table['p_value'].min():.3f} | {'yes' if result.ok else 'NO'} | "
                f"{time.perf_counter() - started:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
