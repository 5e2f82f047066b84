"""A process for one library, which stays open so that the libraries can take turns at each case.

A library's module has `prepare(task, data)`, which gives the call to time and a function
from its result to plain lists. Each case runs in a forked process, which an alarm ends at its cap:
in seconds of the clock, or of the processor if the environment has UNTIMED set.
"""

import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks.harness import CHECKOUT, variables
from benchmarks.learning.cases import Case
from benchmarks.learning.data import Data

Turn = tuple[list[float], Any]  # the times of some calls, and the answer. There are none if the cap was met.

_SECONDS_A_TURN = 0.04


@contextmanager
def worker(python: str | Path, library: str, **env: str) -> Iterator[Callable[..., Turn]]:
    """Gives `ask(case, cap)`, for a turn at a case, and `ask()`, which must come between two cases.

    The process is paused between turns, since idle threads of BLAS and OpenMP spin on the others' cores.
    """
    ours, theirs = Pipe()
    command = [str(python), "-m", __name__, library, str(theirs.fileno())]
    with theirs:
        process = subprocess.Popen(
            command, cwd=CHECKOUT, env=variables(env), pass_fds=[theirs.fileno()], process_group=0
        )

    def ask(*question: Any) -> Turn:
        os.killpg(process.pid, signal.SIGCONT)
        ours.send(question)
        reply = ours.recv()
        os.killpg(process.pid, signal.SIGSTOP)
        return reply

    with ours, process:
        try:
            ask()
            yield ask
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def take_turns(library: ModuleType, case: Case, cap: float, connection: Connection) -> None:
    """A first call that is quick enough to repeat is left out."""
    data, timer = Data(case.path), signal.ITIMER_PROF if os.environ.get("UNTIMED") else signal.ITIMER_REAL

    def timed() -> tuple[float, Callable[[], Any]]:
        call, answer = library.prepare(case.task, data)
        signal.setitimer(timer, cap)
        started = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - started
        signal.setitimer(timer, 0)
        return seconds, lambda: answer(result)

    def turn() -> list[float]:
        times, end = [], time.perf_counter() + _SECONDS_A_TURN
        while not times or time.perf_counter() < end:
            times.append(timed()[0])
        return times

    first, answer = timed()
    cap *= 10  # it has shown that it can finish
    connection.send(([first] if first >= 1 else turn(), answer()))
    while connection.recv():
        connection.send((turn(), None))


def main(library: str, descriptor: str) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    module, connection = import_module(f"benchmarks.learning.with_{library}"), Connection(int(descriptor))
    fork = multiprocessing.get_context("fork").Process
    while True:
        if question := connection.recv():
            (process := fork(target=take_turns, args=(module, *question, connection))).start()
            process.join()
            if process.exitcode not in (0, -signal.SIGALRM, -signal.SIGPROF):
                sys.exit(f"{library} failed at {question[0]}.")
        connection.send(([], None))


if __name__ == "__main__":
    main(*sys.argv[1:])
