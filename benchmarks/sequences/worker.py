"""Time one library: `python -m benchmarks.sequences.worker LIBRARY "PROBLEM: TASK"...`.

A library's module has `prepare(problem, arrays, task)`, which gives None if it cannot do the task. Otherwise
it gives the call to time, and a function from that call's result to the numbers that are compared.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.sequences.problems import PROBLEMS

Prepared = tuple[Callable[[], Any], Callable[[Any], list[Any]]] | None

_SECONDS_EACH = 0.25
_NUMBERS_KEPT = 101


def measure(call: Callable[[], Any], answer: Callable[[Any], list[Any]]) -> dict[str, Any]:
    """The time of the first call, the median of later ones, and an even sample of each part of the answer."""
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < _SECONDS_EACH or (len(times) < 4 and times[-1] < 0.5):
        result = None  # so that freeing the last result is not timed
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    parts = [np.ravel(part) for part in answer(result)]
    kept = [part[np.linspace(0, part.size - 1, min(part.size, _NUMBERS_KEPT), dtype=int)] for part in parts]
    return {
        "first": times[0],
        "seconds": statistics.median(times[1:]),
        "answer": [part.tolist() for part in kept],
    }


def main(library: str, *cases: str) -> None:
    prepare = import_module(f"benchmarks.sequences.with_{library}").prepare
    build = lru_cache(1)(lambda name: PROBLEMS[name].build())
    results = {}
    for case in cases:
        name, task = case.split(": ")
        if prepared := prepare(PROBLEMS[name], build(name), task):
            results[case] = measure(*prepared)
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
