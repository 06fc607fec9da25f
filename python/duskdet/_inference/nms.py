"""The engine's non-maximum suppression, for callers that hold the candidates themselves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from duskdet import _core


def suppressed_indices(xyxy: NDArray[Any], scores: NDArray[Any], threshold: float) -> NDArray[np.intp]:
    """Of the boxes that have a score other than 0, those that a better one overlaps too much."""
    present = np.flatnonzero(scores)
    return np.delete(present, _core.non_max_suppression(xyxy[present], scores[present], threshold))
