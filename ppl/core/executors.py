"""What `executor=` does. Without one, nothing here imports anything."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import starmap
from typing import Any

from ppl.core.context import WORKERS

_AS_IT_IS = nullcontext()


def employing(executor: Any) -> AbstractContextManager[None]:
    """Work goes to the executor, if there is one, only within the block. Results never refer to it."""
    return _AS_IT_IS if executor is None and WORKERS.get() is None else _employing(executor)


@contextmanager
def _employing(executor: Any) -> Iterator[None]:
    workers = None
    if executor is not None:
        from ppl.core.workers import Workers

        workers = Workers(executor)
    token = WORKERS.set(workers)
    try:
        yield
    finally:
        WORKERS.reset(token)
        if workers:
            workers.is_dismissed = True


def distribute(function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    """`function(*job)` for each job in order: on the workers if any are employed, and otherwise here."""
    workers = WORKERS.get()
    return workers.map(function, jobs) if workers else starmap(function, jobs)
