"""Print the variance of the log evidence times the seconds that it takes, beside the best peer's."""

import argparse
import re
import sys
from typing import Any

import numpy as np

from benchmarks.harness import environment, markdown_table, progress, run_json, summary
from benchmarks.particles.problems import PROBLEMS

PEERS = ("blackjax", "particles")
COLUMNS = {
    "ppl": "ppl",
    "blackjax": "BlackJAX",
    "particles": "particles",
    "particles SQMC": "particles, SQMC",
}
HEADER = ("problem", *COLUMNS.values(), "ratio", "first run, s", "quickest peer's")


def cost(result: dict[str, Any]) -> float:
    return float(np.var(result["values"], ddof=1) * result["seconds"])


def agrees(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """Within 5 standard errors, and the half variance by which the log of an unbiased estimate is low."""
    samples = ours["values"], theirs["values"]
    error = np.sqrt(sum(np.var(each, ddof=1) / len(each) for each in samples))
    return bool(abs(np.mean(samples[0]) - np.mean(samples[1])) < 5 * error + np.var(samples[1]) / 2)


def compare(case: str, results: dict[str, dict[str, Any]]) -> tuple[float, list[object]]:
    """The speed-up, which is zero unless some peer confirms the answer, and the case's row."""
    ours, peers = results["ppl"], [result for name, result in results.items() if name != "ppl"]
    ratio = min(map(cost, peers)) / cost(ours) * any(agrees(ours, peer) for peer in peers)
    costs = [f"{cost(results[name]):.1e}" if name in results else "" for name in COLUMNS]
    firsts = ours["first"], min(peer["first"] for peer in peers)
    return ratio, [case, *costs, ratio, *firsts]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.particles", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match, as in 'filter'")
    parser.add_argument("--runs", type=int, default=14, help="the fewest behind each variance")
    options = parser.parse_args()
    if not (cases := [case for case in PROBLEMS if re.search(options.pattern, case)]):
        parser.error(f"no case matches the pattern; the cases are {list(PROBLEMS)}")
    pythons = {"ppl": sys.executable} | {peer: str(environment(peer, [peer])) for peer in PEERS}
    scored, counts = [], []
    for case in cases:
        results: dict[str, Any] = {}
        for library, python in pythons.items():
            threads = {"OPENBLAS_NUM_THREADS": "1"} if library == "particles" else {}  # it runs two processes
            arguments = "benchmarks.particles.worker", library, case, options.runs
            results |= run_json(python, *arguments, env=threads).output
        scored.append(compare(case, results))
        for name, result in results.items():
            counts.append(len(result["values"]))
            progress(case, name, f"{counts[-1]} runs of {result['seconds']:.3g} s", cost(result))
    print(markdown_table(HEADER, [row for _, row in scored]), end="\n\n")
    print(summary([ratio for ratio, _ in scored]))
    print(f"Each variance comes from at least {min(counts)} runs.")


if __name__ == "__main__":
    main()
