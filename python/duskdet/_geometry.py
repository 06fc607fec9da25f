"""The geometry of boxes that are rows of an array."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
_Real = TypeVar("_Real", np.float32, np.float64)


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


def areas(xyxy: NDArray[_Real]) -> NDArray[_Real]:
    sides = np.maximum(xyxy[..., 2:4] - xyxy[..., :2], 0)
    product: NDArray[_Real] = sides[..., 0] * sides[..., 1]
    return product


def intersections(first: NDArray[_Real], second: NDArray[_Real]) -> NDArray[_Real]:
    near, far = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    return np.concatenate([near, far], axis=-1)


def ious(first: NDArray[_Real], second: NDArray[_Real], crowd: Flags | None = None) -> NDArray[_Real]:
    """Pair by pair, with broadcasting. Against a crowd it is the share of the first box that lies inside."""
    common, own = areas(intersections(first, second)), areas(first)
    union = own + areas(second) - common
    if crowd is not None:
        union = np.where(crowd, own, union)
    shares: NDArray[_Real] = np.divide(common, union, out=np.zeros_like(common), where=union > 0)
    return shares


def overlaps(boxes: Floats, truths: Floats, crowd: Flags | None = None) -> Floats:
    """The boxes × truths matrix of IoU."""
    return ious(boxes[:, None], truths[None], crowd)
