"""Finding the boxes that overlap, without comparing each with all the others."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from duskdet._geometry import areas, intersections

Boxes = NDArray[np.float32]
Indices = NDArray[np.intp]

_BOXES_PER_CHUNK = 4096


def overlapping_pairs(boxes: Boxes, class_id: NDArray[np.int32]) -> Iterator[tuple[Indices, Indices]]:
    """Each pair of boxes of one class that share some area, once, in chunks.

    A box is filed under its centre, in a grid whose cells are the next power of two above its longer side.
    A box no larger than itself can then meet it only from the same cell or a neighbouring one.
    """
    valid = np.flatnonzero(np.isfinite(boxes).all(axis=1) & (areas(boxes) > 0))
    if len(valid) < 2:
        return
    centres = (boxes[valid, :2].astype(np.float64) + boxes[valid, 2:]) / 2
    centres -= centres.min(axis=0)
    sides = (boxes[valid, 2:] - boxes[valid, :2]).max(axis=1)
    # The floor keeps the number of cells within the keys' range.
    levels = np.ceil(np.log2(np.maximum(sides, centres.max() / 2**20))).astype(np.int64)
    for level in np.unique(levels).tolist():
        cells = (centres / 2.0**level).astype(np.int64) + 1
        columns, rows = (cells.max(axis=0) + 2).tolist()
        keys = (class_id[valid].astype(np.int64) * rows + cells[:, 1]) * columns + cells[:, 0]
        filed = np.flatnonzero(levels == level)
        filed = filed[np.argsort(keys[filed], kind="stable")]
        filed_keys, smaller = keys[filed], np.flatnonzero(levels <= level)
        for start in range(0, len(smaller), _BOXES_PER_CHUNK):
            chunk = smaller[start : start + _BOXES_PER_CHUNK]
            # Three cells of a row have consecutive keys.
            middles = (keys[chunk, None] + np.array([-columns, 0, columns])).ravel()
            begins = np.searchsorted(filed_keys, middles - 1)
            counts = np.searchsorted(filed_keys, middles + 1, side="right") - begins
            first = np.repeat(np.repeat(chunk, 3), counts)
            second = filed[np.repeat(begins - counts.cumsum() + counts, counts) + np.arange(len(first))]
            is_new = (levels[first] < level) | (first < second)
            first, second = valid[first[is_new]], valid[second[is_new]]
            meet = areas(intersections(boxes[first], boxes[second])) > 0
            yield first[meet], second[meet]
