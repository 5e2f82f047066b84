"""Running independent jobs on threads, with a progress bar and a prompt stop on Ctrl-C."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from ppl.core.context import CHECKPOINT, IS_JOB, WORKERS
from ppl.core.runtime import available_cores

Job = TypeVar("Job")
Result = TypeVar("Result")


class _Stopped(Exception):
    pass


class Runner:
    """Jobs call `advance` between chunks of work. Their results never depend on the number of threads.

    With an executor, the compiled code that a job calls runs on a worker while its thread waits.
    """

    def __init__(self, bar: Any) -> None:
        workers, checkpoint = WORKERS.get(), CHECKPOINT.get()

        def prepare() -> None:
            WORKERS.set(workers)
            CHECKPOINT.set(checkpoint)
            IS_JOB.set(True)

        self.width = workers.width if workers else available_cores()
        self.pool, self.bar = ThreadPoolExecutor(self.width, initializer=prepare), bar
        self.task = bar.add_task("", total=None) if bar else None
        self.stopping = threading.Event()

    def map(self, work: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
        return list(self.pool.map(work, jobs))

    def interleave(self, jobs: Iterable[Iterator[Any]]) -> None:
        """Exhaust the iterators, which take turns, so that none falls far behind."""
        waiting, failed = deque(jobs), threading.Event()

        def work(_: int) -> None:
            while not failed.is_set():
                try:
                    job = waiting.popleft()
                except IndexError:  # every unfinished job has a thread
                    return
                try:
                    next(job)
                except StopIteration:
                    continue
                except BaseException:
                    failed.set()
                    raise
                waiting.append(job)

        self.map(work, range(min(len(waiting), self.width)))

    def begin(self, stage: str, total: int | None = None) -> None:
        if self.bar:
            self.bar.remove_task(self.task)
            self.task = self.bar.add_task(stage, total=total)

    def advance(self, count: int) -> None:
        if self.stopping.is_set():
            raise _Stopped
        if self.bar:
            self.bar.advance(self.task, count)


@contextmanager
def running(progress: bool | None) -> Iterator[Runner]:
    """By default, there is a bar on a terminal and in a notebook."""
    if progress is None:
        progress = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    with ExitStack() as stack:
        # BLAS rounds differently on different numbers of threads, and its idle ones spin on the jobs' cores.
        stack.enter_context(_libraries(len(sys.modules)).limit(limits=1, user_api="blas"))
        runner = Runner(stack.enter_context(_progress_bar()) if progress else None)
        stack.callback(runner.pool.shutdown, wait=False, cancel_futures=True)  # Ctrl-C waits for no chunk
        stack.callback(runner.stopping.set)
        yield runner


@lru_cache(1)
def _libraries(_modules: int) -> ThreadpoolController:
    """Finding them takes a millisecond or two, and is worth doing again only after an import."""
    return ThreadpoolController()


def _progress_bar() -> Any:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    return Progress(console=console, transient=console.is_terminal, redirect_stdout=False)
