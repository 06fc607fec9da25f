"""How much main memory this process may use."""

import os
from pathlib import Path

from duskdet import _core


def machine_memory(root: Path = Path("/")) -> int:
    """The bytes of main memory, or the limit of a container or a scheduler's job if that is lower."""
    import psutil

    total: int = psutil.virtual_memory().total
    return min(total, _core.cgroup_limits(os.fsencode(root)).memory_bytes or total)
