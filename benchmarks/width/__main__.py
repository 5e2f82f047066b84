"""`python -m benchmarks.width [PATTERN]` times default inference at a usual size and at ten times it.

Each run is a new process, and has no peer. One identified site is judged: its chains must agree, and it must
lie within four standard deviations of the value that made the data. The runs share a budget of time, and one
that is stopped reports the memory that it had reached.
"""

import argparse
import json
import os
import re
import sys
import threading
import time
import warnings
from typing import Any

import numpy as np

import ppl
from benchmarks.harness import markdown_table, progress, run_json
from benchmarks.width.models import CASES
from ppl.results.convergence import mixing

MAKERS = {make.__name__: make for make in CASES}
HEADER = ["model", "rows", "parameters", "seconds", "peak MB", "judged site", "its ESS", "right"]
MOST_R_HAT = 1.05


def report(**found: Any) -> None:
    """Print the result and end at once, even if the sampler's threads are still running."""
    print(json.dumps(found), flush=True)
    os._exit(0)


def fit(name: str, rows: int, limit: float) -> None:
    model, site = MAKERS[name](rows), CASES[MAKERS[name]][1]
    truth = ppl.simulate(model, draws=1, seed=0)
    size = sum(truth.draws(each).size for each in truth.variables if each != "y")
    data, started = {"y": truth.draws("y")[0, 0]}, time.perf_counter()
    timer = threading.Timer(limit, report, kwargs={"size": size})
    timer.daemon = True
    timer.start()
    with warnings.catch_warnings(action="ignore", category=ppl.ConvergenceWarning):
        found = ppl.infer(model, data, seed=0)
    seconds = time.perf_counter() - started
    timer.cancel()
    r_hat, ess, _ = mixing(found.draws(site))
    covers = np.abs(found.mean(site) - truth.mean(site)) < 4 * found.sd(site)
    report(
        size=size, seconds=seconds, ess=float(ess.min()), right=bool(np.all(covers & (r_hat < MOST_R_HAT)))
    )


def measure(name: str, rows: int, limit: float) -> list[object]:
    found, _, peak = run_json(sys.executable, "benchmarks.width", name, "--rows", rows, "--budget", limit)
    seconds = found.get("seconds", f"over {limit:.0f}")
    verdict = [found["ess"], "yes" if found["right"] else "no"] if "seconds" in found else ["", ""]
    return [name, f"{rows:,}", f"{found['size']:,}", seconds, peak / 1e6, CASES[MAKERS[name]][1], *verdict]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--budget", type=float, default=270, help="seconds for all the runs together")
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10], help="multiples of the usual size")
    parser.add_argument("--rows", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rows:
        fit(options.pattern, options.rows, options.budget)
    names = [name for name in MAKERS if re.search(options.pattern, name)]
    runs = [(name, times * CASES[MAKERS[name]][0]) for times in options.times for name in names]
    end, rows = time.perf_counter() + options.budget, {}
    for done, run in enumerate(runs):
        share = 2 / (len(runs) - done + 1)  # up to twice an even one, so some always remains
        rows[run] = measure(*run, max(1.0, share * (end - time.perf_counter())))
        progress(*rows[run])
    print(markdown_table(HEADER, (rows[run] for run in sorted(rows, key=lambda run: names.index(run[0])))))


if __name__ == "__main__":
    main()
