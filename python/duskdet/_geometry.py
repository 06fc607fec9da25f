"""The geometry of boxes that are rows of an array."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Truths:
    """The labelled objects of one image, in pixels."""

    xyxy: Floats
    class_id: Integers
    ignored: Flags
    """Difficult objects and crowds: finding one earns nothing and costs nothing."""
    area: Floats
    """Decides COCO's size class. Its labels give the area of the outline, which is less than the box's."""


def corners(centred: Floats) -> Floats:
    """Rows of cx, cy, w, h as rows of left, top, right, bottom."""
    return np.hstack([centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2])


def areas(xyxy: Floats) -> Floats:
    return (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])


def overlaps(boxes: Floats, truths: Floats, crowd: Flags | None = None) -> Floats:
    """The boxes × truths matrix of IoU. Against a crowd it is the share of the box that lies inside."""
    near = np.maximum(boxes[:, None, :2], truths[None, :, :2])
    far = np.minimum(boxes[:, None, 2:], truths[None, :, 2:])
    common = np.maximum(far - near, 0).prod(axis=2)
    own = areas(boxes)[:, None]
    union = own + areas(truths) - common
    if crowd is not None:
        union = np.where(crowd, own, union)
    shares: Floats = np.divide(common, union, out=np.zeros_like(common), where=union > 0)
    return shares
