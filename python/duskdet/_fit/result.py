"""What `fit` returns."""

from dataclasses import dataclass
from pathlib import Path

from duskdet._evaluation.result import Evaluation


@dataclass(frozen=True)
class FitResult:
    """A trained model and its scores."""

    folder: Path
    """The model folder, for `Detector.load`."""
    cfg: Path
    weights: Path
    names: Path
    evaluation: Evaluation
    """By COCO's metric, on the validation images: `map` is AP and `map50` is AP50."""
    best_threshold: float | None
    """The score threshold with the highest F1 on those images. None if nothing is found above 0.01."""
    report: Path
    """The page that shows the model's errors."""
