"""Working ahead of a consumer on other threads, in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_BYTES_AHEAD = 512 << 20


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
    pool = ThreadPoolExecutor(workers, thread_name_prefix="duskdet")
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
        pool.shutdown(cancel_futures=True)
