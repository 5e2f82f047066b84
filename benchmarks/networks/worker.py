"""Times one engine: ENGINE FOLDER LIMITS SECONDS, where LIMITS is JSON for {network: {workload: seconds}}.

Each timing is a fork, with its own limits on time and memory, and all of them share SECONDS.
"""

import json
import os
import pickle
import resource
import signal
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.networks.budget import Budget
from benchmarks.networks.engines import ENGINES, Ppl

_SPAN = 0.15  # the seconds for which something quick is repeated
_ROW_SECONDS = 1.5  # beyond this, ppl too is timed on a sample of the rows
_SETUP_SECONDS = 5
_CHECKED = 3  # the answers that are sent back
_MOST_BYTES = 10 * 2**30


def timed(call: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = call(*args)
    return time.perf_counter() - started, result


def plain(answer: dict) -> dict[str, dict]:
    """Marginals as dicts. The peers' own types are converted outside the timing of a repeated query."""
    return {
        name: each if isinstance(each, dict) else dict(enumerate(each.tolist()))
        for name, each in answer.items()
    }


def repeat(ask: Callable[[Any], dict], inputs: list) -> Iterator[dict]:
    """Ask again and again. The first call prepares, and counts only until there is a second."""
    times, answers = [], []
    for evidence in cycle(inputs):
        seconds, answer = timed(ask, evidence)
        times.append(seconds)
        if len(answers) < _CHECKED:
            answers.append({name: list(each.values()) for name, each in plain(answer).items()})
            yield {"seconds": statistics.fmean(times[1:] or times), "answers": answers, "sample": len(times)}
        elif (len(times) % 64 == 0 or seconds > _SPAN / 64) and sum(times[1:]) > _SPAN:
            break
    yield {"seconds": statistics.fmean(times[1:]), "answers": answers, "sample": len(times)}


class Workloads:
    """Each workload yields its result, and may yield better ones for as long as it is left to run."""

    def __init__(self, engine: Any, folder: Path, name: str) -> None:
        self.engine, self.path = engine, str(folder / f"{name}.bif")
        self.case = pickle.loads((folder / f"{name}.pickle").read_bytes())
        self.model = engine.load(self.path, self.case["tables"])

    def few(self, variant: Any, pattern: str) -> Iterator[dict]:
        ask = self.engine.asker(self.model, self.case["targets"], variant)
        return repeat(ask, self.case["patterns"][pattern]["evidence"])

    def all(self, variant: Any, pattern: str) -> Iterator[dict]:
        evidence = self.case["patterns"][pattern]["evidence"]
        names = [name for name in self.case["tables"] if name not in evidence[0]]
        return repeat(self.engine.asker(self.model, names, variant), evidence)

    def first(self, variant: Any) -> Iterator[dict]:
        def read_and_ask(evidence: dict) -> dict:
            model = self.engine.read(self.path)
            return plain(self.engine.asker(model, self.case["targets"], variant)(evidence))

        return repeat(read_and_ask, self.case["patterns"]["leaves"]["evidence"])

    def rows(self, variant: Any, count: str) -> Iterator[dict]:
        """`seconds` is for one row. A peer loops over a sample; the time of ppl includes its planning."""
        states = {name: np.array(self.case["tables"][name][0], dtype=object) for name in self.case["rows"]}
        table = {
            name: states[name][np.frombuffer(codes, np.uint8)] for name, codes in self.case["rows"].items()
        }
        if not isinstance(self.engine, Ppl):
            rows = [{name: cells[row] for name, cells in table.items()} for row in range(1000)]
            return repeat(self.engine.asker(self.model, self.case["targets"], variant), rows)
        return self._rows_at_once(table, int(count))

    def _rows_at_once(self, table: dict, count: int) -> Iterator[dict]:
        def ask(model: Any, sample: int) -> dict:
            head = {name: cells[:sample] for name, cells in table.items()}
            return self.engine.ppl.infer_rows(model, head, self.case["targets"]).marginals()

        sample = 16
        while True:
            seconds, answer = timed(ask, self.engine.read(self.path), sample)
            answers = [
                {name: [probs[row] for probs in marginal.values()] for name, marginal in answer.items()}
                for row in range(_CHECKED)
            ]
            yield {"seconds": seconds / sample, "answers": answers, "sample": sample}
            if sample == count or 2 * seconds > _ROW_SECONDS:
                return
            sample = min(count, int(sample * _ROW_SECONDS / seconds))

    def memory(self, variant: Any, pattern: str) -> Iterator[dict]:
        """What the first query for all marginals allocates, planning included, beside the plan's estimate."""
        self.model.factor_graph  # noqa: B018  (the network itself is no part of the query)
        tracemalloc.start()
        posterior = self.engine.ppl.infer(self.model, given=self.case["patterns"][pattern]["evidence"][0])
        posterior.marginals()
        yield {"peak": tracemalloc.get_traced_memory()[1], "estimate": posterior.bytes_needed()}


def in_fork(workload: Callable[..., Iterator[dict]], args: list, limit: float) -> dict:
    """The last result that the workload gave within `limit` seconds, or else why there is none."""
    with tempfile.TemporaryFile("w+") as results:
        if not (child := os.fork()):
            try:
                resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
                signal.setitimer(signal.ITIMER_REAL, _SETUP_SECONDS)
                prepared = workload(*args)
                signal.setitimer(signal.ITIMER_REAL, limit)
                for result in prepared:
                    print(json.dumps(result), file=results, flush=True)
            except Exception as error:
                print(json.dumps({"failed": repr(error)[:200]}), file=results, flush=True)
            finally:
                os._exit(0)
        _, status = os.waitpid(child, 0)
        results.seek(0)
        lines = [line for line in results if line.endswith("\n")]
    if lines:
        return json.loads(lines[-1])
    timed_out = os.waitstatus_to_exitcode(status) == -signal.SIGALRM
    return {"seconds": limit, "stopped": True} if timed_out else {"failed": f"wait status {status}"}


def main(label: str, folder: str, limits: str, seconds: str) -> None:
    variants = ENGINES[label].variants
    planned = json.loads(limits)
    tries = {
        workload: variants[-1:] if workload.startswith("all") else variants
        for each in planned.values()
        for workload in each
    }
    budget = Budget(float(seconds), len(planned) * sum(map(len, tries.values())))
    engine = ENGINES[label]()
    warm = Workloads(engine, Path(folder), "asia")  # so that no timing includes an import
    next(warm.first(engine.variants[0]))
    next(warm.rows(engine.variants[0], "16"))
    results: dict[str, dict] = {}
    for name, workloads in planned.items():
        runner, results[name] = Workloads(engine, Path(folder), name), {}
        for workload, limit in workloads.items():
            kind, *args = workload.split(":")
            tried = [
                in_fork(getattr(runner, kind), [variant, *args], budget.limit(limit))
                for variant in tries[workload]
            ]
            results[name][workload] = min(tried, key=lambda result: result.get("seconds", float("inf")))
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
