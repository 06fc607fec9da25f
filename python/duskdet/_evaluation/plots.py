"""Precision–recall and ROC plots."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from duskdet._evaluation.metrics.boxes import Roc
from duskdet._evaluation.result import ClassScore, Evaluation
from duskdet._image.figures import literal, save_figure

_NAMED_CLASSES = 10
_MAX_FALSE_POSITIVES = 500


def plot_curves(evaluation: Evaluation, path: Path) -> None:
    panels = 2 if evaluation.roc else 1
    figure = Figure(figsize=(6.5 * panels, 5), layout="constrained")
    _plot_precision(figure.add_subplot(1, panels, 1), evaluation.classes)
    if evaluation.roc:
        _plot_roc(figure.add_subplot(1, panels, 2), evaluation.roc)
    figure.suptitle(f"mAP@0.5 {evaluation.map50:.2%} on {evaluation.images:,} images")
    save_figure(figure, path)


def _plot_precision(axes: Axes, classes: list[ClassScore]) -> None:
    """The commonest classes get a colour and a name, and the others are grey."""
    present = sorted((one for one in classes if one.truths), key=lambda one: -one.truths)
    named, others = present[:_NAMED_CLASSES], present[_NAMED_CLASSES:]
    for one in others:
        axes.step(one.curve.recall, one.curve.precision, color="0.85", linewidth=0.8)
    lines = [axes.step(one.curve.recall, one.curve.precision)[0] for one in named]
    axes.legend(lines, [f"{literal(one.name)}  {one.ap:.1%}" for one in named], loc="lower left")
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.01))
    axes.grid(alpha=0.3)


def _plot_roc(axes: Axes, roc: Roc) -> None:
    axes.step(roc.false_positives, roc.rate, where="post")
    axes.set(xlabel="false positives", ylabel="share of faces found", ylim=(0, 1.01))
    axes.set_xlim(0, min(_MAX_FALSE_POSITIVES, max(1, int(roc.false_positives.max(initial=0)))))
    axes.grid(alpha=0.3)
