"""Darknet weights files as flat arrays of floats."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from duskdet import _core

_HEADER = _core.weights_header(seen=0)


def encode(floats: NDArray[np.float32]) -> bytes:
    return _HEADER + floats.astype("<f4").tobytes()


def with_unit_variances(model: _core.Model, weights: Path) -> bytes:
    """The same function, from a file that we wrote, with each convolution scaled to a variance of 1.

    Engines add different constants to batch norm's variance: Darknet 1e-5, OpenCV 1e-6. That decides the
    output of a pretrained backbone's faint channels, and no longer matters once no variance is small.
    """
    content = weights.read_bytes()
    floats = np.frombuffer(content, "<f4", offset=len(_HEADER)).copy()
    sections = model.sections[1:]
    counts = model.layer_parameters()
    if len(floats) != sum(counts) or any("share_index" in section for section in sections):
        return content
    layers = np.split(floats, np.cumsum(counts))
    for section, values in zip(sections, layers, strict=False):
        if section.name == "convolutional" and section.flag("batch_normalize"):
            filters = section.integer("filters", 1)
            _, _, mean, variance = values[: 4 * filters].reshape(4, filters)
            deviation = np.sqrt(variance + _core.BATCH_NORM_EPSILON)
            kernels = values[4 * filters :].reshape(
                filters, -1, order="F" if section.flag("flipped") else "C"
            )
            kernels /= deviation[:, None]
            mean /= deviation
            variance[:] = 1 - _core.BATCH_NORM_EPSILON
    return content[: len(_HEADER)] + floats.tobytes()
