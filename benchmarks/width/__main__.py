"""`python -m benchmarks.width [PATTERN]` times default inference at a usual size and at ten times it.

Each run is a new process, and has no peer. It is right if the site named for it lies within four standard
deviations of the value that made the data.
"""

import argparse
import json
import re
import sys
import time
import warnings
from typing import Any

import numpy as np

import ppl
from benchmarks.harness import RunTimedOut, markdown_table, run_json
from benchmarks.width.models import CASES

MAKERS = {make.__name__: make for make in CASES}
HEADER = ["model", "rows", "seconds", "smallest ESS", "peak MB", "passed its checks", "right"]


def fit(name: str, rows: int) -> dict[str, Any]:
    model, site = MAKERS[name](rows), CASES[MAKERS[name]][1]
    truth = ppl.simulate(model, draws=1, seed=0)
    data, started = {"y": truth.draws("y")[0, 0]}, time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=ppl.ConvergenceWarning):
        found = ppl.infer(model, data, seed=0)
    return {
        "seconds": time.perf_counter() - started,
        "ess": found.diagnostics.ess_bulk,
        "ok": found.diagnostics.ok,
        "right": bool(np.all(np.abs(found.mean(site) - truth.mean(site)) < 4 * found.sd(site))),
    }


def measure(name: str, rows: int, limit: float) -> list[object]:
    try:
        found, _, peak = run_json(sys.executable, "benchmarks.width", name, "--rows", rows, timeout=limit)
    except RunTimedOut:
        return [name, f"{rows:,}", f"over {limit:g}", "", "", "", ""]
    verdicts = ("yes" if found[key] else "no" for key in ("ok", "right"))
    return [name, f"{rows:,}", found["seconds"], found["ess"], peak / 1e6, *verdicts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--limit", type=float, default=120, help="seconds for each run")
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10], help="multiples of the usual size")
    parser.add_argument("--rows", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rows:
        print(json.dumps(fit(options.pattern, options.rows)))
        return
    rows = []
    for name, make in MAKERS.items():
        for times in options.times if re.search(options.pattern, name) else ():
            rows.append(measure(name, times * CASES[make][0], options.limit))
            print(*rows[-1], file=sys.stderr)
    print(markdown_table(HEADER, rows))


if __name__ == "__main__":
    main()
