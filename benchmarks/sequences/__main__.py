"""Print ppl's speed on sequences against the best peer on each case."""

import argparse
import re
import sys
from typing import Any

import numpy as np

from benchmarks.harness import environment, pivot_table, progress, run_json, summary, with_ratio
from benchmarks.sequences.problems import PROBLEMS

PEERS = ("hmmlearn", "statsmodels", "dynamax")
CASES = [f"{name}: {task}" for name, problem in PROBLEMS.items() for task in problem.tasks]
HEADER = ("case", "ppl", *PEERS, "speed-up", "ppl, first call", "best peer, first call")


def agrees(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """Whether the peer gave an answer, and every part of it matches ours."""
    parts = list(zip(ours["answer"], theirs["answer"], strict=False))
    return bool(parts) and all(np.allclose(*pair, rtol=1e-6, atol=1e-6) for pair in parts)


def compare(case: str, results: dict[str, dict[str, Any]]) -> tuple[float, str]:
    """The speed-up, which is zero unless some peer confirms the answer, and the case's cell."""
    ours = results["ppl"][case]
    peers = {peer: results[peer][case] for peer in PEERS if case in results.get(peer, {})}
    best = min(peers.values(), key=lambda peer: peer["seconds"])
    ratio = best["seconds"] / ours["seconds"] * any(agrees(ours, peer) for peer in peers.values())
    times = [1e3 * peers[peer]["seconds"] if peer in peers else "" for peer in PEERS]
    progress(case, 1e3 * ours["seconds"], *times, ratio, 1e3 * ours["first"], 1e3 * best["first"])
    return ratio, with_ratio(1e3 * ours["seconds"], ratio)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sequences", description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="run the cases that match, as in 'kalman.*smooth'"
    )
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--list", action="store_true", help="name the cases and stop")
    options = parser.parse_args()
    cases = [case for case in CASES if re.search(options.pattern, case)]
    if not cases:
        parser.error("no case matches the pattern; see --list")
    if options.list:
        print(*cases, sep="\n")
        return

    pythons = {"ppl": sys.executable} | dict.fromkeys(options.peers, str(environment("sequences", PEERS)))
    results = {}
    for library, python in pythons.items():
        progress(f"Timing {library}")
        results[library] = run_json(python, "benchmarks.sequences.worker", library, *cases).output
    progress(*HEADER)
    cells, ratios = {}, []
    for case in cases:
        if any(case in results[peer] for peer in options.peers):
            problem, task = case.split(": ")
            ratio, cells[problem, task] = compare(case, results)
            ratios.append(ratio)
    print(pivot_table("states, outputs, steps", cells), summary(ratios), sep="\n\n")


if __name__ == "__main__":
    main()
