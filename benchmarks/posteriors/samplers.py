"""One timed process, with the arguments `SAMPLER POSTERIOR SEED LIMIT FOLDER VARIANT...`.

It saves the draws of each variant in FOLDER, and prints how its time was spent. Every
sampler is imported only when asked for, as each lives in an environment of its own.
"""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.posteriors.references import Draws, load_data, load_model, load_reference

CHAINS, DRAWS = 4, 1000

# Help that the peers get, where a posterior's description says that it is needed. ppl gets none.
TARGET_ACCEPTANCE = {"accel_gp": 0.99}
STARTS = {"lotka_volterra": {"theta": [0.7, 0.04, 0.7, 0.04], "z_init": [30.0, 4.0], "sigma": [0.5, 0.5]}}

# Numba compiles a scan so slowly that nutpie's cold process scores better on these with its JAX backend.
RECURSIVE = ("garch11", "hmm_example", "lotka_volterra", "one_comp_mm_elim_abs")


@dataclass
class Job:
    """One posterior and seed, and the account of the time spent on it."""

    posterior: str
    seed: int
    limit: float
    folder: Path
    variants: list[str]
    started: float = field(default_factory=time.perf_counter)
    apart: dict[str, float] = field(default_factory=dict)  # seconds that the variants do not share
    sampling: dict[str, float] = field(default_factory=dict)  # seconds of warm-up and sampling alone

    def __post_init__(self) -> None:
        self.parameters = list(load_reference(self.posterior))
        self.target_acceptance = TARGET_ACCEPTANCE.get(self.posterior, 0.8)
        self.start = {name: np.array(value) for name, value in STARTS.get(self.posterior, {}).items()}

    @contextmanager
    def charged_to(self, account: str) -> Iterator[None]:
        """Keep the block's time from every variant but the one named `account`, if there is one."""
        began = time.perf_counter()
        yield
        self.apart[account] = time.perf_counter() - began

    def finish(self, variant: str, draws: Draws, sampling_seconds: float) -> None:
        self.sampling[variant] = sampling_seconds
        with self.charged_to(f"saving {variant}"):
            np.savez(self.folder / variant, allow_pickle=False, **draws)


def run_ppl(job: Job) -> None:
    import ppl

    model, data = load_model(job.posterior), load_data(job.posterior)

    (variant,) = job.variants
    engine = ppl.NUTS() if variant == "unrepaired" else None

    def infer() -> Draws:
        posterior = ppl.infer(model, data, engine=engine, seed=job.seed)
        return {name: posterior.draws(name) for name in job.parameters}

    draws = infer()
    with job.charged_to("repeat"):
        infer()
    job.finish(variant, draws, job.apart["repeat"])


def run_numpyro(job: Job) -> None:
    import jax
    import numpyro
    from numpyro.infer import MCMC, NUTS, init_to_value

    numpyro.enable_x64()
    numpyro.set_host_device_count(CHAINS)  # parallel chains beat vectorised and sequential ones on two cores
    from benchmarks.posteriors import numpyro_models

    compiling: list[tuple[float, float]] = []

    def note(event: str, start: float, end: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            compiling.append((start, end))

    jax.monitoring.register_event_time_span_listener(note)
    model = getattr(numpyro_models, job.posterior)
    data = load_data(job.posterior, model)
    kernel = NUTS(
        model, target_accept_prob=job.target_acceptance, init_strategy=init_to_value(values=job.start)
    )
    mcmc = MCMC(kernel, num_warmup=1000, num_samples=DRAWS, num_chains=CHAINS, progress_bar=False)
    key = jax.random.key(job.seed)

    compiling.clear()
    began = time.perf_counter()
    mcmc.run(key, **data)
    samples = mcmc.get_samples(group_by_chain=True)
    draws = {name: np.asarray(samples[name]) for name in job.parameters}
    job.finish("numpyro", draws, time.perf_counter() - began - _covered(compiling))


def _covered(spans: list[tuple[float, float]]) -> float:
    """The length of the union of the spans, since one trace may hold others."""
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def run_nutpie(job: Job) -> None:
    import nutpie
    import pymc as pm

    from benchmarks.posteriors import pymc_models

    build = getattr(pymc_models, job.posterior)
    with pm.Model() as model:
        build(**load_data(job.posterior, build))
    backend = {"backend": "jax", "gradient_backend": "jax"} if job.posterior in RECURSIVE else {}
    compiled = nutpie.compile_pymc_model(model, initial_points=job.start, var_names=job.parameters, **backend)
    settings = {"seed": job.seed, "progress_bar": False, "save_warmup": False}
    # Some code is compiled on first use, and both variants must pay for that.
    nutpie.sample(compiled, chains=1, tune=2, draws=1, maxdepth=1, **settings)
    time_left = job.limit - (time.perf_counter() - job.started)

    def sample(adaptation: str) -> Draws | None:
        sampler = nutpie.sample(
            compiled,
            chains=CHAINS,
            draws=DRAWS,
            adaptation=adaptation,
            target_accept=job.target_acceptance,
            blocking=False,
            **settings,
        )
        try:
            trace = sampler.wait(timeout=max(time_left, 0))
        except TimeoutError:
            sampler.cancel()
            return None
        return {name: trace.posterior[name].values for name in job.parameters}

    for variant in job.variants:
        with job.charged_to(variant):
            draws = sample(adaptation=variant.removeprefix("nutpie "))
        if draws:
            job.finish(variant, draws, job.apart[variant])


if __name__ == "__main__":
    sampler, posterior, seed, limit, folder, *variants = sys.argv[1:]
    job = Job(posterior, int(seed), float(limit), Path(folder), variants)
    {"ppl": run_ppl, "numpyro": run_numpyro, "nutpie": run_nutpie}[sampler](job)
    print(json.dumps({"apart": job.apart, "sampling": job.sampling}))
