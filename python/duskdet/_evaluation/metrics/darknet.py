"""The mean average precision of `darknet detector map`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duskdet._evaluation.metrics.boxes import Curve, Predictions, precision_recall_curve
from duskdet._geometry import Flags, Floats, Integers, Truths, overlaps

# Bounds the IoU matrix of an image with thousands of boxes.
_PREDICTIONS_PER_CHUNK = 512
NO_MATCH = -1
IGNORED = -2


@dataclass(frozen=True)
class Matches:
    """The detections of one image, in their given order. Dropping the weakest changes no other's match."""

    truth_index: Integers
    """The object of its class that each overlaps most; else IGNORED if on an ignored one; else NO_MATCH."""
    iou: Floats
    true_positive: Flags
    """Of the detections that match one object, the best is true and the others are false."""


@dataclass(frozen=True)
class Ranking:
    """All detections by falling score, each judged true or false."""

    class_id: Integers
    score: Floats
    true_positive: Flags
    iou: Floats
    truths: Integers
    """How many objects each class has."""

    def curves(self) -> list[Curve]:
        return [
            precision_recall_curve(self.true_positive[self.class_id == k], count)
            for k, count in enumerate(self.truths)
        ]


def rank(truths: Sequence[Truths], predictions: Sequence[Predictions], classes: int, iou: float) -> Ranking:
    matches = [match(truth, predicted, iou) for truth, predicted in zip(truths, predictions, strict=True)]
    return rank_matches(truths, predictions, matches, classes)


def rank_matches(
    truths: Sequence[Truths], predictions: Sequence[Predictions], matches: Sequence[Matches], classes: int
) -> Ranking:
    score = np.concatenate([predicted.score for predicted in predictions])
    order = np.argsort(-score, kind="stable")
    order = order[np.concatenate([one.truth_index for one in matches])[order] != IGNORED]
    counted = np.concatenate([truth.class_id[~truth.ignored] for truth in truths])
    return Ranking(
        class_id=np.concatenate([predicted.class_id for predicted in predictions])[order],
        score=score[order],
        true_positive=np.concatenate([one.true_positive for one in matches])[order],
        iou=np.concatenate([one.iou for one in matches])[order],
        truths=np.bincount(counted, minlength=classes),
    )


def match(truth: Truths, predicted: Predictions, threshold: float, *, crowds: bool = False) -> Matches:
    """With `crowds`, an ignored object takes in the boxes that lie inside it, as in COCO."""
    count = len(predicted.score)
    matches = Matches(np.full(count, NO_MATCH, np.int64), np.zeros(count), np.zeros(count, np.bool_))
    if len(truth.class_id) == 0:
        return matches
    for start in range(0, count, _PREDICTIONS_PER_CHUNK):
        rows = slice(start, start + _PREDICTIONS_PER_CHUNK)
        iou = overlaps(predicted.xyxy[rows], truth.xyxy, truth.ignored if crowds else None)
        iou *= predicted.class_id[rows, None] == truth.class_id
        counted = iou * ~truth.ignored
        matches.iou[rows] = counted.max(axis=1)
        otherwise = np.where(iou.max(axis=1) > threshold, IGNORED, NO_MATCH)
        matches.truth_index[rows] = np.where(matches.iou[rows] > threshold, counted.argmax(axis=1), otherwise)
    order = np.argsort(-predicted.score, kind="stable")
    objects, first = np.unique(matches.truth_index[order], return_index=True)
    matches.true_positive[order[first[objects >= 0]]] = True
    return matches
