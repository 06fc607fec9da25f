"""What a report says. These classes are the layout of report.json, and the page is drawn from them alone."""

from dataclasses import dataclass

FORMAT = "duskdet-report"
VERSION = 1
"""Keys may be added within a version. Removing one, or changing its meaning, takes a new version."""


@dataclass(frozen=True)
class Conditions:
    data: str
    cfg: str
    weights: str
    width: int
    height: int
    letterbox: bool
    precision: str
    metric: str
    match_iou: float
    score_floor: float
    nms: float
    """These two are of the boxes whose errors are counted."""


@dataclass(frozen=True)
class Counts:
    """At the report's `threshold`."""

    true_positives: int
    false_positives: int
    false_negatives: int

    @property
    def objects(self) -> int:
        return self.true_positives + self.false_negatives

    @property
    def detections(self) -> int:
        return self.true_positives + self.false_positives

    @property
    def errors(self) -> int:
        return self.false_positives + self.false_negatives


@dataclass(frozen=True)
class Totals(Counts):
    precision: float | None
    recall: float | None
    f1: float


@dataclass(frozen=True)
class ClassRow(Totals):
    id: int
    name: str
    ap: float | None
    ap50: float | None
    darknet_ap: float | None
    best_threshold: float | None
    precision_by_recall: list[float]
    """At IoU 0.5, for the recalls 0, 0.01, ... 1. Empty for a class without objects."""


@dataclass(frozen=True)
class SizeRow:
    name: str
    objects: int
    ap: float | None
    recall: float | None


@dataclass(frozen=True)
class ThresholdCurves:
    threshold: list[float]
    precision: list[float | None]
    recall: list[float | None]
    f1: list[float]


@dataclass(frozen=True)
class ConfusionCell:
    truth: int | None
    predicted: int | None
    count: int


@dataclass(frozen=True)
class Series:
    iteration: list[int]
    value: list[float]


@dataclass(frozen=True)
class TrainingCurves:
    file: str
    average_loss: Series
    learning_rate: Series
    map50: Series


@dataclass(frozen=True)
class ImageRow(Counts):
    file: str


@dataclass(frozen=True)
class Box:
    class_id: int
    xyxy: list[float]
    outcome: str
    score: float | None
    """None for a labelled object."""


@dataclass(frozen=True)
class WorstImage:
    index: int
    """Its place in `images`."""
    width: int
    height: int
    truths: list[Box]
    predictions: list[Box]


@dataclass(frozen=True)
class Content:
    conditions: Conditions
    coco: dict[str, float | None]
    darknet_map: float | None
    fddb: dict[str, float | None]
    best_threshold: float | None
    threshold: float
    """The best one, or the default if nothing is found at any."""
    totals: Totals
    false_positives: dict[str, int]
    false_negatives: dict[str, int]
    """Both by cause."""
    by_threshold: ThresholdCurves
    classes: list[ClassRow]
    sizes: list[SizeRow]
    confusion: list[ConfusionCell]
    """The cells that are not zero."""
    training: TrainingCurves | None
    images: list[ImageRow]
    worst_images: list[WorstImage]
