"""Decoded images: kept while they fit a budget, and otherwise decoded again by a bounded pool of threads."""

import contextlib
import os
import threading
from collections.abc import Generator, Iterable
from pathlib import Path

from duskdet._errors import Error, FileError, ImageError, LimitError
from duskdet._image.loading import load_image
from duskdet._image.pixels import Pixels
from duskdet._io.prefetch import prefetch

_MOST_DECODERS = 32
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class ImageStore:
    """Images come upright and in RGB order.

    Nothing is ever evicted: training draws uniformly, so no image is more worth keeping than another.
    """

    def __init__(self, channels: int, exif: bool, threads: int, budget_bytes: int = 0) -> None:
        self.workers = min(threads, _MOST_DECODERS)
        self._channels, self._exif = channels, exif
        self._free_bytes = budget_bytes
        self._kept: dict[Path, Pixels] = {}
        self._lock = threading.Lock()

    def kept(self, path: Path) -> Pixels | None:
        return self._kept.get(path)

    def forget(self, path: Path) -> None:
        with self._lock:
            if (pixels := self._kept.pop(path, None)) is not None:
                self._free_bytes += pixels.nbytes

    def load(self, path: Path) -> Pixels:
        if (pixels := self._kept.get(path)) is not None:
            return pixels
        pixels = load_image(path, self._channels, channel_order="rgb", exif=self._exif)
        with self._lock:
            if pixels.nbytes <= self._free_bytes and path not in self._kept:
                self._free_bytes -= pixels.nbytes
                self._kept[path] = pixels
        return pixels

    def load_ahead(self, paths: Iterable[Path], ahead: int) -> Generator[Pixels | Error, None, None]:
        """Each image in turn, or the error that reading it gave."""
        return prefetch(self._try, paths, workers=self.workers, ahead=ahead + self.workers, size=_bytes_of)

    def _try(self, path: Path) -> Pixels | Error:
        try:
            return self.load(path)
        except (FileError, ImageError, LimitError) as error:
            return error


def _bytes_of(result: Pixels | Error) -> int:
    return 0 if isinstance(result, Error) else result.nbytes


def machine_memory() -> int:
    """The bytes of main memory, or a container's limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)
