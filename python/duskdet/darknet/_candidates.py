"""Darknet's arrays of `DETECTION`, and its two kinds of NMS on them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._geometry import corners
from duskdet._inference.nms import suppressed_indices


@dataclass
class BOX:
    """Centre and size."""

    x: float
    y: float
    w: float
    h: float


@dataclass
class DETECTION:
    bbox: BOX
    classes: int
    prob: list[float]
    """The score of each class; 0 where it is not above the threshold."""
    objectness: float
    best_class_idx: int
    """-1 if every score is 0."""


class DETNUMPAIR(NamedTuple):
    num: int
    dets: list[DETECTION]


class Prediction(NamedTuple):
    """What a network has computed for one image."""

    heads: Sequence[_core.Head]
    head_inputs: list[NDArray[np.float32]]
    size: tuple[int, int]
    letterboxed: bool


def candidates(
    prediction: Prediction,
    image_size: tuple[int, int],
    threshold: float,
    skipped_classes: Collection[int],
    *,
    relative: bool,
    letterboxed: bool,
) -> list[DETECTION]:
    """In Darknet's order of visiting, before NMS."""
    found = []
    for head, x in zip(prediction.heads, prediction.head_inputs, strict=True):
        (rows,) = _core.decode_head(head, x[None], *prediction.size, threshold)
        rows = rows[rows[:, 4] > (-np.inf if head.kind in ("region", "detection") else threshold)]
        boxes, objectness, scores = rows[:, :4], rows[:, 4], rows[:, 5:]
        scores[:, [class_id for class_id in skipped_classes if class_id < head.classes]] = 0
        best = np.where(scores.any(axis=1), scores.argmax(axis=1), -1)
        if letterboxed:
            boxes = _core.undo_letterbox(boxes, image_size, prediction.size)
        if not relative:
            boxes = boxes * (image_size * 2)
        columns = (boxes.tolist(), scores.tolist(), objectness.tolist(), best.tolist())
        found += [DETECTION(BOX(*box), head.classes, *rest) for box, *rest in zip(*columns, strict=True)]
    return found


def _xyxy(dets: list[DETECTION]) -> NDArray[np.float64]:
    boxes = (one.bbox for one in dets)
    return corners(np.array([(box.x, box.y, box.w, box.h) for box in boxes], np.float64).reshape(-1, 4))


def do_nms_sort(dets: list[DETECTION], num: int, classes: int, thresh: float) -> None:
    """In each class, zero the score of every box that a better one overlaps by an IoU above `thresh`."""
    dets = dets[:num]
    xyxy = _xyxy(dets)
    for class_id in range(classes):
        scores = np.array([one.prob[class_id] if class_id < one.classes else 0 for one in dets])
        for box_index in suppressed_indices(xyxy, scores, thresh):
            dets[box_index].prob[class_id] = 0.0


def do_nms_obj(dets: list[DETECTION], num: int, classes: int, thresh: float) -> None:
    """Sort by objectness, and zero every score of a box that a better one of any class overlaps."""
    dets[:num] = sorted(dets[:num], key=lambda one: -one.objectness)
    ranked = dets[:num]
    kept = set(_core.non_max_suppression(_xyxy(ranked), np.array([one.objectness for one in ranked]), thresh))
    for index, one in enumerate(ranked):
        if index not in kept:
            one.objectness, one.prob = 0.0, [0.0] * one.classes


def free_detections(dets: list[DETECTION], num: int) -> None:
    """Does nothing: detections are freed when their last reference goes."""


def free_ptrs(pointers: object, n: int) -> None:
    """Does nothing, as `free_detections`."""


def free_batch_detections(pairs: list[DETNUMPAIR], n: int) -> None:
    """Does nothing, as `free_detections`."""
