"""`python -m benchmarks.width.worker LIBRARY MODEL OUTCOMES.npy SITE` prints the draws of one site."""

import json
import sys
import warnings
from typing import Any

import numpy as np


def with_ppl(name: str, y: np.ndarray, site: str) -> Any:
    import ppl
    from benchmarks.width import models

    with warnings.catch_warnings(action="ignore", category=ppl.ConvergenceWarning):
        return ppl.infer(getattr(models, name)(len(y)), {"y": y}, seed=0).draws(site)


def with_numpyro(name: str, y: np.ndarray, site: str) -> Any:
    import jax
    import numpyro
    from numpyro.infer import MCMC, NUTS

    numpyro.enable_x64()
    numpyro.set_host_device_count(4)
    from benchmarks.width import numpyro_models

    kernel = NUTS(lambda: numpyro.sample("y", getattr(numpyro_models, name)(y), obs=y))
    run = MCMC(kernel, num_warmup=1000, num_samples=1000, num_chains=4, progress_bar=False)
    run.run(jax.random.key(0))
    return run.get_samples(group_by_chain=True)[site]


if __name__ == "__main__":
    library, name, outcomes, site = sys.argv[1:]
    fit = {"ppl": with_ppl, "numpyro": with_numpyro}[library]
    print(json.dumps(fit(name, np.load(outcomes), site).tolist()))
