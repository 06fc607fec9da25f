"""What an evaluation returns."""

from dataclasses import dataclass

from duskdet._evaluation.metrics.boxes import Curve, Roc
from duskdet._io.files import AnyPath, as_path


@dataclass(frozen=True)
class ClassScore:
    name: str
    truths: int
    """How many labelled objects the class has."""
    ap: float | None
    """Average precision by the chosen metric, from 0 to 1. None for a class without objects."""
    true_positives: int
    false_positives: int
    """The two counts are of the detections above the `threshold` of the evaluation."""
    curve: Curve
    """Arrays `recall` and `precision`. In the COCO mode they are at IoU 0.5."""


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The scores of one model on one list of images. Printing it gives the report of `detector map`.

    >>> scores = duskdet.evaluate("obj.data", "yolov4-tiny.cfg", "backup/yolov4-tiny_best.weights")
    >>> scores.map50, [(one.name, one.ap) for one in scores.classes]
    >>> scores.plot("curves.png")
    """

    map50: float
    """Mean average precision at IoU 0.5, from 0 to 1."""
    map: float
    """Mean average precision at the `iou` asked for. In the COCO mode it is over IoU 0.5 to 0.95."""
    classes: list[ClassScore]
    figures: dict[str, float | None]
    """The metric's other figures, by name."""
    roc: Roc | None
    """FDDB's discrete curve, in that mode: arrays `threshold`, `false_positives` and `rate`."""
    images: int
    report: str

    def plot(self, path: AnyPath) -> None:
        """Draw each class's precision against recall, and the ROC if there is one, into a PNG, SVG or PDF."""
        from duskdet._evaluation.plots import plot_curves

        plot_curves(self, as_path(path, "the plot's path"))

    def __str__(self) -> str:
        return self.report

    def __repr__(self) -> str:
        return f"Evaluation(map50={self.map50:.4f}, images={self.images}, classes={len(self.classes)})"
