"""Print the time to identify an effect among 200 nodes, and the speed of estimation against DoWhy."""

import argparse
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import ppl
from benchmarks.causal.checks import holds, is_hedge
from benchmarks.causal.problems import CAP, FAMILIES, RESAMPLES, TRUTH, edges, table
from benchmarks.causal.worker import DOWHY_METHODS
from benchmarks.harness import environment, geometric_mean, markdown_table, run_json

GRAPHS = 10
WORKER = "benchmarks.causal.worker"


def identification(name: str) -> list[object]:
    """Each time covers building the graph, deriving the formula or the hedge, and writing it out."""
    times, outcomes = [], Counter()
    for seed in range(GRAPHS):
        directed, bidirected, question = FAMILIES[name].draw(seed)
        started = time.perf_counter()
        try:
            answer = ppl.identify(ppl.Graph(directed=directed, bidirected=bidirected), str(question))
            str(answer)
        except ppl.NotIdentifiable as error:
            answer = error.hedge
        times.append(1e3 * (time.perf_counter() - started))
        kind, check = (answer.strategy, holds) if isinstance(answer, ppl.Estimand) else ("hedge", is_hedge)
        is_checked = check(answer, ppl.Graph(directed=directed, bidirected=bidirected), question)
        outcomes[kind if is_checked else "WRONG"] += 1
    return [
        name,
        statistics.median(times),
        max(times),
        ", ".join(f"{n} {kind}" for kind, n in outcomes.items()),
    ]


def is_right(value: float, low: float, high: float) -> bool:
    """Within four standard errors of the truth."""
    return abs(value - TRUTH) < high - low


def warm(method: str, sizes: list[int], peer: Path) -> Iterator[list[object]]:
    ours = run_json(sys.executable, WORKER, "ppl", method, *sizes).output
    theirs = run_json(peer, WORKER, "dowhy", method, *sizes).output
    for size in sizes:
        mine, other = ours[str(size)], theirs[str(size)]
        ratio = other["seconds"] / mine["seconds"] * bool(mine["answer"] and is_right(*mine["answer"]))
        stopped = "" if other["answer"] else f" (DoWhy stopped at {CAP} s)"
        yield [f"{method}, {size:,} rows{stopped}", 1e3 * mine["seconds"], 1e3 * other["seconds"], ratio]


def cold(peer: Path) -> list[object]:
    """From a new process to the printed interval, by each library's quickest method."""
    graph = str(ppl.Graph(directed=edges("regression")))
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(table("regression", min(RESAMPLES))).to_csv(
            path := Path(folder, "rows.csv"), index=False
        )
        ours = run_json(
            sys.executable, "ppl.cli", "effect", path, graph, "x", "y", "--method=regression", "--json"
        )
        theirs = run_json(peer, WORKER, "dowhy", "regression", path)
    ratio = theirs.seconds / ours.seconds * is_right(ours.output["value"], **ours.output["interval"])
    return ["command line, cold", 1e3 * ours.seconds, 1e3 * theirs.seconds, ratio]


def estimation(pattern: str) -> Iterator[list[object]]:
    for method in DOWHY_METHODS:
        if sizes := [size for size in RESAMPLES if re.search(pattern, f"{method} {size}")]:
            yield from warm(method, sizes, environment("causal", ["dowhy"]))
    if re.search(pattern, "cold"):
        yield cold(environment("causal", ["dowhy"]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.causal", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="as in 'identify', 'ipw 1000$' or 'cold'")
    pattern = parser.parse_args().pattern
    if families := [name for name in FAMILIES if re.search(pattern, f"identify {name}")]:
        ppl.identify("x -> y", "P(y | do(x))")  # loads the library
        header = (f"{GRAPHS} graphs of 200 nodes", "median ms", "worst ms", "answers, checked")
        print(markdown_table(header, map(identification, families)), end="\n\n", flush=True)
    rows = []
    for row in estimation(pattern):
        print(
            *(f"{cell:.4g}" if isinstance(cell, float) else cell for cell in row), sep=" | ", file=sys.stderr
        )
        rows.append(row)
    if ratios := [row[-1] for row in rows]:
        print(markdown_table(("effect with its interval", "ppl ms", "DoWhy ms", "speed-up"), rows))
        resamples = ", ".join(f"{count} at {size:,} rows" for size, count in RESAMPLES.items())
        print(f"\nExcept for regression, DoWhy's intervals are bootstraps, cut in its favour to {resamples}.")
        print(f"Speed-up: geometric mean {geometric_mean(ratios):.1f}, lowest {min(ratios):.1f}.")


if __name__ == "__main__":
    main()
