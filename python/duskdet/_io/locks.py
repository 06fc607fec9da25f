"""One owner for a folder's files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from duskdet._errors import FileError
from duskdet._warnings import warn


@contextlib.contextmanager
def owning(lock_file: Path, refusal: str) -> Iterator[None]:
    """Hold the lock, which ends with the process, or raise `refusal` if another holds it."""
    import filelock

    lock = filelock.FileLock(lock_file, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise FileError(refusal) from None
    except (OSError, NotImplementedError) as error:
        warn(f"{lock_file} cannot be locked ({error}). Make sure that no other program writes there.")
    try:
        yield
    finally:
        if lock.is_locked:
            with contextlib.suppress(OSError):
                lock_file.unlink()
            lock.release()
