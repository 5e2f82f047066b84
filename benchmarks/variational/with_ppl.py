"""Time ppl: `python -m benchmarks.variational.with_ppl CASE DATA.npz`."""

import json
import sys
import time
import warnings
from importlib import import_module
from typing import Any
from unittest.mock import patch

import numpy as np

VAE_STEPS = 2000


def load(path: str) -> dict[str, Any]:
    return {name: array if array.ndim else array.item() for name, array in np.load(path).items()}


def main(case: str, path: str) -> None:
    data, times = load(path), [time.perf_counter()]
    import ppl
    from ppl.inference.runner import Runner

    stages, begin = {}, Runner.begin

    def note(runner: Runner, stage: str, total: int | None = None) -> None:
        stages[stage] = time.perf_counter()
        begin(runner, stage, total)

    warnings.simplefilter("ignore", ppl.ConvergenceWarning)
    module = import_module(f"models.{case}")
    engine = ppl.SVI(module.guide, steps=VAE_STEPS) if case == "digits_vae" else ppl.SVI()
    elbos, steps = [], []
    for seed in range(4):
        with patch.object(Runner, "begin", note):
            elbos.append(ppl.infer(getattr(module, case), data, engine=engine, seed=seed).diagnostics.elbo)
        times.append(time.perf_counter())
        steps.append(stages["checking"] - stages.get("searching", stages["optimising"]))
    cold, *later = np.diff(times)  # one of the later calls often meets a full garbage collection
    print(
        json.dumps(
            {"elbo": min(elbos), "cold": cold, "warm": np.median(later), "steps": np.median(steps[1:])}
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
