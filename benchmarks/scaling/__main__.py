"""Print what executors, sharding and vectorised chains gain or cost beside local threads."""

import argparse
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import environment, markdown_table, run_json
from ppl.core.runtime import available_cores

HEADER = ("way", "first fit, s", "second fit, s", "ESS/s", "speed-up")
ON_CPU = {"JAX_PLATFORMS": "cpu", "PPL_DEVICES": "1"}


class Case(NamedTuple):
    rows: int
    chains: int
    draws: int  # and as many transitions of warm-up
    ways: dict[str, dict[str, str]]  # and their environment variables. The rest are compared with the first


def cases(backend: str) -> dict[str, Case]:
    cores = available_cores()
    devices = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={cores}", "PPL_DEVICES": str(cores)}
    found = {
        "executors": Case(5_000, 4, 500, dict.fromkeys(["threads", "process pool", "Dask"], ON_CPU)),
        "sharding": Case(70_001, 1, 200, {"threads": ON_CPU, "host devices": ON_CPU | devices}),
        "many chains": Case(200, 128, 100, dict.fromkeys(["threads", "vectorised"], ON_CPU)),
    }
    if backend != "cpu":
        found["accelerator"] = Case(10_000, 256, 300, {"NumPyro": {}, "vectorised": {"PPL_DEVICES": "1"}})
    return found


def peer(backend: str) -> Path:
    """NumPyro, on the same JAX. The checkout's own code measures its ESS."""
    extra = {"cpu": "", "gpu": "[cuda12]"}.get(backend, f"[{backend}]")
    return environment("scaling", ["numpyro", f"jax{extra}=={version('jax')}", "threadpoolctl"])


def row(way: str, result: dict[str, Any], base: dict[str, Any]) -> list[object]:
    """The speed-up is zero unless the means agree within their Monte Carlo error."""
    error = np.array(base["sd"]) * np.sqrt(1 / result["ess"] + 1 / base["ess"])
    agrees = (np.abs(np.subtract(result["mean"], base["mean"])) < 5 * error).all()
    rate, base_rate = (each["ess"] / each["seconds"][1] for each in (result, base))
    return [way, *result["seconds"], rate, float(rate / base_rate * agrees)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match, as in 'shard'")
    pattern = parser.parse_args().pattern
    probe = "import jax; print(jax.default_backend())"  # elsewhere, since JAX keeps most of a card's memory
    backend = subprocess.check_output([sys.executable, "-c", probe], text=True).strip()
    every = cases(backend)
    if not (chosen := {name: case for name, case in every.items() if re.search(pattern, name)}):
        parser.error(f"no case matches the pattern. There are: {', '.join(every)}")
    for name, (*sizes, ways) in chosen.items():
        results = {}
        for way, variables in ways.items():
            python, library = (peer(backend), "numpyro") if way == "NumPyro" else (sys.executable, "ppl")
            results[way] = run_json(
                python, f"benchmarks.scaling.with_{library}", way, *sizes, env=variables
            ).output
        base = next(iter(results.values()))
        print("{}: {:,} rows, {} x {} draws\n".format(name, *sizes))
        print(markdown_table(HEADER, [row(*each, base) for each in results.items()]), end="\n\n", flush=True)
    print("ESS/s is the smallest bulk ESS for each second of the second fit.")
    if backend == "cpu":
        print("No accelerator is present, so the vectorised chains ran on the CPU, and NumPyro did not run.")


if __name__ == "__main__":
    main()
