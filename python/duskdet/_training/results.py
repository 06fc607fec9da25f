"""What a run tells its caller."""

from dataclasses import dataclass
from pathlib import Path

from duskdet._evaluation.result import Evaluation


@dataclass(frozen=True)
class Step:
    """One finished iteration, as `on_step` gets it."""

    iteration: int
    max_batches: int
    loss: float
    average_loss: float
    rate: float
    images: int
    """How many the model has seen in all."""
    seconds: float
    """How long this iteration took."""
    seconds_left: float
    evaluation: Evaluation | None
    """The scores on the `valid` list, at the iterations where they are measured."""


@dataclass(frozen=True)
class Training:
    """A finished run."""

    weights: Path
    """The final weights."""
    map50: float | None
    """Their mAP@0.5 on the `valid` list, with `evaluate=True`."""
    best_weights: Path | None
    """The weights that had the highest mAP@0.5, if any was measured and they are in the backup folder."""
    best_map50: float | None
    images_per_second: float
    """From the first step to the last, with all saving and evaluation between them."""
    peak_bytes: int
    """The most device memory that the trainer held, its cached images included."""
