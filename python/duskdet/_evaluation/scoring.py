"""From detections and ground truth to an `Evaluation` and its report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from duskdet._errors import ArgumentError
from duskdet._evaluation.metrics import coco, darknet
from duskdet._evaluation.metrics.boxes import Predictions, Roc
from duskdet._evaluation.result import ClassScore, Evaluation
from duskdet._geometry import Truths
from duskdet._inference.arguments import check_fraction

Metric = Literal["darknet", "coco", "fddb"]
REPORTED_FALSE_POSITIVES = (20, 50, 100, 200, 1000)
_MAX_POINTS = 100_000


@dataclass(frozen=True)
class MetricSettings:
    metric: Metric = "darknet"
    iou: float = 0.5
    points: int = 0
    threshold: float = 0.25
    """For the counts of true and false positives only."""

    def __post_init__(self) -> None:
        if self.metric not in get_args(Metric):
            raise ArgumentError(f'metric must be "darknet", "coco" or "fddb", not {self.metric!r}.')
        check_fraction(self.iou, "iou")
        check_fraction(self.threshold, "threshold")
        if not (
            isinstance(self.points, int | np.integer) and self.points != 1 and 0 <= self.points <= _MAX_POINTS
        ):
            raise ArgumentError(
                f"points must be 0 for the whole area, or a count such as 11 or 101, not {self.points!r}."
            )
        if self.metric == "coco" and (self.iou != 0.5 or self.points not in (0, coco.RECALL_POINTS)):
            raise ArgumentError(
                "the COCO mode has its own IoU thresholds and recall points: leave those out."
            )


def score_darknet(
    truths: Sequence[Truths],
    predictions: Sequence[Predictions],
    names: Sequence[str],
    settings: MetricSettings,
) -> Evaluation:
    ranking = darknet.rank(truths, predictions, len(names), settings.iou)
    classes = _class_scores(ranking, names, settings)
    mean = sum(one.ap or 0 for one in classes) / len(names)
    true, false = sum(one.true_positives for one in classes), sum(one.false_positives for one in classes)
    objects = int(ranking.truths.sum())
    precision, recall = true / max(true + false, 1), true / max(objects, 1)
    f1 = 2 * true / max(true + false + objects, 1)
    mean_iou = float(ranking.iou[ranking.true_positive & (ranking.score > settings.threshold)].sum()) / max(
        true + false, 1
    )

    interpolation = (
        f"{settings.points} Recall-points" if settings.points else "Area-Under-Curve for each unique Recall"
    )
    counted = f" for conf_thresh = {settings.threshold:.2f},"
    # Scripts parse these lines, so they are Darknet's to the last space.
    lines = [
        f" detections_count = {len(ranking.score)}, unique_truth_count = {objects}  ",
        *(
            f"class_id = {k}, name = {one.name}, ap = {(one.ap or 0) * 100:.2f}%   \t "
            f"(TP = {one.true_positives}, FP = {one.false_positives}) "
            for k, one in enumerate(classes)
        ),
        *_note_on_empty_classes(classes, "counted in the mean as 0"),
        "",
        f"{counted} precision = {precision:.2f}, recall = {recall:.2f}, F1-score = {f1:.2f} ",
        f"{counted} TP = {true}, FP = {false}, FN = {objects - true}, average IoU = {mean_iou * 100:.2f} % ",
        "",
        f" IoU threshold = {settings.iou * 100:.0f} %, used {interpolation} ",
        f" mean average precision (mAP@{settings.iou:.2f}) = {mean:.6f}, or {mean * 100:.2f} % ",
    ]
    return Evaluation(
        map50=mean
        if settings.iou == 0.5
        else score_darknet(truths, predictions, names, replace(settings, iou=0.5)).map,
        map=mean,
        classes=classes,
        figures={"precision": precision, "recall": recall, "F1": f1, "IoU": mean_iou},
        roc=None,
        images=len(truths),
        report="\n".join(lines),
    )


def score_coco(
    truths: Sequence[Truths],
    predictions: Sequence[Predictions],
    names: Sequence[str],
    settings: MetricSettings,
) -> Evaluation:
    scores = coco.score(truths, predictions, len(names))
    counts = _class_scores(darknet.rank(truths, predictions, len(names), settings.iou), names, settings)
    classes = [
        replace(one, ap=ap, curve=curve)
        for one, ap, curve in zip(counts, scores.class_ap, scores.curves, strict=True)
    ]
    lines = [
        *(
            f"class_id = {k}, name = {one.name}, ap = {one.ap:.2%}"
            for k, one in enumerate(classes)
            if one.truths
        ),
        *_note_on_empty_classes(classes, "left out of the means"),
        "",
        f" COCO: IoU 0.50 to 0.95 by 0.05, {coco.RECALL_POINTS} recall points, boxes clipped to the image",
        *(
            f" {name:8} = {'no objects of this size' if value is None else f'{value:.4f}'}"
            for name, value in scores.figures.items()
        ),
    ]
    map50, mean = scores.figures["AP50"] or 0, scores.figures["AP"] or 0
    return Evaluation(map50, mean, classes, scores.figures, None, len(truths), "\n".join(lines))


def with_roc(evaluation: Evaluation, roc: Roc) -> Evaluation:
    rates = {count: roc.rate_at(count) for count in REPORTED_FALSE_POSITIVES}
    lines = [
        evaluation.report,
        "",
        " FDDB discrete score: boxes matched one to one with ellipses, at a pixel IoU above 0.5",
        *(f" rate at {count:4} false positives = {rate:.4f}" for count, rate in rates.items()),
    ]
    figures = evaluation.figures | {f"rate@{count}": rate for count, rate in rates.items()}
    return replace(evaluation, roc=roc, figures=figures, report="\n".join(lines))


def _class_scores(
    ranking: darknet.Ranking, names: Sequence[str], settings: MetricSettings
) -> list[ClassScore]:
    confident = ranking.score > settings.threshold
    true, false = (
        np.bincount(ranking.class_id[confident & chosen], minlength=len(names)).tolist()
        for chosen in (ranking.true_positive, ~ranking.true_positive)
    )
    return [
        ClassScore(
            name, count, curve.average_precision(settings.points) if count else None, true[k], false[k], curve
        )
        for k, (name, count, curve) in enumerate(
            zip(names, ranking.truths.tolist(), ranking.curves(), strict=True)
        )
    ]


def _note_on_empty_classes(classes: Sequence[ClassScore], treatment: str) -> list[str]:
    empty = [one.name for one in classes if not one.truths]
    return [f" No ground truth, and {treatment}: {', '.join(empty)}"] if empty else []
