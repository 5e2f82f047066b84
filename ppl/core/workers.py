"""Calling functions on an executor's workers. A function, with all that it holds, travels once to each."""

from __future__ import annotations

import hashlib
import multiprocessing
import pickle
import subprocess
import sys
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import IO, Any

from ppl.core.errors import ModelError
from ppl.core.runtime import available_cores

_MOST_KEPT = 32  # functions, on each worker
_FEWEST_CALLS = 8  # under way at once, for a cluster that has yet to grow
_POLL_SECONDS = 0.1

_kept: OrderedDict[bytes, Callable[..., Any]] = OrderedDict()
_lock = threading.Lock()


class Parcel:
    """A function, or what unpickles as one, and the form in which it travels."""

    def __init__(self, function: Any) -> None:
        self.function = function

    @cached_property
    def payload(self) -> bytes:
        try:
            return pickle.dumps(self.function)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ModelError(
                f"The work cannot be sent to the executor: {error}. Define your function at the top level of "
                "a module, or drop `executor`."
            ) from error

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.payload).digest()


class Workers:
    """`width` is the number of calls that keeps them all busy."""

    def __init__(self, executor: Any) -> None:
        distributed = sys.modules.get("distributed")
        if distributed and isinstance(executor, distributed.Client):
            count, executor = sum(executor.nthreads().values()), executor.get_executor(pure=False)
        elif isinstance(executor, Executor):
            count = getattr(executor, "_max_workers", available_cores())
        else:
            raise ModelError(
                "`executor` must be a `dask.distributed.Client` or a `concurrent.futures.Executor`, not "
                f"{executor!r}."
            )
        self.executor: Executor = executor
        self.share_memory = isinstance(executor, ThreadPoolExecutor)
        self.width, self.is_dismissed = max(2 * count, _FEWEST_CALLS), False
        with warnings.catch_warnings():  # a pool that forks does so now, before there are threads of ours
            warnings.filterwarnings("ignore", r".*\bfork\(\)")
            executor.submit(int)

    def call_here(self, function: Callable[[], Any]) -> Any:
        """For workers that `share_memory`."""
        return self._result(self.executor.submit(function))

    def call(self, parcel: Parcel, *arguments: Any) -> Any:
        if self.share_memory:
            return self.call_here(partial(parcel.function, *arguments))
        request = partial(_answer, parcel.digest, pickle.dumps(arguments))
        answer = self._result(self.executor.submit(request, None))
        if answer is None:
            answer = self._result(self.executor.submit(request, parcel.payload))
        result, error = pickle.loads(answer)
        if error:
            raise error
        return result

    def map(self, function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        parcel, pool = Parcel(function), ThreadPoolExecutor(self.width)
        try:
            yield from pool.map(lambda job: self.call(parcel, *job), jobs)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _result(self, future: Future[Any]) -> Any:
        while not wait([future], _POLL_SECONDS).done:
            if self.is_dismissed or future.cancelled():
                future.cancel()
                raise CancelledError
        return future.result()


def _answer(digest: bytes, arguments: bytes, payload: bytes | None) -> bytes | None:
    """What a worker runs. JAX deadlocks in a forked process, so that hands its calls to a fresh one."""
    if not (multiprocessing.parent_process() and multiprocessing.get_start_method(True) == "fork"):
        return _answer_here(digest, arguments, payload)
    with _lock:
        requests, answers = _assistant()
        try:
            pickle.dump((digest, arguments, payload), requests)
            requests.flush()
            return pickle.load(answers)
        except BaseException:  # after Ctrl-C, say, the next call would read this one's answer
            _assistant.cache_clear()
            requests.close()
            raise


def _answer_here(digest: bytes, arguments: bytes, payload: bytes | None) -> bytes | None:
    """The result or the error, or None if the function has yet to come."""
    try:
        with _lock:
            if digest not in _kept:
                if payload is None:
                    return None
                _kept[digest] = pickle.loads(payload)
            function = _kept[digest]
            _kept.move_to_end(digest)
            if len(_kept) > _MOST_KEPT:
                _kept.popitem(last=False)
        return pickle.dumps((function(*pickle.loads(arguments)), None))
    except Exception as error:
        return pickle.dumps((None, error))


@cache
def _assistant() -> tuple[IO[bytes], IO[bytes]]:
    """The pipes to a new interpreter, which ends when they close. Ctrl-C does not reach it."""
    script = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _assist; _assist()"
    pipe = subprocess.PIPE
    process = subprocess.Popen([sys.executable, "-c", script], stdin=pipe, stdout=pipe, process_group=0)
    assert process.stdin and process.stdout
    return process.stdin, process.stdout


def _assist() -> None:
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    with suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(_answer_here(*pickle.load(sys.stdin.buffer)), answers)
            answers.flush()
