"""One timed process, with the arguments `SAMPLER POSTERIOR LIMIT FOLDER SEEDS VARIANT...`.

It saves the draws of each run, a variant and a seed, in FOLDER, and prints how its time was spent.
Every sampler is imported only when asked for, as each lives in an environment of its own.
"""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.posteriors.references import Draws, load_data, load_fields, load_model, load_reference

CHAINS, DRAWS = 4, 1000
CRASHED, TOO_SLOW = "crashed", "passed the time limit"
NOT_RUN = "not run, as an earlier seed passed the time limit"

# Help that the peers get, where a posterior's description says that it is needed. ppl gets none.
TARGET_ACCEPTANCE = {"accel_gp": 0.99}
STARTS = {"lotka_volterra": {"theta": [0.7, 0.04, 0.7, 0.04], "z_init": [30.0, 4.0], "sigma": [0.5, 0.5]}}

# Numba compiles a scan so slowly that nutpie's cold process scores better on these with its JAX backend.
RECURSIVE = ("garch11", "hmm_example", "lotka_volterra", "one_comp_mm_elim_abs")


def run_name(variant: str, seed: int) -> str:
    return f"{variant} {seed}"


@dataclass
class Job:
    """The runs on one posterior, and the account of the time spent on them."""

    posterior: str
    limit: float
    folder: Path
    seeds: list[int]
    variants: list[str]
    started: float = field(default_factory=time.perf_counter)
    apart: dict[str, float] = field(default_factory=dict)  # seconds that the runs do not share
    sampling: dict[str, float] = field(default_factory=dict)  # seconds of warm-up and sampling alone
    faults: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.parameters = list(load_reference(self.posterior))
        self.target_acceptance = TARGET_ACCEPTANCE.get(self.posterior, 0.8)
        self.start = {name: np.array(value) for name, value in STARTS.get(self.posterior, {}).items()}

    @contextmanager
    def charged_to(self, account: str) -> Iterator[None]:
        """Keep the block's time from every run but the one named `account`, if there is one."""
        began = time.perf_counter()
        try:
            yield
        finally:
            self.apart[account] = time.perf_counter() - began

    def finish(self, run: str, draws: Draws, sampling_seconds: float) -> None:
        self.sampling[run] = sampling_seconds
        with self.charged_to(f"saving {run}"):
            np.savez(self.folder / run, allow_pickle=False, **draws)

    def sample_each(self, sample: Callable[[str, int, float], Draws]) -> None:
        """Call `sample(variant, seed, timeout)` for every run. Each pays in full for all that came before."""
        time_left = self.limit - (time.perf_counter() - self.started)
        for variant in self.variants:
            for at, seed in enumerate(self.seeds):
                run = run_name(variant, seed)
                try:
                    with self.charged_to(run):
                        draws = sample(variant, seed, max(time_left, 1e-3))
                except TimeoutError:
                    self.faults[run] = TOO_SLOW
                    self.faults |= {run_name(variant, later): NOT_RUN for later in self.seeds[at + 1 :]}
                    break
                except RuntimeError:
                    self.faults[run] = CRASHED
                else:
                    self.finish(run, draws, self.apart[run])


def run_ppl(job: Job) -> None:
    import ppl

    model, data = load_model(job.posterior), load_data(job.posterior)

    (variant,), (seed,) = job.variants, job.seeds
    engine = ppl.NUTS() if variant == "unrepaired" else None

    def infer() -> Draws:
        posterior = ppl.infer(model, data, engine=engine, seed=seed)
        return {name: posterior.draws(name) for name in job.parameters}

    draws = infer()
    with job.charged_to("repeat"):
        infer()
    job.finish(run_name(variant, seed), draws, job.apart["repeat"])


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
    (seed,) = job.seeds
    key = jax.random.key(seed)

    compiling.clear()
    began = time.perf_counter()
    mcmc.run(key, **data)
    samples = mcmc.get_samples(group_by_chain=True)
    draws = {name: np.asarray(samples[name]) for name in job.parameters}
    job.finish(run_name("numpyro", seed), draws, time.perf_counter() - began - _covered(compiling))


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
    settings = {"progress_bar": False, "save_warmup": False}
    # Some code is compiled on first use, and every run must pay for that.
    nutpie.sample(compiled, chains=1, tune=2, draws=1, maxdepth=1, seed=job.seeds[0], **settings)

    def sample(variant: str, seed: int, timeout: float) -> Draws:
        sampler = nutpie.sample(
            compiled,
            chains=CHAINS,
            draws=DRAWS,
            seed=seed,
            adaptation=variant.removeprefix("nutpie "),
            target_accept=job.target_acceptance,
            blocking=False,
            **settings,
        )
        try:
            trace = sampler.wait(timeout=timeout)
        except TimeoutError:
            sampler.cancel()
            raise
        return {name: trace.posterior[name].values for name in job.parameters}

    job.sample_each(sample)


def run_stan(job: Job) -> None:
    import cmdstanpy

    os.environ |= {"CMDSTAN": f"{sys.prefix}/bin/cmdstan", "MAKE": f"{sys.prefix}/bin/make"}
    program = shutil.copy(Path(__file__).parent / "stan" / f"{job.posterior}.stan", job.folder)
    model = cmdstanpy.CmdStanModel(stan_file=program, stanc_options={"O1": True})
    (data := job.folder / "data.json").write_text(json.dumps(load_fields(job.posterior)))

    def sample(variant: str, seed: int, timeout: float) -> Draws:
        fit = model.sample(
            data,
            chains=CHAINS,
            parallel_chains=CHAINS,
            iter_sampling=DRAWS,
            seed=seed,
            metric=f"{variant.removeprefix('stan ')}_e",
            adapt_delta=job.target_acceptance,
            inits=job.start or None,
            show_progress=False,
            timeout=timeout,
        )
        stacked = {name: fit.stan_variable(name) for name in job.parameters}  # chain after chain
        return {name: values.reshape(CHAINS, DRAWS, *values.shape[1:]) for name, values in stacked.items()}

    job.sample_each(sample)


if __name__ == "__main__":
    sampler, posterior, limit, folder, seeds, *variants = sys.argv[1:]
    job = Job(posterior, float(limit), Path(folder), json.loads(seeds), variants)
    {"ppl": run_ppl, "numpyro": run_numpyro, "nutpie": run_nutpie, "stan": run_stan}[sampler](job)
    print(json.dumps({"apart": job.apart, "sampling": job.sampling, "faults": job.faults}))
