"""Why detections are false and objects are missed, and how their counts move with the score threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from duskdet._evaluation.metrics import darknet
from duskdet._evaluation.metrics.boxes import Predictions
from duskdet._geometry import Floats, Integers, Truths, overlaps

THRESHOLDS = np.arange(1, 100) / 100
NEAR_IOU = 0.1
"""A box that overlaps an object of its class by less is not taken for an attempt at it."""
NO_CLASS = -1


class Outcome(IntEnum):
    """Of a detection or an object. Where several causes of an error hold, the first one counts."""

    NOT_COUNTED = 0
    """An ignored object, a detection on one, or a detection at or below the threshold."""
    CORRECT = 1
    DUPLICATE = 2
    WRONG_CLASS = 3
    POOR_BOX = 4
    BACKGROUND = 5
    LOW_SCORE = 6
    UNDETECTED = 7


FALSE_POSITIVES = (Outcome.BACKGROUND, Outcome.POOR_BOX, Outcome.WRONG_CLASS, Outcome.DUPLICATE)
FALSE_NEGATIVES = (Outcome.UNDETECTED, Outcome.LOW_SCORE, Outcome.POOR_BOX, Outcome.WRONG_CLASS)


@dataclass(frozen=True)
class ImageOutcomes:
    detections: Integers
    objects: Integers
    """An `Outcome` for each."""
    confusion: Integers
    """Rows of true class and predicted class, either of which may be NO_CLASS. Each counted object and each
    counted detection is in exactly one row."""


@dataclass(frozen=True)
class Sweep:
    """The counts above each of `THRESHOLDS`, for one class or for all."""

    true_positives: Integers
    false_positives: Integers
    objects: int

    @property
    def precision(self) -> Floats:
        """NaN where there is no detection."""
        detections = self.true_positives + self.false_positives
        precision: Floats = self.true_positives / np.where(detections > 0, detections, np.nan)
        return precision

    @property
    def recall(self) -> Floats:
        """NaN without objects."""
        return self.true_positives / (self.objects or np.nan)

    @property
    def f1(self) -> Floats:
        return (
            2 * self.true_positives / np.maximum(self.true_positives + self.false_positives + self.objects, 1)
        )

    def best_threshold(self) -> float | None:
        """Where F1 is highest; of several such, the middle one. None if nothing is ever found."""
        f1 = self.f1
        best = np.flatnonzero(f1 == f1.max())
        return float(THRESHOLDS[best[len(best) // 2]]) if f1.any() else None


def sweep_by_class(ranking: darknet.Ranking) -> list[Sweep]:
    classes = len(ranking.truths)
    counts = np.zeros((classes, 2, len(THRESHOLDS) + 1), np.int64)
    thresholds_passed = np.searchsorted(THRESHOLDS, ranking.score)
    np.add.at(counts, (ranking.class_id, ranking.true_positive.astype(np.int64), thresholds_passed), 1)
    above = counts[..., :0:-1].cumsum(axis=2)[..., ::-1]
    return [
        Sweep(true, false, int(count)) for (false, true), count in zip(above, ranking.truths, strict=True)
    ]


def pooled(sweeps: Sequence[Sweep]) -> Sweep:
    return Sweep(
        np.sum([sweep.true_positives for sweep in sweeps], axis=0),
        np.sum([sweep.false_positives for sweep in sweeps], axis=0),
        sum(sweep.objects for sweep in sweeps),
    )


def explain(
    truth: Truths, predicted: Predictions, matches: darknet.Matches, threshold: float, iou: float
) -> ImageOutcomes:
    """The outcomes in one image, for detections above `threshold` that were matched at `iou`."""
    counted = (predicted.score > threshold) & (matches.truth_index != darknet.IGNORED)
    correct = counted & matches.true_positive
    false = np.flatnonzero(counted & ~correct)
    false = false[np.argsort(-predicted.score[false], kind="stable")]
    overlap = overlaps(predicted.xyxy[false], truth.xyxy) * ~truth.ignored
    same_class = predicted.class_id[false, None] == truth.class_id
    duplicate = matches.truth_index[false] >= 0
    on_other_class = ~same_class & (overlap > iou) & ~duplicate[:, None]
    near = same_class & (overlap > NEAR_IOU) & ~(duplicate | on_other_class.any(axis=1))[:, None]

    detections = np.full(len(counted), Outcome.NOT_COUNTED, np.int64)
    detections[correct] = Outcome.CORRECT
    detections[false] = np.select(
        [duplicate, on_other_class.any(axis=1), near.any(axis=1)],
        [Outcome.DUPLICATE, Outcome.WRONG_CLASS, Outcome.POOR_BOX],
        Outcome.BACKGROUND,
    )

    # Each line overrides those before it.
    objects = np.full(len(truth.class_id), Outcome.UNDETECTED, np.int64)
    objects[matches.truth_index[matches.true_positive]] = Outcome.LOW_SCORE
    objects[near.any(axis=0)] = Outcome.POOR_BOX
    objects[matches.truth_index[correct]] = Outcome.CORRECT
    objects[truth.ignored] = Outcome.NOT_COUNTED

    named = np.where(objects == Outcome.CORRECT, truth.class_id, NO_CLASS)
    unpaired = np.ones(len(false), np.bool_)
    for row in np.flatnonzero(on_other_class.any(axis=1)):
        if (candidates := overlap[row] * (on_other_class[row] & (named == NO_CLASS))).any():
            chosen = candidates.argmax()
            objects[chosen], named[chosen] = Outcome.WRONG_CLASS, predicted.class_id[false[row]]
            unpaired[row] = False
    spurious = predicted.class_id[false[unpaired]]
    confusion = np.vstack(
        [
            np.column_stack([truth.class_id, named])[~truth.ignored],
            np.column_stack([np.full_like(spurious, NO_CLASS), spurious]),
        ]
    )
    return ImageOutcomes(detections, objects, confusion)
