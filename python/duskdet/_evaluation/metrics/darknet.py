"""The mean average precision of `darknet detector map`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duskdet._evaluation.metrics.boxes import Curve, Predictions, precision_recall_curve
from duskdet._geometry import Flags, Floats, Integers, Truths, overlaps

# Bounds the IoU matrix of an image with thousands of boxes.
_PREDICTIONS_PER_CHUNK = 512
_NO_MATCH = -1
_IGNORED = -2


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
    """Judge each detection. The best one to claim an object is true; later claims are false."""
    matches, match_ious, objects_before = [], [], 0
    for truth, predicted in zip(truths, predictions, strict=True):
        match, match_iou = _match(truth, predicted, iou)
        matches.append(np.where(match >= 0, match + objects_before, match))
        match_ious.append(match_iou)
        objects_before += len(truth.class_id)
    matched = np.concatenate(matches)
    score = np.concatenate([predicted.score for predicted in predictions])
    order = np.argsort(-score, kind="stable")
    order = order[matched[order] != _IGNORED]

    objects, first_matches = np.unique(matched[order], return_index=True)
    true_positive = np.zeros(len(order), np.bool_)
    true_positive[first_matches[objects >= 0]] = True
    counted = np.concatenate([truth.class_id[~truth.ignored] for truth in truths])
    return Ranking(
        class_id=np.concatenate([predicted.class_id for predicted in predictions])[order],
        score=score[order],
        true_positive=true_positive,
        iou=np.concatenate(match_ious)[order],
        truths=np.bincount(counted, minlength=classes),
    )


def _match(truth: Truths, predicted: Predictions, threshold: float) -> tuple[Integers, Floats]:
    """For each detection, the object of its class that it overlaps most, taken or not, and that IoU."""
    match = np.full(len(predicted.score), _NO_MATCH, np.int64)
    best = np.zeros(len(predicted.score))
    if len(truth.class_id) == 0:
        return match, best
    for start in range(0, len(match), _PREDICTIONS_PER_CHUNK):
        rows = slice(start, start + _PREDICTIONS_PER_CHUNK)
        iou = overlaps(predicted.xyxy[rows], truth.xyxy) * (predicted.class_id[rows, None] == truth.class_id)
        counted = iou * ~truth.ignored
        best[rows] = counted.max(axis=1)
        otherwise = np.where(iou.max(axis=1) > threshold, _IGNORED, _NO_MATCH)
        match[rows] = np.where(best[rows] > threshold, counted.argmax(axis=1), otherwise)
    return match, best
