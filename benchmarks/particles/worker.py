"""Estimate one problem's log evidence again and again in one library, and print the result as JSON."""

import json
import sys
import time
from contextlib import nullcontext
from importlib import import_module

from benchmarks.particles.problems import PROBLEMS

ENOUGH_SECONDS = 2
MOST_SECONDS = 55


def main(library: str, case: str, runs: str) -> None:
    started = time.perf_counter()
    module = import_module(f"benchmarks.particles.with_{library}")
    results = {}
    for variant, estimate in module.estimators(PROBLEMS[case]).items():
        estimate(0)
        first, values = time.perf_counter() - started, []
        with module.POOL(2) if module.POOL else nullcontext() as pool:
            warm = time.perf_counter()
            while time.perf_counter() - warm < (ENOUGH_SECONDS if len(values) >= int(runs) else MOST_SECONDS):
                values += (pool.map if pool else map)(estimate, [len(values) + 1, len(values) + 2])
            each = (time.perf_counter() - warm) / len(values)
        results[library + variant] = {"first": first, "seconds": each, "values": values}
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
