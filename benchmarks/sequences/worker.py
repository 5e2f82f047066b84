"""A process for one library, which stays open so that the libraries can take turns at each case.

A library's module has `prepare(problem, arrays, task)`, which gives None if it cannot do the task. Otherwise
it gives the call to time, and a function from that call's result to the numbers that are compared.
"""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import Any

import numpy as np

from benchmarks.harness import CHECKOUT, variables

Prepared = tuple[Callable[[], Any], Callable[[Any], list[Any]]] | None
Ask = Callable[..., Any]

_NUMBERS_KEPT = 101


class Timer:
    """Times one case after another in a library."""

    def __init__(self, library: str) -> None:
        self.prepare = import_module(f"benchmarks.sequences.with_{library}").prepare

    def start(self, *case: Any) -> tuple[float, list[np.ndarray]] | None:
        """The time of a case's first call, and an even sample of each part of its answer."""
        if not (prepared := self.prepare(*case)):
            return None
        self.call, answer = prepared
        seconds, result = self._timed()
        parts = map(np.ravel, answer(result))
        return seconds, [part[np.linspace(0, part.size - 1, _NUMBERS_KEPT, dtype=int)] for part in parts]

    def repeat(self, seconds: float) -> list[float]:
        """The times of further calls: as many as fill `seconds`, and at least one."""
        times, end = [], time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            times.append(self._timed()[0])
        return times

    def _timed(self) -> tuple[float, Any]:
        started = time.perf_counter()
        result = self.call()
        return time.perf_counter() - started, result


@contextmanager
def worker(python: str, library: str) -> Iterator[Ask]:
    """Gives `ask(method, *arguments)`, which calls a `Timer` in a process of its own.

    The process is paused between questions, since idle threads of BLAS and XLA spin on the others' cores.
    """
    ours, theirs = Pipe()
    command = [python, "-m", __name__, library, str(theirs.fileno())]
    with theirs:
        process = subprocess.Popen(command, cwd=CHECKOUT, env=variables(), pass_fds=[theirs.fileno()])

    def ask(*question: Any) -> Any:
        process.send_signal(signal.SIGCONT)
        ours.send(question)
        reply = ours.recv()
        process.send_signal(signal.SIGSTOP)
        return reply

    with ours, process:
        try:
            ours.recv()
            yield ask
        finally:
            process.kill()


def main(library: str, descriptor: str) -> None:
    timer, connection = Timer(library), Connection(int(descriptor))
    connection.send("ready")
    while True:
        method, *arguments = connection.recv()
        connection.send(getattr(timer, method)(*arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
