"""Running independent jobs on threads, with a progress bar and a prompt stop on Ctrl-C."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from ppl.core.runtime import available_cores

Job = TypeVar("Job")
Result = TypeVar("Result")


class _Stopped(Exception):
    pass


class Runner:
    """Jobs call `advance` between chunks of work. Their results never depend on the number of threads."""

    def __init__(self, pool: ThreadPoolExecutor, bar: Any) -> None:
        self.pool, self.bar = pool, bar
        self.task = bar.add_task("", total=None) if bar else None
        self.stopping = threading.Event()

    def map(self, work: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
        return list(self.pool.map(work, jobs))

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
        stack.enter_context(threadpool_limits(1, "blas"))
        bar = stack.enter_context(_progress_bar()) if progress else None
        runner = Runner(stack.enter_context(ThreadPoolExecutor(available_cores())), bar)
        stack.callback(runner.stopping.set)
        yield runner


def _progress_bar() -> Any:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    return Progress(console=console, transient=console.is_terminal, redirect_stdout=False)
