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
from benchmarks.causal.problems import FAMILIES, NODES, RESAMPLES, TRUTH, edges, table
from benchmarks.causal.worker import DOWHY_METHODS
from benchmarks.harness import environment, pivot_table, progress, run_json, summary, with_ratio

GRAPHS = 10
WORKER = "benchmarks.causal.worker"


def identification(name: str) -> tuple[float, int]:
    """The worst milliseconds, and the number of wrong answers.

    Each time covers building the graph, deriving the formula or the hedge, and writing it out.
    """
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
    progress(name, statistics.median(times), max(times), *(f"{n} {kind}" for kind, n in outcomes.items()))
    return max(times), outcomes["WRONG"]


def is_right(value: float, low: float, high: float) -> bool:
    """Within four standard errors of the truth."""
    return abs(value - TRUTH) < high - low


def warm(method: str, sizes: list[int], peer: Path) -> Iterator[tuple[int, float, str]]:
    """For each size, the ratio and the table's cell."""
    ours = run_json(sys.executable, WORKER, "ppl", method, *sizes).output
    theirs = run_json(peer, WORKER, "dowhy", method, *sizes).output
    for size in sizes:
        mine, other = ours[str(size)], theirs[str(size)]
        ratio = other["seconds"] / mine["seconds"] * bool(mine["answer"] and is_right(*mine["answer"]))
        progress(method, size, 1e3 * mine["seconds"], 1e3 * other["seconds"], ratio)
        yield size, ratio, with_ratio(1e3 * mine["seconds"], ratio, is_bound=not other["answer"])


def cold(peer: Path) -> str:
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
    return f"A cold `ppl effect` takes {ours.seconds:.2g} s, with a ratio of {ratio:.3g}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.causal", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="as in 'identify', 'ipw 1000$' or 'cold'")
    pattern = parser.parse_args().pattern
    if families := [name for name in FAMILIES if re.search(pattern, f"identify {name}")]:
        ppl.identify("x -> y", "P(y | do(x))")  # loads the library
        worst, wrong = zip(*map(identification, families), strict=True)
        graphs = f"{GRAPHS * len(families)} random graphs of {NODES} nodes"
        print(
            f"Identification on {graphs} took at most {max(worst):.0f} ms, with {sum(wrong)} wrong answers.\n"
        )
    cells, ratios = {}, []
    for method in DOWHY_METHODS:
        if sizes := [size for size in RESAMPLES if re.search(pattern, f"{method} {size}")]:
            for size, ratio, cell in warm(method, sizes, environment("causal", ["dowhy"])):
                cells[f"`{method}`", f"{size:,} rows"] = cell
                ratios.append(ratio)
    if cells:
        print(pivot_table("method", cells), summary(ratios), sep="\n\n")
    if re.search(pattern, "cold"):
        print(cold(environment("causal", ["dowhy"])))


if __name__ == "__main__":
    main()
