"""`python -m benchmarks.width [PATTERN]` times default inference at a usual size and at ten times it.

Each run is a new process, beside one of NumPyro. One identified site is judged: its chains must agree, and it
must lie within four standard deviations of the value that made the data.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import (
    RunFailed,
    RunTimedOut,
    environment,
    markdown_table,
    progress,
    run_json,
    summary,
)
from benchmarks.width.models import CASES, Maker
from ppl.results.convergence import mixing

HEADER = ["model", "rows", "parameters", "seconds", "peak MB", "ESS", "NumPyro's seconds", "its ESS", "ratio"]
MOST_R_HAT = 1.05
LEAST_PEER_SECONDS = 30


class Fit(NamedTuple):
    seconds: float
    megabytes: float
    ess: float  # zero for a wrong answer


def fit(python: str | Path, arguments: list[object], truth: list[float], limit: float) -> Fit | str:
    """The figures of a run, or why there are none."""
    try:
        found, seconds, peak = run_json(python, "benchmarks.width.worker", *arguments, timeout=limit)
    except RunFailed as error:
        progress(error)
        return f"over {limit:.0f}" if isinstance(error, RunTimedOut) else "failed"
    draws = np.array(found)
    r_hat, ess, _ = mixing(draws)
    is_right = (np.abs(draws.mean((0, 1)) - truth) < 4 * draws.std((0, 1))) & (r_hat < MOST_R_HAT)
    return Fit(seconds, peak / 1e6, float(ess.min() * is_right.all()))


def measure(make: Maker, rows: int, peer: Path, limit: float) -> list[object]:
    name, site = make.__name__, CASES[make][1]
    with tempfile.NamedTemporaryFile(suffix=".npy") as outcomes:
        size, truth = run_json(
            sys.executable, "benchmarks.width.simulate", name, rows, outcomes.name, site
        ).output
        problem, job = [name, f"{rows:,}", f"{size:,}"], [name, outcomes.name, site]
        if isinstance(ours := fit(sys.executable, ["ppl", *job], truth, limit), str):
            return [*problem, ours, "", "", "", "", 0.0]
        limit = max(LEAST_PEER_SECONDS, ours.seconds)
        if isinstance(theirs := fit(peer, ["numpyro", *job], truth, limit), str):
            return [*problem, *ours, theirs, "", ""]
    ratio = ours.ess / ours.seconds / (theirs.ess / theirs.seconds) if theirs.ess else ""
    return [*problem, *ours, theirs.seconds, theirs.ess, ratio]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--limit", type=float, default=300, help="seconds for one run of ppl")
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10], help="multiples of the usual size")
    options = parser.parse_args()
    peer, table = environment("numpyro", ["numpyro", "scipy"]), []
    for make, (rows, _) in CASES.items():
        for times in options.times if re.search(options.pattern, make.__name__) else []:
            table.append(measure(make, times * rows, peer, options.limit))
            progress(*table[-1])
    print(markdown_table(HEADER, table))
    print(f"\n{summary([row[-1] for row in table if isinstance(row[-1], float)])}")


if __name__ == "__main__":
    main()
