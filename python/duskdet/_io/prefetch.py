"""Working ahead of a consumer on other threads, in bounded memory."""

from __future__ import annotations

import atexit
import contextlib
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from itertools import islice
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_Job: TypeAlias = tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]

MAX_BYTES_AHEAD = 512 << 20

_open_pools: weakref.WeakSet[ThreadPool] = weakref.WeakSet()


class ThreadPool:
    """Unlike `ThreadPoolExecutor`, it still serves a thread that outlives the main one.

    Where no thread can be started, or once the pool is closed, a job runs on the thread that submits it.
    """

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._threads: list[threading.Thread] = []
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._lock = threading.Lock()
        _open_pools.add(self)

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        future: Future[Result] = Future()
        with self._lock:
            if len(self._threads) < self._workers:
                if thread := start_daemon(self._serve):
                    self._threads.append(thread)
                else:
                    self._workers = len(self._threads)
            if self._threads:
                self._jobs.put((future, function, arguments))
                return future
        _run(future, function, arguments, Exception)
        return future

    def close(self) -> None:
        """Wait for the jobs that have not been cancelled."""
        # By then `_close_pools` has run, and a thread that held the lock may be gone.
        if sys.is_finalizing():
            return
        with self._lock:
            self._workers = 0
            for _ in self._threads:
                self._jobs.put(None)
            while self._threads:
                # The garbage collector may close a generator, and so its pool, on any thread.
                if (thread := self._threads.pop()) is not threading.current_thread():
                    thread.join()

    def _serve(self) -> None:
        while job := self._jobs.get():
            _run(*job, BaseException)
            del job


def _run(
    future: Future[Result],
    function: Callable[..., Result],
    arguments: tuple[Any, ...],
    caught: type[BaseException],
) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(*arguments))
        except caught as error:
            future.set_exception(error)


def start_daemon(target: Callable[[], None]) -> threading.Thread | None:
    """None if the system has no thread to give, as Python 3.12.0 to 3.12.2 once the main thread has ended."""
    thread = threading.Thread(target=target, name="duskdet", daemon=True)
    with contextlib.suppress(RuntimeError):
        thread.start()
        return thread
    return None


@atexit.register
def _close_pools() -> None:
    """A stream that was never closed must not be decoding while the interpreter is taken apart."""
    for pool in list(_open_pools):
        pool.close()


def prefetch(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    workers: int,
    ahead: int,
    size: Callable[[Result], int],
) -> Generator[Result, None, None]:
    """`function` of each item, in order, computed up to `ahead` items early.

    Fewer are in flight when the results, whose bytes `size` gives, are large. Closing the generator cancels
    what has not started and waits for the rest.
    """
    remaining = iter(items)
    pending: deque[Future[Result]] = deque()
    pool = ThreadPool(workers)
    # Start with a few, as nothing is known yet of their size.
    window, typical_bytes = min(ahead, 4), 1
    try:
        while True:
            pending.extend(
                pool.submit(function, item) for item in islice(remaining, max(0, window - len(pending)))
            )
            if not pending:
                return
            result = pending.popleft().result()
            typical_bytes = max(size(result), typical_bytes * 7 // 8, 1)
            window = max(2, min(ahead, 2 * window, MAX_BYTES_AHEAD // typical_bytes))
            yield result
    finally:
        for future in pending:
            future.cancel()
        pool.close()
