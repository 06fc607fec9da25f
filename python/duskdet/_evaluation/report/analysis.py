"""From a validation run to the content of its report."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from duskdet._evaluation.metrics import coco, darknet, errors
from duskdet._evaluation.metrics.boxes import precision_at
from duskdet._evaluation.metrics.errors import ImageOutcomes, Outcome, Sweep
from duskdet._evaluation.report.content import (
    Box,
    ClassRow,
    Conditions,
    ConfusionCell,
    Content,
    ImageRow,
    SizeRow,
    ThresholdCurves,
    Totals,
    TrainingCurves,
    WorstImage,
)
from duskdet._evaluation.result import ClassScore, Evaluation
from duskdet._evaluation.scoring import MetricSettings, score_coco
from duskdet._evaluation.validation import ValidationRun
from duskdet._geometry import Floats, Integers

WORST_IMAGES = 12


def analyse(run: ValidationRun, conditions: Conditions, training: TrainingCurves | None) -> Content:
    is_coco, iou = run.settings.metric == "coco", run.settings.iou
    names = [one.name for one in run.evaluation.classes]
    pairs = list(zip(run.truths, run.predictions, strict=True))
    matches = [darknet.match(*pair, iou, crowds=is_coco) for pair in pairs]
    sweeps = errors.sweep_by_class(darknet.rank_matches(run.truths, run.predictions, matches, len(names)))
    overall = errors.pooled(sweeps)
    threshold = overall.best_threshold() or MetricSettings().threshold
    outcomes = [errors.explain(*pair, one, threshold, iou) for pair, one in zip(pairs, matches, strict=True)]

    by_coco = run.evaluation
    if not is_coco:
        clipped = [result.clipped() for result in run.results]
        by_coco = score_coco(run.truths, clipped, names, MetricSettings("coco"))
    folder = Path(conditions.data).absolute().parent
    images = [_image_row(*pair, folder) for pair in zip(run.images, outcomes, strict=True)]
    return Content(
        conditions=conditions,
        coco=by_coco.figures,
        darknet_map=None if is_coco else run.evaluation.map,
        fddb={name: rate for name, rate in run.evaluation.figures.items() if name.startswith("rate@")},
        best_threshold=overall.best_threshold(),
        threshold=threshold,
        totals=_totals(overall, threshold),
        false_positives=_count_causes([one.detections for one in outcomes], errors.FALSE_POSITIVES),
        false_negatives=_count_causes([one.objects for one in outcomes], errors.FALSE_NEGATIVES),
        by_threshold=ThresholdCurves(
            errors.THRESHOLDS.tolist(),
            _nan_as_none(overall.precision),
            _nan_as_none(overall.recall),
            overall.f1.tolist(),
        ),
        classes=[
            _class_row(k, sweeps[k], threshold, by_coco.classes[k], None if is_coco else own.ap)
            for k, own in enumerate(run.evaluation.classes)
        ],
        sizes=_size_rows(run, outcomes, by_coco),
        confusion=_confusion_cells(outcomes),
        training=training,
        images=images,
        worst_images=[_worst_image(run, index, outcomes[index]) for index in _worst_indices(images)],
    )


def _nan_as_none(values: Floats) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]


def _totals(sweep: Sweep, threshold: float) -> Totals:
    at = int(np.searchsorted(errors.THRESHOLDS, threshold))
    true, false = int(sweep.true_positives[at]), int(sweep.false_positives[at])
    precision, recall = _nan_as_none(np.array([sweep.precision[at], sweep.recall[at]]))
    return Totals(true, false, sweep.objects - true, precision, recall, float(sweep.f1[at]))


def _count_causes(outcomes: Sequence[Integers], causes: Sequence[Outcome]) -> dict[str, int]:
    counts = np.bincount(np.concatenate(outcomes), minlength=len(Outcome))
    return {cause.name.lower(): int(counts[cause]) for cause in causes}


def _class_row(
    class_id: int, sweep: Sweep, threshold: float, by_coco: ClassScore, darknet_ap: float | None
) -> ClassRow:
    precision = precision_at(by_coco.curve, coco.RECALLS)
    return ClassRow(
        **vars(_totals(sweep, threshold)),
        id=class_id,
        name=by_coco.name,
        ap=by_coco.ap,
        ap50=float(precision.mean()) if sweep.objects else None,
        darknet_ap=darknet_ap,
        best_threshold=sweep.best_threshold(),
        precision_by_recall=precision.round(4).tolist() if sweep.objects else [],
    )


def _size_rows(run: ValidationRun, outcomes: Sequence[ImageOutcomes], by_coco: Evaluation) -> list[SizeRow]:
    objects = np.concatenate([one.objects for one in outcomes])
    outside = coco.outside_sizes(np.concatenate([truth.area for truth in run.truths]))
    rows = []
    for name, excluded in list(zip(coco.SIZES, outside, strict=True))[1:]:
        found = objects[~excluded & (objects != Outcome.NOT_COUNTED)] == Outcome.CORRECT
        recall = float(found.mean()) if len(found) else None
        rows.append(SizeRow(name, len(found), by_coco.figures[f"AP{name}"], recall))
    return rows


def _confusion_cells(outcomes: Sequence[ImageOutcomes]) -> list[ConfusionCell]:
    cells, counts = np.unique(np.vstack([one.confusion for one in outcomes]), axis=0, return_counts=True)
    classes = [[None if k == errors.NO_CLASS else k for k in cell] for cell in cells.tolist()]
    return [
        ConfusionCell(truth, predicted, count)
        for (truth, predicted), count in zip(classes, counts.tolist(), strict=True)
    ]


def _image_row(image: Path, outcomes: ImageOutcomes, folder: Path) -> ImageRow:
    path = image.absolute()
    return ImageRow(
        true_positives=int((outcomes.objects == Outcome.CORRECT).sum()),
        false_positives=int((outcomes.detections > Outcome.CORRECT).sum()),
        false_negatives=int((outcomes.objects > Outcome.CORRECT).sum()),
        file=str(path.relative_to(folder) if path.is_relative_to(folder) else path),
    )


def _worst_indices(images: Sequence[ImageRow]) -> list[int]:
    """Those with the most errors, and among equals the fewest objects found."""
    faulty = [index for index, image in enumerate(images) if image.errors]
    return sorted(faulty, key=lambda k: (-images[k].errors, images[k].true_positives))[:WORST_IMAGES]


def _worst_image(run: ValidationRun, index: int, outcomes: ImageOutcomes) -> WorstImage:
    truth, predicted = run.truths[index], run.predictions[index]

    def box(class_id: int, xyxy: Floats, outcome: int, score: float | None = None) -> Box:
        return Box(int(class_id), xyxy.round(1).tolist(), Outcome(outcome).name.lower(), score)

    return WorstImage(
        index,
        *run.results[index].size,
        truths=[box(*row) for row in zip(truth.class_id, truth.xyxy, outcomes.objects, strict=True)],
        predictions=[
            box(predicted.class_id[k], predicted.xyxy[k], outcomes.detections[k], float(predicted.score[k]))
            for k in np.flatnonzero(outcomes.detections != Outcome.NOT_COUNTED)
        ],
    )
