"""How much main memory this process may use."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def machine_memory(root: Path = Path("/")) -> int:
    """The bytes of main memory, or the limit of a container or a scheduler's job if that is lower."""
    import psutil

    limits: list[int] = [psutil.virtual_memory().total]
    for path in _limit_files(root):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    return min(limits)


def _limit_files(root: Path) -> Iterator[Path]:
    """Those of this process's cgroup and of each above it. Slurm sets a job's limit some levels up."""
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in memberships):
        own = PurePosixPath(group.lstrip("/"))
        for level in (own, *own.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / level / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / level / "memory.limit_in_bytes"
