"""Keeping daemon threads out of OpenCV while the interpreter shuts down, as it would abort the process."""

import atexit
import contextlib
import os
import threading
import time
from collections.abc import Iterator

_MAX_SECONDS_TO_WAIT = 10

_threads_inside: set[int] = set()
_exiting_thread: int | None = None


@contextlib.contextmanager
def delaying_exit() -> Iterator[None]:
    """The interpreter's exit waits for this block. A thread that comes too late stays before it for good."""
    thread = threading.get_ident()
    _threads_inside.add(thread)
    try:
        if _exiting_thread not in (None, thread):
            _threads_inside.discard(thread)
            threading.Event().wait()
        yield
    finally:
        _threads_inside.discard(thread)


class _LastAtExit:
    """`atexit` drops its arguments after all handlers, any of which may still need a thread's work."""

    def __del__(self) -> None:
        global _exiting_thread
        _exiting_thread = threading.get_ident()
        deadline = time.monotonic() + _MAX_SECONDS_TO_WAIT
        while _threads_inside and time.monotonic() < deadline:
            time.sleep(0.001)


atexit.register(lambda _: None, _LastAtExit())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads_inside.clear)
