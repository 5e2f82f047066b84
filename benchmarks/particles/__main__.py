"""Print the variance of the log evidence times the seconds that it takes, beside the best peer's."""

import argparse
import re
import sys
from typing import Any

import numpy as np

from benchmarks.harness import environment, geometric_mean, markdown_table, run_json
from benchmarks.particles.problems import PROBLEMS
from benchmarks.particles.worker import MOST_SECONDS

PEERS = ("blackjax", "particles")
COLUMNS = ("ppl", "blackjax", "particles", "particles SQMC")
HEADER = ("case", *COLUMNS, "speed-up", "runs", "ppl, s a run", "ppl, first run", "quickest peer, first run")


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
    runs = min(len(result["values"]) for result in results.values())
    firsts = ours["first"], min(peer["first"] for peer in peers)
    return ratio, [case, *costs, ratio, runs, ours["seconds"], *firsts]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.particles", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match, as in 'filter'")
    parser.add_argument("--runs", type=int, default=14, help="the fewest behind each variance")
    options = parser.parse_args()
    if not (cases := [case for case in PROBLEMS if re.search(options.pattern, case)]):
        parser.error(f"no case matches the pattern; the cases are {list(PROBLEMS)}")
    pythons = {"ppl": sys.executable} | {peer: str(environment(peer, [peer])) for peer in PEERS}
    scored = []
    for case in cases:
        results: dict[str, Any] = {}
        for library, python in pythons.items():
            threads = {"OPENBLAS_NUM_THREADS": "1"} if library == "particles" else {}  # it runs two processes
            arguments = "benchmarks.particles.worker", library, case, options.runs
            results |= run_json(python, *arguments, env=threads).output
        scored.append(compare(case, results))
        print(markdown_table(HEADER, [scored[-1][1]]).splitlines()[-1], file=sys.stderr)
    ratios = [ratio for ratio, _ in scored]
    print(markdown_table(HEADER, [row for _, row in scored]))
    print("\nVariance × seconds, once compiled, on two cores. A first run includes imports and compilation.")
    print(f'"runs" is the fewest behind any variance in the row; an entry stops after {MOST_SECONDS} s.')
    print("From 14 runs, a variance has a standard error of about 40%.")
    print(f"Speed-up: geometric mean {geometric_mean(ratios):.3g}, lowest {min(ratios):.3g}.")


if __name__ == "__main__":
    main()
