"""Searching a large image in overlapping tiles, and merging what the tiles saw."""

import math
from collections import defaultdict
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._detections import Rows
from duskdet._errors import LimitError

Boxes = NDArray[np.float32]

OVERLAP = 0.25
"""The least share of a tile that its neighbour also sees."""
MAX_TILES = 10_000
# A box that comes this close to a seam, as a share of the tile, may continue beyond it.
_SEAM_MARGIN = 0.01
# A fragment belongs to a box that holds this much of it.
_CONTAINED = 0.7
_ROWS_PER_COMPARISON = 512


def plan_tiles(width: int, height: int, tile: tuple[int, int]) -> NDArray[np.int64]:
    """The left, top, right and bottom of each view: first the whole image, for large objects, then tiles."""
    tile_width, tile_height = min(tile[0], width), min(tile[1], height)
    lefts, tops = _starts(width, tile_width), _starts(height, tile_height)
    if (count := len(lefts) * len(tops)) > MAX_TILES:
        raise LimitError(
            f"tiles of {tile[0]}×{tile[1]} would cut a {width}×{height} image into {count:,} parts; the "
            f"limit is {MAX_TILES:,}. The size of a tile is in pixels: try the network's input size."
        )
    tiles = [(left, top, left + tile_width, top + tile_height) for top in tops for left in lefts]
    return np.array([(0, 0, width, height), *(tiles if count > 1 else [])], np.int64)


def _starts(length: int, tile: int) -> NDArray[np.int64]:
    steps = math.ceil((length - tile) / max(1, tile * (1 - OVERLAP)))
    return np.linspace(0, length - tile, steps + 1).round().astype(np.int64)


def merge_tiles(views: NDArray[np.int64], found: list[Rows], nms: float) -> Rows:
    """The rows of all `views` as rows of the whole image, with each object once. `nms=0` merges nothing."""
    if len(views) == 1:
        return found[0]
    rows = np.concatenate(found)
    view_of = np.repeat(np.arange(len(views)), [len(part) for part in found])
    own_view = views[view_of].astype(np.float32)
    view_size = np.tile(own_view[:, 2:] - own_view[:, :2], 2)
    boxes = _core.edges(rows, 1, 1, clip=False) * view_size + np.tile(own_view[:, :2], 2)

    near_edge = (boxes - own_view) * [1, 1, -1, -1] < _SEAM_MARGIN * view_size
    is_cut = (near_edge & (own_view != views[0])).any(axis=1)
    keep = np.ones(len(rows), bool)
    if nms > 0:
        twins = _find_twins(views, view_of, boxes, rows["class_id"], is_cut, nms)
        # A view of the whole object beats a fragment, whatever their scores.
        _absorb_twins(np.lexsort((-rows["score"], is_cut)), twins, boxes, rows["score"], is_cut, keep)

    width, height = views[0, 2:]
    rows["x"], rows["w"] = (boxes[:, 0] + boxes[:, 2]) / (2 * width), (boxes[:, 2] - boxes[:, 0]) / width
    rows["y"], rows["h"] = (boxes[:, 1] + boxes[:, 3]) / (2 * height), (boxes[:, 3] - boxes[:, 1]) / height
    rows["slot"] = np.unique(boxes, axis=0, return_inverse=True)[1].ravel()
    rows = rows[keep]
    return rows[np.argsort(-rows["score"], kind="stable")]


def _absorb_twins(
    order: NDArray[np.intp],
    twins: dict[int, list[int]],
    boxes: Boxes,
    scores: NDArray[np.float32],
    is_cut: NDArray[np.bool_],
    keep: NDArray[np.bool_],
) -> None:
    """Each box in `order` absorbs its later twins. A fragment grows by them, and by their twins in turn."""
    settled = np.zeros(len(order), bool)
    for index in order.tolist():
        if settled[index]:
            continue
        settled[index] = True
        pending = list(twins.get(index, ()))
        while pending:
            twin = pending.pop()
            if settled[twin]:
                continue
            settled[twin], keep[twin] = True, False
            scores[index] = max(scores[index], scores[twin])
            if is_cut[index]:
                boxes[index, :2] = np.minimum(boxes[index, :2], boxes[twin, :2])
                boxes[index, 2:] = np.maximum(boxes[index, 2:], boxes[twin, 2:])
                pending += twins[twin]


def _find_twins(
    views: NDArray[np.int64],
    view_of: NDArray[np.int64],
    boxes: Boxes,
    class_id: NDArray[np.int32],
    is_cut: NDArray[np.bool_],
    nms: float,
) -> dict[int, list[int]]:
    """For each box, the boxes of other views that show the same object.

    Two boxes are compared within the area that both their views saw, where a fragment equals the whole.
    """
    members = [np.arange(*span) for span in pairwise(np.searchsorted(view_of, np.arange(len(views) + 1)))]
    twins: dict[int, list[int]] = defaultdict(list)
    for view in range(len(views)):
        shared = _intersection(views[view].astype(np.float32), views[:view].astype(np.float32))
        for other in np.flatnonzero(_area(shared) > 0).tolist():
            ours, theirs = (
                rows[_area(_intersection(boxes[rows], shared[other])) > 0]
                for rows in (members[view], members[other])
            )
            their_parts = _intersection(boxes[theirs], shared[other])
            for start in range(0, len(ours) if len(theirs) else 0, _ROWS_PER_COMPARISON):
                some = ours[start : start + _ROWS_PER_COMPARISON, None]
                our_parts = _intersection(boxes[some], shared[other])
                common = _area(_intersection(our_parts, their_parts))
                same = common > nms * (_area(our_parts) + _area(their_parts) - common)
                same |= is_cut[some] & (common > _CONTAINED * _area(boxes[some]))
                same |= is_cut[theirs] & (common > _CONTAINED * _area(boxes[theirs]))
                rows, columns = np.nonzero(same & (class_id[some] == class_id[theirs]))
                for first, second in zip(some[rows, 0].tolist(), theirs[columns].tolist(), strict=True):
                    twins[first].append(second)
                    twins[second].append(first)
    return twins


def _intersection(first: Boxes, second: Boxes) -> Boxes:
    near, far = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    return np.concatenate([near, far], axis=-1)


def _area(boxes: Boxes) -> NDArray[np.float32]:
    area: NDArray[np.float32] = (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)
    return area
