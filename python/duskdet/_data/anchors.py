"""Anchors: fitting them to a set of boxes, and measuring how well they fit."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from duskdet import _core
from duskdet._errors import DataError
from duskdet._geometry import Floats

_STARTS = 8
_ROUNDS = 1000
# More boxes than this no longer move the anchors, so a larger set is sampled.
_MOST_BOXES = 20_000


def shape_overlaps(sizes: Floats, anchors: Floats) -> Floats:
    """The sizes × anchors matrix of IoU with the centres coinciding. Both are rows of width and height."""
    common = np.minimum(sizes[:, :1], anchors[:, 0]) * np.minimum(sizes[:, 1:], anchors[:, 1])
    overlap: Floats = common / (sizes.prod(axis=1)[:, None] + anchors.prod(axis=1) - common)
    return overlap


def fit_anchors(sizes: Floats, count: int) -> Floats:
    """`count` anchors by rising area: k-means under the distance 1 − IoU, the best of a few seeded starts."""
    distinct = np.unique(sizes, axis=0)
    if len(distinct) < count:
        raise DataError(
            f"the labels hold only {len(distinct)} different box sizes, too few for {count} anchors. "
            "Label more images, or use fewer anchors."
        )
    rng = np.random.default_rng(0)
    sample = sizes if len(sizes) <= _MOST_BOXES else rng.choice(sizes, _MOST_BOXES, replace=False)
    trials = [_settle(sample, rng.choice(distinct, count, replace=False)) for _ in range(_STARTS)]
    best = max(trials, key=lambda anchors: shape_overlaps(sample, anchors).max(axis=1).mean())
    return best[np.argsort(best.prod(axis=1))]


def _settle(sizes: Floats, anchors: Floats) -> Floats:
    owners = np.full(len(sizes), -1)
    for _ in range(_ROUNDS):
        nearest = shape_overlaps(sizes, anchors).argmax(axis=1)
        if (nearest == owners).all():
            break
        owners = nearest
        members = np.bincount(owners, minlength=len(anchors))[:, None]
        sums = np.stack([np.bincount(owners, side, len(anchors)) for side in sizes.T], axis=1)
        anchors = np.where(members > 0, sums / np.maximum(members, 1), anchors)
    return anchors


def anchor_unit(model: _core.Model, head: _core.Head) -> Floats:
    """The pixels of the network's input in one unit of a head's anchors. `[region]` counts in cells."""
    if head.kind != "region":
        return np.ones(2)
    _, rows, columns = model.layer_shapes(model.width, model.height)[head.input_layer]
    return np.array([model.width / columns, model.height / rows])


def anchors_in_use(model: _core.Model) -> Floats:
    """The distinct anchors that the heads' masks select, in pixels of the network's input."""
    used = [
        head.anchors[index] * anchor_unit(model, head)
        for head in model.heads
        if head.anchors
        for index in head.mask
    ]
    return np.unique(np.reshape(used, (-1, 2)), axis=0)


def sizes_at_input(boxes: Floats, images: ArrayLike, model: _core.Model) -> Floats:
    """The boxes' sizes in pixels of the network's input. `images` is one image size, or one per box."""
    extent = np.array([model.width, model.height], np.float64)
    if model.letterbox:
        extent = np.multiply(images, np.divide(extent, images).min(axis=-1, keepdims=True))
    return boxes[:, 3:] * extent


def format_anchors(anchors: Iterable[Sequence[float]], decimals: int) -> str:
    return ", ".join(f"{width:.{decimals}f},{height:.{decimals}f}" for width, height in anchors)
