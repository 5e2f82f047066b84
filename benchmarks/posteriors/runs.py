"""Measuring one sampler on one posterior, and the log in which the measurements are kept."""

import itertools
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
from benchmarks.posteriors.samplers import CRASHED, NOT_RUN, TOO_SLOW, run_name

MAX_RHAT = 1.05
COMPILE_ONCE = ("nutpie", "stan")  # these compile apart from sampling, so one process can serve every seed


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
    """Measure each seed. To save time, a peer that passes the limit is not run on later seeds."""
    if seeds and sampler.name in COMPILE_ONCE:
        yield from measure(sampler, posterior, seeds, limit)
        return
    for at, seed in enumerate(seeds):
        (result,) = measure(sampler, posterior, [seed], limit)
        yield result
        if result.fault == TOO_SLOW and sampler.name != "ppl":
            yield from (replace(result, seed=later, fault=NOT_RUN) for later in seeds[at + 1 :])
            return


def measure(sampler: Sampler, posterior: str, seeds: Sequence[int], limit: float) -> list[Result]:
    """Run a fresh process with empty caches, and judge the draws of each variant and seed.

    A run's cold time is the whole process less the time of the other runs, so each pays for all the
    imports and compilation.
    """
    runs = {
        run_name(variant, seed): Result(posterior, column, seed)
        for (variant, column), seed in itertools.product(sampler.columns.items(), seeds)
    }
    with tempfile.TemporaryDirectory() as folder:
        try:
            output, seconds, _ = run_json(
                sampler.python,
                "benchmarks.posteriors.samplers",
                *(sampler.name, posterior, limit, folder, list(seeds), *sampler.columns),
                timeout=limit * (len(runs) + (sampler.name != "numpyro")),  # ppl samples twice
                env=_empty_caches(folder),
            )
        except RunFailed as error:
            print(error, file=sys.stderr)
            fault = TOO_SLOW if isinstance(error, RunTimedOut) else CRASHED
            return [replace(result, fault=fault) for result in runs.values()]

        shared = seconds - sum(output["apart"].values())
        results = []
        for run, result in runs.items():
            cold = shared + output["apart"].get(run, 0)
            if run in output["faults"] or cold > limit:
                results.append(replace(result, fault=output["faults"].get(run, TOO_SLOW)))
            else:
                timed = replace(result, cold_seconds=cold, sampling_seconds=output["sampling"][run])
                results.append(_judged(timed, Path(folder, f"{run}.npz")))
        return results


def _judged(result: Result, path: Path) -> Result:
    with np.load(path) as file:
        draws = dict(file)
    rhat = largest_rhat(draws)
    faults = mismatches(result.posterior, draws) if rhat <= MAX_RHAT else [f"R-hat is {rhat:.3f}"]
    return replace(result, ess=smallest_bulk_ess(draws), fault=faults[0] if faults else "")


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
