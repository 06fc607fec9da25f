"""The twelve figures of the COCO detection benchmark."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duskdet._evaluation.metrics.boxes import Curve, Guesses, curve_of_hits, mean_precision_at
from duskdet._geometry import Flags, Floats, Integers, Truths, areas, overlaps

RECALL_POINTS = 101
_RECALLS = np.linspace(0, 1, RECALL_POINTS)  # Rounded as in pycocotools.
DETECTION_LIMIT = 100
"""Per image and class."""
_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_SIZES = {"": (0, np.inf), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}
_SIZE_BOUNDS = np.array(list(_SIZES.values()))


@dataclass(frozen=True)
class CocoScores:
    figures: dict[str, float | None]
    """None where no object has the size in question."""
    class_ap: list[float | None]
    """Over all ten thresholds. None for a class without objects."""
    curves: list[Curve]
    """Per class, at IoU 0.5."""


@dataclass(frozen=True)
class _Verdicts:
    """Detections of one class. `hit` and `excused` are sizes × thresholds × detections."""

    score: Floats
    place: Integers
    """The rank within its own image."""
    hit: Flags
    excused: Flags
    truths: Integers
    """Per size."""


def score(truths: Sequence[Truths], guesses: Sequence[Guesses], classes: int) -> CocoScores:
    by_class: list[list[_Verdicts]] = [[] for _ in range(classes)]
    for truth, guess in zip(truths, guesses, strict=True):
        for class_id in np.union1d(truth.class_id, guess.class_id).tolist():
            by_class[class_id].append(_judge(truth, guess, class_id))

    # NaN marks a class without objects of a size, which the means leave out.
    precision = np.full((len(_SIZES), len(_THRESHOLDS), classes), np.nan)
    recall = {limit: precision.copy() for limit in (1, 10, DETECTION_LIMIT)}
    curves = [curve_of_hits(np.zeros(0, np.bool_), 0)] * classes
    for class_id, images in enumerate(by_class):
        if not images:
            continue
        ranked = _merge(images)
        for size in np.flatnonzero(ranked.truths):
            count = ranked.truths[size]
            for limit, table in recall.items():
                table[size, :, class_id] = (ranked.hit[size] & (ranked.place < limit)).sum(axis=1) / count
            for level, (hit, excused) in enumerate(zip(ranked.hit[size], ranked.excused[size], strict=True)):
                curve = curve_of_hits(hit[~excused], count)
                precision[size, level, class_id] = mean_precision_at(curve, _RECALLS)
                if size == level == 0:
                    curves[class_id] = curve

    sized = list(enumerate(_SIZES))[1:]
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


def _outside_sizes(area: Floats) -> Flags:
    return (area < _SIZE_BOUNDS[:, :1]) | (area > _SIZE_BOUNDS[:, 1:])


def _judge(truth: Truths, guess: Guesses, class_id: int) -> _Verdicts:
    """Match one class of one image greedily, at every size and threshold at once."""
    rows = np.flatnonzero(guess.class_id == class_id)
    rows = rows[np.argsort(-guess.score[rows], kind="stable")][:DETECTION_LIMIT]
    # Reversed, because of two equal overlaps the benchmark takes the later object and argmax the earlier.
    columns = np.flatnonzero(truth.class_id == class_id)[::-1]
    crowd = truth.ignored[columns]
    uncounted = crowd | _outside_sizes(truth.area[columns])
    iou = overlaps(guess.xyxy[rows], truth.xyxy[columns], crowd)

    grid = (len(_SIZES), len(_THRESHOLDS))
    hit = np.zeros((*grid, len(rows)), np.bool_)
    excused = np.broadcast_to(_outside_sizes(areas(guess.xyxy[rows]))[:, None], hit.shape).copy()
    free = np.ones((*grid, len(columns)), np.bool_)
    for row in np.flatnonzero((iou >= _THRESHOLDS[0]).any(axis=1)):
        eligible = free & (iou[row] >= _THRESHOLDS[:, None])
        # Any counted object is preferred to every uncounted one.
        merit = np.where(eligible, iou[row] + ~uncounted[:, None], -1)
        size, level = np.nonzero(eligible.any(axis=2))
        chosen = merit.argmax(axis=2)[size, level]
        free[size, level, chosen] = crowd[chosen]
        excused[size, level, row] = uncounted[size, chosen]
        hit[size, level, row] = ~uncounted[size, chosen]
    return _Verdicts(guess.score[rows], np.arange(len(rows)), hit, excused, (~uncounted).sum(axis=1))


def _merge(images: Sequence[_Verdicts]) -> _Verdicts:
    scores = np.concatenate([image.score for image in images])
    order = np.argsort(-scores, kind="stable")
    return _Verdicts(
        score=scores[order],
        place=np.concatenate([image.place for image in images])[order],
        hit=np.concatenate([image.hit for image in images], axis=2)[..., order],
        excused=np.concatenate([image.excused for image in images], axis=2)[..., order],
        truths=np.sum([image.truths for image in images], axis=0),
    )
