"""Non-maximum suppression for the drop-ins, whose callers hold the candidates themselves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from duskdet._geometry import areas


def survivors(edges: NDArray[Any], scores: NDArray[Any], threshold: float) -> list[int]:
    """The numbers of the boxes that no better survivor overlaps by an IoU above `threshold`, best first.

    `edges` is N×4: left, top, right and bottom.
    """
    edges = np.asarray(edges, np.float64)
    sizes = areas(edges)
    remaining, kept = np.argsort(-scores, kind="stable"), []
    while remaining.size:
        best, remaining = int(remaining[0]), remaining[1:]
        kept.append(best)
        others = edges[remaining]
        sides = np.minimum(others[:, 2:], edges[best, 2:]) - np.maximum(others[:, :2], edges[best, :2])
        common = sides.clip(0).prod(axis=1)
        remaining = remaining[common <= threshold * (sizes[best] + sizes[remaining] - common)]
    return kept


def losers(edges: NDArray[Any], scores: NDArray[Any], threshold: float) -> NDArray[np.intp]:
    """The numbers of the boxes that have a score other than 0, and do not survive."""
    present = np.flatnonzero(scores)
    return np.delete(present, survivors(edges[present], scores[present], threshold))
