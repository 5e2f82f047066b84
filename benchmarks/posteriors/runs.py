"""Measuring one sampler on one posterior, and the log in which the measurements are kept."""

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.harness import RunFailed, RunTimedOut, run_json
from benchmarks.posteriors.references import largest_rhat, mismatches, smallest_bulk_ess

MAX_RHAT = 1.05
TOO_SLOW = "passed the time limit"


@dataclass(frozen=True)
class Sampler:
    """A program to time. One process gives every variant, and `columns` names each in the table."""

    name: str
    python: Path
    columns: dict[str, str]


@dataclass(frozen=True)
class Result:
    """One run. If it has a `fault` it scores zero."""

    posterior: str
    column: str
    seed: int
    ess: float = 0.0
    cold_seconds: float = 0.0
    sampling_seconds: float = 0.0
    fault: str = ""

    def cold_score(self) -> float:
        return 0.0 if self.fault else self.ess / self.cold_seconds

    def sampling_score(self) -> float:
        return 0.0 if self.fault else self.ess / self.sampling_seconds


def measure_seeds(sampler: Sampler, posterior: str, seeds: Sequence[int], limit: float) -> Iterator[Result]:
    """Measure each seed in turn. To save time, a peer that passes the limit is not run on later seeds."""
    running = dict(sampler.columns)
    for seed in seeds:
        for variant, column in sampler.columns.items():
            if variant not in running:
                yield Result(posterior, column, seed, fault=f"not run, as an earlier seed {TOO_SLOW}")
        if running:
            results = measure(replace(sampler, columns=running), posterior, seed, limit)
            yield from results
            slow = {result.column for result in results if TOO_SLOW in result.fault and sampler.name != "ppl"}
            running = {variant: column for variant, column in running.items() if column not in slow}


def measure(sampler: Sampler, posterior: str, seed: int, limit: float) -> list[Result]:
    """Run a fresh process with empty caches, and judge the draws of each variant."""

    def failed(fault: str, columns: Iterable[str] = sampler.columns.values()) -> list[Result]:
        return [Result(posterior, column, seed, fault=fault) for column in columns]

    too_slow = f"{TOO_SLOW} of {limit:g} s"
    with tempfile.TemporaryDirectory() as folder:
        try:
            run = run_json(
                sampler.python,
                "benchmarks.posteriors.samplers",
                *(sampler.name, posterior, seed, limit, folder, *sampler.columns),
                timeout=limit if sampler.name == "numpyro" else 2 * limit,  # the others sample twice
                env=_empty_caches(folder),
            )
        except RunTimedOut:
            return failed(too_slow)
        except RunFailed as error:
            print(error, file=sys.stderr)
            return failed("crashed")

        apart, sampling = run.output["apart"], run.output["sampling"]
        results = []
        for variant, column in sampler.columns.items():
            cold = run.seconds - sum(apart.values()) + apart.get(variant, 0)
            if variant not in sampling or cold > limit:
                results += failed(too_slow, [column])
                continue
            with np.load(Path(folder, f"{variant}.npz")) as file:
                draws = dict(file)
            ess, rhat = smallest_bulk_ess(draws), largest_rhat(draws)
            faults = mismatches(posterior, draws) if rhat <= MAX_RHAT else [f"R-hat is {rhat:.3f}"]
            results.append(Result(posterior, column, seed, ess, cold, sampling[variant], *faults[:1]))
        return results


def _empty_caches(folder: str) -> dict[str, str]:
    return {
        "PYTENSOR_FLAGS": f"{os.environ.get('PYTENSOR_FLAGS', '')},base_compiledir={folder}/pytensor",
        "NUMBA_CACHE_DIR": f"{folder}/numba",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "XDG_CACHE_HOME": f"{folder}/cache",
    }


class Log:
    """Results by posterior, column and seed, in a file of JSON lines. The latest line counts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.results: dict[tuple[str, str, int], Result] = {}
        for line in path.read_text().splitlines() if path.exists() else ():
            self._remember(Result(**json.loads(line)))

    def add(self, result: Result) -> None:
        self._remember(result)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            print(json.dumps(asdict(result)), file=file)

    def holds(self, posterior: str, columns: Iterable[str], seed: int) -> bool:
        return all((posterior, column, seed) in self.results for column in columns)

    def _remember(self, result: Result) -> None:
        self.results[result.posterior, result.column, result.seed] = result
