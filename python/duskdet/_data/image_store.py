"""Decoded images: kept while they fit a budget, and otherwise decoded again by a bounded pool of threads."""

import functools
import threading
from collections.abc import Callable, Generator, Iterable
from pathlib import Path

import numpy as np

from duskdet._errors import Error, FileError, ImageError, LimitError
from duskdet._image.loading import load_image
from duskdet._image.pixels import Pixels
from duskdet._io.prefetch import prefetch

OnDecode = Callable[[Path, Pixels], None]
"""Is shown each image that is decoded, before any shrinking, in the thread that did it."""

_MAX_DECODERS = 32
# Shrinking by less would blur an image and save little.
_MIN_SHRINKING = 1.25


class ImageStore:
    """Images come upright and in RGB order.

    Nothing is ever evicted: training draws uniformly, so no image is more worth keeping than another.
    """

    def __init__(
        self,
        channels: int,
        exif: bool,
        threads: int,
        budget_bytes: int = 0,
        needed_size: tuple[float, float] | None = None,
    ) -> None:
        """With `needed_size`, a larger image is shrunk, in proportion, until one side has that length."""
        self.workers = min(threads, _MAX_DECODERS)
        self.free_bytes = budget_bytes
        self._channels, self._exif, self._needed_size = channels, exif, needed_size
        self._kept: dict[Path, Pixels] = {}
        self._lock = threading.Lock()

    def kept(self, path: Path) -> Pixels | None:
        return self._kept.get(path)

    def forget(self, path: Path) -> None:
        with self._lock:
            if (pixels := self._kept.pop(path, None)) is not None:
                self.free_bytes += pixels.nbytes

    def load(self, path: Path, on_decode: OnDecode | None = None) -> Pixels:
        if (pixels := self._kept.get(path)) is not None:
            return pixels
        pixels = load_image(path, self._channels, channel_order="rgb", exif=self._exif)
        if on_decode:
            on_decode(path, pixels)
        if self._needed_size:
            pixels = _shrunk(pixels, self._needed_size)
        with self._lock:
            if pixels.nbytes <= self.free_bytes and path not in self._kept:
                self.free_bytes -= pixels.nbytes
                self._kept[path] = pixels
        return pixels

    def load_ahead(
        self, paths: Iterable[Path], ahead: int, on_decode: OnDecode | None = None
    ) -> Generator[Pixels | Error, None, None]:
        """Each image in turn, or the error that reading it gave."""
        attempt = functools.partial(self._try, on_decode=on_decode)
        return prefetch(attempt, paths, workers=self.workers, ahead=ahead + self.workers, size=_bytes_of)

    def _try(self, path: Path, on_decode: OnDecode | None) -> Pixels | Error:
        try:
            return self.load(path, on_decode)
        except (FileError, ImageError, LimitError) as error:
            return error


def _bytes_of(result: Pixels | Error) -> int:
    return 0 if isinstance(result, Error) else result.nbytes


def _shrunk(pixels: Pixels, needed_size: tuple[float, float]) -> Pixels:
    from PIL import Image

    height, width, channels = pixels.shape
    factor = min(width / needed_size[0], height / needed_size[1])
    if factor < _MIN_SHRINKING:
        return pixels
    size = round(width / factor), round(height / factor)
    # Pillow would take a fourth channel for opacity, and weigh the others by it.
    parts = [pixels] if channels == 3 else [pixels[:, :, c] for c in range(channels)]
    return np.dstack([np.asarray(Image.fromarray(part).resize(size, Image.Resampling.BOX)) for part in parts])
