"""Print ppl's speed on sequences against the best peer on each case."""

import argparse
import re
import statistics
import sys
from collections import defaultdict
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import compile_bytecode, environment, pivot_table, progress, summary, with_ratio
from benchmarks.sequences.problems import PROBLEMS
from benchmarks.sequences.worker import Ask, worker

PEERS = ("hmmlearn", "statsmodels", "dynamax")
CASES = [f"{name}: {task}" for name, problem in PROBLEMS.items() for task in problem.tasks]
HEADER = ("case", "ppl", *PEERS, "speed-up", "ppl, first call", "best peer, first call")

_ROUNDS = 7
_SECONDS_A_TURN = 0.04
_MOST_SECONDS = 1.0  # of warm calls, after which a library takes no more turns at a case


class Result(NamedTuple):
    first: float
    answer: list[np.ndarray]
    times: list[float]

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


def measure(workers: dict[str, Ask], *case: Any) -> dict[str, Result]:
    """Time a case in each library that can do it, in short turns, so that all meet the same machine."""
    started = {library: ask("start", *case) for library, ask in workers.items()}
    results = {library: Result(*first, []) for library, first in started.items() if first}
    for _ in range(_ROUNDS):
        for library, result in results.items():
            if sum(result.times) < _MOST_SECONDS:
                result.times.extend(workers[library]("repeat", _SECONDS_A_TURN))
    return results


def agrees(ours: Result, theirs: Result) -> bool:
    """Whether the peer gave an answer, and every part of it matches ours."""
    parts = list(zip(ours.answer, theirs.answer, strict=False))
    return bool(parts) and all(np.allclose(*pair, rtol=1e-6, atol=1e-6) for pair in parts)


def compare(case: str, ours: Result, peers: dict[str, Result]) -> tuple[float, str]:
    """The speed-up, which is zero unless some peer confirms the answer, and the case's cell."""
    best = min(peers.values(), key=lambda peer: peer.seconds)
    ratio = best.seconds / ours.seconds * any(agrees(ours, peer) for peer in peers.values())
    times = [1e3 * peers[peer].seconds if peer in peers else "" for peer in PEERS]
    progress(case, 1e3 * ours.seconds, *times, ratio, 1e3 * ours.first, 1e3 * best.first)
    return ratio, with_ratio(1e3 * ours.seconds, ratio)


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
    build = lru_cache(1)(lambda name: PROBLEMS[name].build())
    cells, ratios, firsts = {}, [], defaultdict[str, list[float]](list)
    compile_bytecode()
    progress(*HEADER)
    with ExitStack() as stack:
        workers = {name: stack.enter_context(worker(python, name)) for name, python in pythons.items()}
        for case in cases:
            name, task = case.split(": ")
            results = measure(workers, PROBLEMS[name], build(name), task)
            ours = results.pop("ppl")
            if results:
                ratio, cells[name, task] = compare(case, ours, results)
                ratios.append(ratio)
                firsts["ppl"].append(ours.first)
                firsts["the quickest peer"].append(min(each.first for each in results.values()))
    print(pivot_table("states, outputs, steps", cells), summary(ratios), sep="\n\n")
    for who, times in firsts.items():
        low, middle, high = np.quantile(times, [0, 0.5, 1])
        print(f"A first call takes {who} {low:.2g} to {high:.2g} s, with a median of {middle:.2g}.")


if __name__ == "__main__":
    main()
