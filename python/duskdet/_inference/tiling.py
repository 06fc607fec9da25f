"""Detecting in a large image in overlapping tiles, and merging what the tiles saw."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._detections import Rows
from duskdet._errors import LimitError
from duskdet._geometry import Flags, areas, intersections, ious
from duskdet._inference.box_pairs import Boxes, Indices, overlapping_pairs

OVERLAP = 0.25
"""The least share of a tile that its neighbour also sees."""
MAX_TILES = 10_000
# A box that comes this close to a seam, as a share of the tile, may continue beyond it.
_SEAM_MARGIN = 0.01
# A fragment belongs to a box that holds this much of it.
_CONTAINED = 0.7
# A detector misses an edge by about this share of the box, which may be all of a thin fragment.
_EDGE_ERROR = 0.05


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

    if nms > 0:
        near_edge = (boxes - own_view) * [1, 1, -1, -1] < _SEAM_MARGIN * view_size
        is_cut = (near_edge & (own_view != views[0])).any(axis=1)
        sightings = _Sightings(boxes, rows["score"], rows["class_id"], view_of, own_view, is_cut)
        kept = sightings.merge(nms)
        rows, boxes = rows[kept], boxes[kept]

    width, height = views[0, 2:]
    rows["x"], rows["w"] = (boxes[:, 0] + boxes[:, 2]) / (2 * width), (boxes[:, 2] - boxes[:, 0]) / width
    rows["y"], rows["h"] = (boxes[:, 1] + boxes[:, 3]) / (2 * height), (boxes[:, 3] - boxes[:, 1]) / height
    rows["slot"] = np.unique(boxes, axis=0, return_inverse=True)[1].ravel()
    return rows[np.argsort(-rows["score"], kind="stable")]


@dataclass
class _Sightings:
    """The boxes of all views, in the image's pixels. Merging changes `boxes` and `scores` in place."""

    boxes: Boxes
    scores: NDArray[np.float32]
    class_id: NDArray[np.int32]
    view_of: Indices
    own_view: Boxes
    is_cut: Flags
    """Whether a box is a fragment: it reaches a seam, beyond which its object may continue."""

    def merge(self, nms: float) -> Indices:
        """The boxes that stand for an object each."""
        everyone = np.arange(len(self.boxes))
        twins = self._pairs(everyone, lambda first, second: self._show_one_object(first, second, nms))
        self._mark_outgrown(twins)
        before = self.boxes.copy()
        # A view of the whole object beats a fragment, whatever their scores.
        kept = self._absorb(np.lexsort((-self.scores, self.is_cut)), twins, grows=self.is_cut)

        # Joined fragments are new boxes, which may repeat another.
        self.view_of = np.where((self.boxes != before).any(axis=1), -1 - everyone, self.view_of)
        repeats = self._pairs(kept, lambda first, second: ious(self.boxes[first], self.boxes[second]) > nms)
        order = kept[np.lexsort((-self.scores[kept], self.is_cut[kept]))]
        return self._absorb(order, repeats, grows=np.zeros_like(self.is_cut))

    def _pairs(self, among: Indices, test: Callable[[Indices, Indices], Flags]) -> dict[int, list[int]]:
        """For each box, the boxes of its class and of other views with which it passes `test`."""
        partners: dict[int, list[int]] = defaultdict(list)
        for places in overlapping_pairs(self.boxes[among], self.class_id[among]):
            pairs = among[np.array(places)]
            pairs = pairs[:, self.view_of[pairs[0]] != self.view_of[pairs[1]]]
            for first, second in pairs[:, test(pairs[0], pairs[1])].T.tolist():
                partners[first].append(second)
                partners[second].append(first)
        return partners

    def _show_one_object(self, first: Indices, second: Indices, nms: float) -> Flags:
        """Boxes are compared within the area that both their views saw, where a fragment equals the whole."""
        shared = intersections(self.own_view[first], self.own_view[second])
        same = ious(intersections(self.boxes[first], shared), intersections(self.boxes[second], shared)) > nms
        for fragment, other in ((first, second), (second, first)):
            piece, holder = self.boxes[fragment], self.boxes[other]
            slack = _EDGE_ERROR * (holder[:, 2:] - holder[:, :2])
            held = areas(intersections(piece, holder + np.hstack([-slack, slack])))
            same |= self.is_cut[fragment] & (held > _CONTAINED * areas(piece))
        return same

    def _mark_outgrown(self, twins: dict[int, list[int]]) -> None:
        """A box that stops short of a seam is a fragment too, if much of a twin lies beyond that seam."""
        ours = np.array([index for index, others in twins.items() for _ in others], np.intp)
        theirs = self.boxes[[twin for others in twins.values() for twin in others]]
        in_our_view = areas(intersections(theirs, self.own_view[ours]))
        self.is_cut[ours[in_our_view < _CONTAINED * areas(theirs)]] = True

    def _absorb(self, order: Indices, twins: dict[int, list[int]], grows: Flags) -> Indices:
        """Each box in `order` absorbs its later twins. One that `grows` spans them, and theirs in turn."""
        boxes, scores = self.boxes, self.scores
        settled, absorbed = set(), np.zeros(len(boxes), bool)
        for index in order.tolist():
            if index in settled:
                continue
            settled.add(index)
            pending, members = list(twins.get(index, ())), []
            while pending:
                if (twin := pending.pop()) not in settled:
                    settled.add(twin)
                    members.append(twin)
                    if grows[index]:
                        pending += twins[twin]
            if members:
                absorbed[members] = True
                scores[index] = max(scores[index], scores[members].max())
                if grows[index]:
                    pieces = boxes[[index, *members]]
                    boxes[index] = *pieces[:, :2].min(axis=0), *pieces[:, 2:].max(axis=0)
        return np.sort(order[~absorbed[order]])
