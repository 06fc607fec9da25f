"""Tells which images have the same content."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cache
from pathlib import Path

from duskdet._data.faults import Fault, Faults
from duskdet._image.pixels import Pixels
from duskdet._io.files import file_digest, file_stamp

_ROW_STEP = 16
_LEAKED = Fault("Images that are in both `train` and `valid`", "They make the mAP look better than it is.")


def content_keys(paths: Iterable[Path]) -> dict[Path, Hashable]:
    """A key for each file, which only its copies share. A file whose size is its own is not read."""
    sizes = {path: file_stamp(path)[1] for path in paths}
    counts = Counter(sizes.values())
    return {path: file_digest(path) if counts[size] > 1 else path for path, size in sizes.items()}


def fingerprint(pixels: Pixels) -> int:
    """Equal images have the same one, and others seldom. It costs little beside decoding."""
    return zlib.crc32(pixels[::_ROW_STEP].tobytes())


def report_leaks(
    train: Iterable[Path],
    valid: Iterable[Path],
    fingerprints: Mapping[Path, int],
    load: Callable[[Path], Pixels],
    faults: Faults,
) -> None:
    """Find the training images that have the pixels of a validation image, under whatever name."""

    @cache
    def digest(path: Path) -> Hashable:
        pixels = load(path)
        return pixels.shape, hashlib.sha256(pixels.tobytes()).digest()

    ours, theirs = (
        [path for path in dict.fromkeys(paths) if path in fingerprints] for paths in (train, valid)
    )
    shared = {fingerprints[path] for path in ours} & {fingerprints[path] for path in theirs}
    by_digest = {digest(path): path for path in reversed(theirs) if fingerprints[path] in shared}
    for path in ours:
        if fingerprints[path] in shared and (other := by_digest.get(digest(path))):
            faults.add(_LEAKED, str(path) if path == other else f"{path} is the same picture as {other}")
