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
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from importlib import import_module
from typing import IO, Any

from ppl.core.errors import Error, ModelError
from ppl.core.runtime import available_cores

_MOST_KEPT, _FEWEST_KEPT = 32, 4  # functions on each worker: the fewer once they hold much data
_MOST_KEPT_BYTES = 2**28
_FEWEST_CALLS = 8  # under way at once, for a cluster that has yet to grow
_POLL_SECONDS = 0.1

_kept: OrderedDict[bytes, Delivery] = OrderedDict()
_lock = threading.Lock()


class Parcel:
    """A function, or what unpickles as one, and the form in which it travels."""

    def __init__(self, function: Any, dumps: Callable[[Any], bytes] = pickle.dumps) -> None:
        self.function, self._dumps = function, dumps

    @cached_property
    def payload(self) -> bytes:
        try:
            return self._dumps(self.function)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ModelError(
                f"The work cannot be sent to the executor: {error}. Define your function at the top level of "
                "a module, or drop `executor`."
            ) from error

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.payload).digest()


class Delivery:
    """A parcel's payload at a worker. Opening it may compile, so that waits for the first call."""

    def __init__(self, payload: bytes) -> None:
        self.contents: Any = payload
        self.size = len(payload)

    def opened(self) -> Callable[..., Any]:
        if isinstance(self.contents, bytes):
            try:
                self.contents = pickle.loads(self.contents)
            except Exception as error:
                raise Error(
                    f"A worker cannot load the work: {error}. Give it the same ppl, JAX and kind of device "
                    "as this process has, and any module of yours that the work calls."
                ) from None
        return self.contents


class Workers:
    """`width` is the number of calls that keeps them all busy."""

    def __init__(self, executor: Any) -> None:
        distributed = sys.modules.get("distributed")
        self._client = executor if distributed and isinstance(executor, distributed.Client) else None
        if not (self._client or isinstance(executor, Executor)):
            raise ModelError(
                "`executor` must be a `dask.distributed.Client` or a `concurrent.futures.Executor`, not "
                f"{executor!r}."
            )
        if self._client and (executor.asynchronous or executor.status == "closed"):
            raise ModelError("The Dask client is closed or asynchronous. Give an open `Client(address)`.")
        self.executor: Executor = executor.get_executor(pure=False) if self._client else executor
        self.share_memory = isinstance(executor, ThreadPoolExecutor)
        self._announced: set[bytes] = set()
        self._announcing = threading.Lock()
        with _reporting_failure(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r".*\bfork\(\)")
            self.executor.submit(int)  # a pool that forks does so now, before there are threads of ours
            threads = self._client and sum(executor.nthreads().values())
        count = threads or getattr(executor, "_max_workers", available_cores())
        self.width, self.is_dismissed = max(2 * count, _FEWEST_CALLS), False

    def call_here(self, function: Callable[[], Any]) -> Any:
        """For workers that `share_memory`."""
        return self._result(self.executor.submit(function))

    def call(self, parcel: Parcel, *arguments: Any) -> Any:
        if self.share_memory:
            return self.call_here(partial(parcel.function, *arguments))
        request = partial(_answer, parcel.digest, pickle.dumps(arguments))
        with _reporting_failure():
            self._announce(parcel)
            answer = self._result(self.executor.submit(request, None))
            if answer is None:
                answer = self._result(self.executor.submit(request, parcel.payload))
        result, error = pickle.loads(answer)
        if error:
            raise error
        return result

    def map(self, function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        # As Dask itself does, send the functions of scripts and notebooks by value.
        parcel = Parcel(function, import_module("cloudpickle" if self._client else "pickle").dumps)
        pool = ThreadPoolExecutor(self.width)
        try:
            yield from pool.map(lambda job: self.call(parcel, *job), jobs)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _announce(self, parcel: Parcel) -> None:
        """Hand a cluster one copy for all its workers. One that misses it asks for it later."""
        with self._announcing:
            if self._client and parcel.digest not in self._announced:
                self._announced.add(parcel.digest)
                self._client.run(_keep, parcel.digest, parcel.payload, on_error="ignore")

    def _result(self, future: Future[Any]) -> Any:
        while not wait([future], _POLL_SECONDS).done:
            if self.is_dismissed or future.cancelled():
                future.cancel()
                raise CancelledError("the call was cancelled")
        return future.result()


@contextmanager
def _reporting_failure() -> Iterator[None]:
    """The work's own errors come back within its answer, so any other is the executor's."""
    try:
        yield
    except Exception as error:
        raise Error(
            f"The executor failed, with {type(error).__name__}: {error}. Check that it is running, and that "
            "its scheduler and workers have ppl and enough memory. With `checkpoint`, a repeated run resumes."
        ) from error


def _keep(digest: bytes, payload: bytes) -> None:
    """It takes no lock, since Dask runs it on the thread that keeps a worker in touch."""
    _kept.setdefault(digest, Delivery(payload))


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
            if payload is not None:
                _keep(digest, payload)
            if not (delivery := _kept.get(digest)):
                return None
            _kept.move_to_end(digest)
            while len(_kept) > (_MOST_KEPT if _kept_bytes() < _MOST_KEPT_BYTES else _FEWEST_KEPT):
                _kept.popitem(last=False)
            function = delivery.opened()
        return pickle.dumps((function(*pickle.loads(arguments)), None))
    except Exception as error:
        return pickle.dumps((None, error))


def _kept_bytes() -> int:
    return sum(delivery.size for delivery in list(_kept.values()))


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
