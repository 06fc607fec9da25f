"""Tells which files have the same content."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable
from pathlib import Path

from duskdet._io.files import file_stamp, read_bytes


def content_keys(paths: Iterable[Path]) -> dict[Path, Hashable]:
    """A key for each file, which only its copies share. A file whose size is its own is not read."""
    sizes = {path: file_stamp(path)[1] for path in paths}
    counts = Counter(sizes.values())
    return {
        path: hashlib.sha256(read_bytes(path)).digest() if counts[size] > 1 and size > 0 else path
        for path, size in sizes.items()
    }
