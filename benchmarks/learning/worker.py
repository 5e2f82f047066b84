"""Time one library: `python -m benchmarks.learning.worker LIBRARY JOBS`, a JSON list of [case, cap].

A library's module has `prepare(task, data)`, which gives the call to time and a function
from its result to plain lists. Each case runs in a forked process, which an alarm ends at its cap:
in seconds of the clock, or of the processor if the environment has UNTIMED set.
"""

import json
import logging
import multiprocessing
import os
import signal
import statistics
import sys
import time
import warnings
from importlib import import_module
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from benchmarks.learning.cases import Case
from benchmarks.learning.data import Data

_SECONDS_EACH = 0.3


def measure(library: ModuleType, case: Case, cap: float, pipe: Connection) -> None:
    """The median time of some calls. A first call that is quick enough to repeat is left out."""
    data, times = Data(case.path), []
    timer = signal.ITIMER_PROF if os.environ.get("UNTIMED") else signal.ITIMER_REAL
    while sum(times[1:]) < _SECONDS_EACH and (not times or times[0] < 1):
        call, answer = library.prepare(case.task, data)
        signal.setitimer(timer, cap)
        started = time.perf_counter()
        result = call()
        ended = time.perf_counter()
        times.append(ended - started)
        signal.setitimer(timer, 0)
        if len(times) > 10:
            break
    loaded = data.loaded and ended - data.loaded
    pipe.send({"seconds": statistics.median(times[1:] or times), "loaded": loaded, "answer": answer(result)})


def capped(library: ModuleType, case: Case, cap: float) -> dict[str, Any]:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=measure, args=(library, case, cap, theirs))
    process.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        process.join()
        if process.exitcode not in (-signal.SIGALRM, -signal.SIGPROF):
            raise
        return {"seconds": cap, "answer": None}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    module = import_module(f"benchmarks.learning.with_{sys.argv[1]}")
    print(json.dumps([capped(module, Case(*case), cap) for case, cap in json.loads(sys.argv[2])]))
