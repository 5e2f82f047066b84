"""Time NumPyro's vectorised chains: `with_numpyro WAY ROWS CHAINS DRAWS`."""

import json
import sys
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS

from benchmarks.scaling.problem import FEATURES, data, timed


def regression(x: Any, y: Any) -> None:
    slopes = numpyro.sample("slopes", dist.Normal(0, 2).expand((FEATURES,)))
    scale = numpyro.sample("scale", dist.HalfNormal(2))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.StudentT(4, x @ slopes, scale), obs=y)


def main(rows: int, chains: int, draws: int) -> None:
    numpyro.enable_x64()
    table = jax.device_put(data(rows))
    options = {"num_chains": chains, "chain_method": "vectorized", "progress_bar": False}
    sampler = MCMC(NUTS(regression), num_warmup=draws, num_samples=draws, **options)

    @jax.jit  # or else each run would compile again
    def slopes(table: Any) -> Any:
        sampler.run(jax.random.key(0), **table)
        return sampler.get_samples(group_by_chain=True)["slopes"]

    print(json.dumps(timed(lambda: np.asarray(slopes(table)))))


if __name__ == "__main__":
    main(*map(int, sys.argv[2:]))
