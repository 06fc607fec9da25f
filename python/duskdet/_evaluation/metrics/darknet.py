"""The mean average precision of `darknet detector map`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duskdet._evaluation.metrics.boxes import Curve, Guesses, curve_of_hits
from duskdet._geometry import Flags, Floats, Integers, Truths, overlaps

# Bounds the IoU matrix of an image with thousands of boxes.
_GUESSES_AT_ONCE = 512
_NO_MATCH = -1
_DISCARDED = -2


@dataclass(frozen=True)
class Ranking:
    """All detections by falling score, each judged true or false."""

    class_id: Integers
    score: Floats
    hit: Flags
    iou: Floats
    truths: Integers
    """How many objects each class has."""

    def curves(self) -> list[Curve]:
        return [curve_of_hits(self.hit[self.class_id == k], count) for k, count in enumerate(self.truths)]


def rank(truths: Sequence[Truths], guesses: Sequence[Guesses], classes: int, iou: float) -> Ranking:
    """Judge each detection. The best one to claim an object is true; later claims are false."""
    matches, match_ious, objects_before = [], [], 0
    for truth, guess in zip(truths, guesses, strict=True):
        match, match_iou = _match(truth, guess, iou)
        matches.append(np.where(match >= 0, match + objects_before, match))
        match_ious.append(match_iou)
        objects_before += len(truth.class_id)
    claimed = np.concatenate(matches)
    score = np.concatenate([guess.score for guess in guesses])
    order = np.argsort(-score, kind="stable")
    order = order[claimed[order] != _DISCARDED]

    objects, first_claims = np.unique(claimed[order], return_index=True)
    hit = np.zeros(len(order), np.bool_)
    hit[first_claims[objects >= 0]] = True
    counted = np.concatenate([truth.class_id[~truth.ignored] for truth in truths])
    return Ranking(
        class_id=np.concatenate([guess.class_id for guess in guesses])[order],
        score=score[order],
        hit=hit,
        iou=np.concatenate(match_ious)[order],
        truths=np.bincount(counted, minlength=classes),
    )


def _match(truth: Truths, guess: Guesses, threshold: float) -> tuple[Integers, Floats]:
    """For each detection, the object of its class that it overlaps most, taken or not, and that IoU."""
    match = np.full(len(guess.score), _NO_MATCH, np.int64)
    best = np.zeros(len(guess.score))
    if len(truth.class_id) == 0:
        return match, best
    for start in range(0, len(match), _GUESSES_AT_ONCE):
        rows = slice(start, start + _GUESSES_AT_ONCE)
        iou = overlaps(guess.xyxy[rows], truth.xyxy) * (guess.class_id[rows, None] == truth.class_id)
        counted = iou * ~truth.ignored
        best[rows] = counted.max(axis=1)
        otherwise = np.where(iou.max(axis=1) > threshold, _DISCARDED, _NO_MATCH)
        match[rows] = np.where(best[rows] > threshold, counted.argmax(axis=1), otherwise)
    return match, best
