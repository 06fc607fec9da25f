"""FDDB's discrete score: the share of faces found against the count of false positives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from duskdet._evaluation.metrics.boxes import Predictions, Roc
from duskdet._geometry import Floats, Integers
from duskdet._image.opencv import opencv

MATCH_OVERLAP = 0.5


@dataclass(frozen=True)
class Faces:
    """The labelled faces of one image."""

    ellipses: Floats
    """Rows of major radius, minor radius, angle in radians, cx, cy."""
    width: int
    height: int


def discrete_roc(faces: Sequence[Faces], predictions: Sequence[Predictions]) -> Roc:
    increments = np.concatenate(
        [_true_positive_increments(*pair) for pair in zip(faces, predictions, strict=True)]
    )
    score = np.concatenate([predicted.score for predicted in predictions])
    order = np.argsort(-score, kind="stable")
    found = np.cumsum(increments[order])
    # No threshold falls between two equal scores.
    cuts = np.flatnonzero(np.diff(score[order], append=-np.inf))
    total = sum(len(image.ellipses) for image in faces)
    return Roc(threshold=score[order][cuts], false_positives=cuts + 1 - found[cuts], rate=found[cuts] / total)


def _true_positive_increments(faces: Faces, predicted: Predictions) -> Integers:
    """By how much each detection changes the count of faces found, once the threshold lets it in."""
    overlap = _pixel_overlaps(predicted.xyxy, faces)
    order = np.argsort(-predicted.score, kind="stable")
    touching = order[overlap[order].any(axis=1)]
    found = [0]
    for admitted in range(1, len(touching) + 1):
        candidates = overlap[touching[:admitted]]
        pairs = linear_sum_assignment(candidates, maximize=True)
        found.append(int((candidates[pairs] > MATCH_OVERLAP).sum()))
    increments = np.zeros(len(order), np.int64)
    increments[touching] = np.diff(found)
    return increments


def _pixel_overlaps(xyxy: Floats, faces: Faces) -> Floats:
    """The boxes × faces matrix of IoU, counted in pixels inside the image.

    As in the benchmark's own tool, radii and edges are cut to whole pixels and a box includes its far edges.
    """
    edges = np.floor(xyxy) + np.array([0, 0, 1, 1])
    left, top, right, bottom = np.clip(edges, 0, [faces.width, faces.height] * 2).astype(np.int64).T
    overlap = np.zeros((len(xyxy), len(faces.ellipses)))
    for column, (major, minor, angle, x, y) in enumerate(faces.ellipses.tolist()):
        mask = np.zeros((faces.height, faces.width), np.uint8)
        opencv().ellipse(
            mask, (round(x), round(y)), (int(major), int(minor)), np.degrees(angle), 0, 360, (1,), -1
        )
        sums = np.asarray(opencv().integral(mask), np.int64)
        common = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        overlap[:, column] = common / np.maximum((right - left) * (bottom - top) + sums[-1, -1] - common, 1)
    return overlap
