"""What every metric takes and gives."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from duskdet._geometry import Flags, Floats, Integers


@dataclass(frozen=True)
class Predictions:
    """The detections in one image, in pixels, not clipped."""

    xyxy: Floats
    class_id: Integers
    score: Floats


@dataclass(frozen=True)
class Curve:
    """Precision against recall, by falling score."""

    recall: Floats
    precision: Floats

    def average_precision(self, points: int) -> float:
        """The mean precision at `points` evenly spaced recalls; with 0 points, the area under the curve."""
        if points == 0:
            return float(np.diff(self.recall, prepend=0) @ self.precision)
        # A quotient, as recalls are: with np.linspace, 3 objects of 10 would fall short of 0.3.
        return float(precision_at(self, np.arange(points) / (points - 1)).mean())


@dataclass(frozen=True)
class Roc:
    """The share of objects found against the count of false positives, by falling threshold."""

    threshold: Floats
    false_positives: Integers
    rate: Floats

    def rate_at(self, false_positives: int) -> float:
        """The best rate that costs at most so many false positives."""
        return float(self.rate[self.false_positives <= false_positives].max(initial=0))


def precision_at(curve: Curve, recalls: NDArray[np.floating]) -> Floats:
    """0 at a recall that is never reached."""
    precision: Floats = np.append(curve.precision, 0)
    return precision[np.searchsorted(curve.recall, recalls)]


def precision_recall_curve(true_positive: Flags, truths: int) -> Curve:
    """The curve of ranked detections. Each precision is the best at that recall or beyond."""
    found = np.cumsum(true_positive)
    precision = found / np.arange(1, len(true_positive) + 1)
    return Curve(found / max(truths, 1), np.maximum.accumulate(precision[::-1])[::-1])
