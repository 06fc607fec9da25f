"""The twelve figures of the COCO detection benchmark."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duskdet._evaluation.metrics.boxes import Curve, Predictions, precision_at, precision_recall_curve
from duskdet._geometry import Flags, Floats, Integers, Truths, areas, overlaps

RECALL_POINTS = 101
RECALLS = np.linspace(0, 1, RECALL_POINTS)  # Rounded as in pycocotools.
DETECTION_LIMIT = 100
"""Per image and class."""
_THRESHOLDS = np.linspace(0.5, 0.95, 10)
SIZES = {"": (0, np.inf), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}
_SIZE_BOUNDS = np.array(list(SIZES.values()))


@dataclass(frozen=True)
class CocoScores:
    figures: dict[str, float | None]
    """None where no object has the size in question."""
    class_ap: list[float | None]
    """Over all ten thresholds. None for a class without objects."""
    curves: list[Curve]
    """Per class, at IoU 0.5."""


@dataclass(frozen=True)
class _Matches:
    """Detections of one class. `true_positive` and `ignored` are sizes × thresholds × detections."""

    score: Floats
    rank: Integers
    """The rank within its own image."""
    true_positive: Flags
    ignored: Flags
    truths: Integers
    """Per size."""


def score(truths: Sequence[Truths], predictions: Sequence[Predictions], classes: int) -> CocoScores:
    by_class: list[list[_Matches]] = [[] for _ in range(classes)]
    for truth, predicted in zip(truths, predictions, strict=True):
        for class_id in np.union1d(truth.class_id, predicted.class_id).tolist():
            by_class[class_id].append(_match(truth, predicted, class_id))

    # NaN marks a class without objects of a size, which the means leave out.
    precision = np.full((len(SIZES), len(_THRESHOLDS), classes), np.nan)
    recall = {limit: precision.copy() for limit in (1, 10, DETECTION_LIMIT)}
    curves = [precision_recall_curve(np.zeros(0, np.bool_), 0)] * classes
    for class_id, images in enumerate(by_class):
        if not images:
            continue
        ranked = _merge(images)
        for size in np.flatnonzero(ranked.truths):
            count = ranked.truths[size]
            for limit, table in recall.items():
                table[size, :, class_id] = (ranked.true_positive[size] & (ranked.rank < limit)).sum(
                    axis=1
                ) / count
            for level, (true_positive, ignored) in enumerate(
                zip(ranked.true_positive[size], ranked.ignored[size], strict=True)
            ):
                curve = precision_recall_curve(true_positive[~ignored], count)
                precision[size, level, class_id] = precision_at(curve, RECALLS).mean()
                if size == level == 0:
                    curves[class_id] = curve

    sized = list(enumerate(SIZES))[1:]
    tables = {
        "AP": precision[0],
        "AP50": precision[0, 0],
        "AP75": precision[0, 5],
        **{f"AP{name}": precision[size] for size, name in sized},
        **{f"AR{limit}": table[0] for limit, table in recall.items()},
        **{f"AR{name}": recall[DETECTION_LIMIT][size] for size, name in sized},
    }
    figures = {name: _mean(table) for name, table in tables.items()}
    return CocoScores(figures, [_mean(column) for column in precision[0].T], curves)


def _mean(values: Floats) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))


def outside_sizes(area: Floats) -> Flags:
    """A row for each of `SIZES`."""
    return (area < _SIZE_BOUNDS[:, :1]) | (area > _SIZE_BOUNDS[:, 1:])


def _match(truth: Truths, predicted: Predictions, class_id: int) -> _Matches:
    """Match one class of one image greedily, at every size and threshold at once."""
    rows = np.flatnonzero(predicted.class_id == class_id)
    rows = rows[np.argsort(-predicted.score[rows], kind="stable")][:DETECTION_LIMIT]
    # Reversed, because of two equal overlaps the benchmark takes the later object and argmax the earlier.
    columns = np.flatnonzero(truth.class_id == class_id)[::-1]
    crowd = truth.ignored[columns]
    truth_ignored = crowd | outside_sizes(truth.area[columns])
    iou = overlaps(predicted.xyxy[rows], truth.xyxy[columns], crowd)

    grid = (len(SIZES), len(_THRESHOLDS))
    true_positive = np.zeros((*grid, len(rows)), np.bool_)
    ignored = np.broadcast_to(outside_sizes(areas(predicted.xyxy[rows]))[:, None], true_positive.shape).copy()
    unmatched = np.ones((*grid, len(columns)), np.bool_)
    for row in np.flatnonzero((iou >= _THRESHOLDS[0]).any(axis=1)):
        eligible = unmatched & (iou[row] >= _THRESHOLDS[:, None])
        # Any counted object is preferred to every uncounted one.
        priority = np.where(eligible, iou[row] + ~truth_ignored[:, None], -1)
        size, level = np.nonzero(eligible.any(axis=2))
        chosen = priority.argmax(axis=2)[size, level]
        unmatched[size, level, chosen] = crowd[chosen]
        ignored[size, level, row] = truth_ignored[size, chosen]
        true_positive[size, level, row] = ~truth_ignored[size, chosen]
    return _Matches(
        predicted.score[rows], np.arange(len(rows)), true_positive, ignored, (~truth_ignored).sum(axis=1)
    )


def _merge(images: Sequence[_Matches]) -> _Matches:
    scores = np.concatenate([image.score for image in images])
    order = np.argsort(-scores, kind="stable")
    return _Matches(
        score=scores[order],
        rank=np.concatenate([image.rank for image in images])[order],
        true_positive=np.concatenate([image.true_positive for image in images], axis=2)[..., order],
        ignored=np.concatenate([image.ignored for image in images], axis=2)[..., order],
        truths=np.sum([image.truths for image in images], axis=0),
    )
