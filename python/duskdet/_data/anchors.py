"""Anchors: fitting them to a set of boxes, and measuring how well they fit."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from duskdet import _core
from duskdet._errors import DataError
from duskdet._geometry import Floats

_RESTARTS = 8
_MAX_ITERATIONS = 1000
# More boxes than this no longer move the anchors, so a larger set is sampled.
_MAX_BOXES = 20_000


def shape_iou(sizes: Floats, anchors: Floats) -> Floats:
    """The sizes × anchors matrix of IoU with the centres coinciding. Both are rows of width and height."""
    intersection = np.minimum(sizes[:, :1], anchors[:, 0]) * np.minimum(sizes[:, 1:], anchors[:, 1])
    iou: Floats = intersection / (sizes.prod(axis=1)[:, None] + anchors.prod(axis=1) - intersection)
    return iou


def fit_anchors(sizes: Floats, count: int) -> Floats:
    """`count` anchors by rising area: k-means under the distance 1 − IoU, the best of a few seeded starts."""
    distinct = np.unique(sizes, axis=0)
    if len(distinct) < count:
        raise DataError(
            f"the labels hold only {len(distinct)} different box sizes, too few for {count} anchors. "
            "Label more images, or use fewer anchors."
        )
    rng = np.random.default_rng(0)
    sample = sizes if len(sizes) <= _MAX_BOXES else rng.choice(sizes, _MAX_BOXES, replace=False)
    trials = [_k_means(sample, rng.choice(distinct, count, replace=False)) for _ in range(_RESTARTS)]
    best = max(trials, key=lambda anchors: shape_iou(sample, anchors).max(axis=1).mean())
    by_area: Floats = best[np.argsort(best.prod(axis=1))]
    return by_area


def _k_means(sizes: Floats, anchors: Floats) -> Floats:
    clusters = np.full(len(sizes), -1)
    for _ in range(_MAX_ITERATIONS):
        nearest = shape_iou(sizes, anchors).argmax(axis=1)
        if (nearest == clusters).all():
            break
        clusters = nearest
        members = np.bincount(clusters, minlength=len(anchors))[:, None]
        sums = np.stack([np.bincount(clusters, side, len(anchors)) for side in sizes.T], axis=1)
        anchors = np.where(members > 0, sums / np.maximum(members, 1), anchors)
    return anchors


def anchor_unit(model: _core.Model, head: _core.Head) -> Floats:
    """The pixels of the network's input in one unit of a head's anchors. `[region]` counts in cells."""
    if not head.anchors_in_cells:
        return np.ones(2)
    _, rows, columns = model.layer_shapes(model.width, model.height)[head.input_layer]
    return np.array([model.width / columns, model.height / rows])


def has_aligned_assignment(model: _core.Model) -> bool:
    """Task-aligned assignment picks slots by what they predict, whatever their anchors."""
    return model.net.word("assignment", "darknet") == "aligned"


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
    extent: Floats = np.array([model.width, model.height], np.float64)
    if model.letterbox:
        sizes = np.asarray(images, np.float64)
        extent = sizes * (extent / sizes).min(axis=-1, keepdims=True)
    return boxes[:, 3:] * extent


def format_anchors(anchors: Iterable[Sequence[float]], decimals: int) -> str:
    return ", ".join(f"{width:.{decimals}f},{height:.{decimals}f}" for width, height in anchors)
