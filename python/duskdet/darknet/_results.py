"""darknet.py's helpers for lists of (name, confidence, box)."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from duskdet._detections import is_hidden
from duskdet._errors import ArgumentError
from duskdet._geometry import corners, overlaps
from duskdet._image.drawing import Colour, class_colour, draw_outline, draw_text
from duskdet._image.pixels import Pixels
from duskdet._io.terminal import printable
from duskdet.darknet._candidates import DETECTION

Box: TypeAlias = tuple[float, float, float, float]
"""Centre and size."""
Name = TypeVar("Name", str, bytes)
Result = TypeVar("Result", bound=Sequence[Any])

_TEXT_SIZE, _TEXT_GAP = 14, 2


def class_colors(names: Iterable[Name]) -> dict[Name, Colour]:
    """A colour for each name, the same in every run."""
    return {name: class_colour(index) for index, name in enumerate(names)}


def bbox2points(bbox: Sequence[float]) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of a box given by its centre and size."""
    x, y, width, height = map(float, bbox)
    return round(x - width / 2), round(y - height / 2), round(x + width / 2), round(y + height / 2)


def remove_negatives(
    detections: Sequence[DETECTION], class_names: Sequence[Name], num: int
) -> list[tuple[Name, float, Box]]:
    """(name, score, box) for each box and class that has a score."""
    return [
        (name, score, (one.bbox.x, one.bbox.y, one.bbox.w, one.bbox.h))
        for one in detections[:num]
        for name, score in zip(class_names, one.prob, strict=False)
        if score > 0
    ]


def remove_negatives_faster(
    detections: Sequence[DETECTION], class_names: Sequence[Name], num: int
) -> list[tuple[Name, float, Box]]:
    """As `remove_negatives`, for the best class of each box only."""
    return [
        (class_names[best], one.prob[best], (one.bbox.x, one.bbox.y, one.bbox.w, one.bbox.h))
        for one in detections[:num]
        if (best := one.best_class_idx) >= 0 and one.prob[best] > 0
    ]


def non_max_suppression_fast(detections: Sequence[Result], overlap_thresh: float) -> list[Result]:
    """From the lowest box up, drop each of which a kept one covers more than `overlap_thresh`.

    Each detection ends with its box. As in Darknet, scores and classes play no part.
    """
    xyxy = corners(np.array([one[-1] for one in detections], np.float64).reshape(-1, 4))
    xyxy[:, 2:] += 1  # Darknet counts both edges as pixels of the box.
    kept: list[int] = []
    for index in np.argsort(xyxy[:, 3], kind="stable")[::-1].tolist():
        covered = overlaps(xyxy[[index]], xyxy[kept], crowd=np.ones(len(kept), bool))
        if not (covered > overlap_thresh).any():
            kept.append(index)
    return [detections[index] for index in kept]


def _as_text(name: object) -> str:
    return name.decode("utf-8", "replace") if isinstance(name, bytes) else str(name)


def decode_detection(detections: Iterable[tuple[Any, float, Box]]) -> list[tuple[str, str, Box]]:
    """The same list with each score as the text of a percentage."""
    return [(str(name), str(round(score * 100, 2)), box) for name, score, box in detections]


def print_detections(detections: Iterable[tuple[str, Any, Box]], coordinates: bool = False) -> None:
    """As in Darknet, what is printed as `left_x` and `top_y` is the centre."""
    print("\nObjects:")
    for name, confidence, (x, y, width, height) in detections:
        where = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {width:.0f}   height:  {height:.0f})"
        print(printable(f"{name}: {confidence}%{where if coordinates else ''}"))


def draw_boxes(
    detections: Iterable[tuple[Name, Any, Box]], image: Pixels, colors: Mapping[Name, Colour]
) -> Pixels:
    """Draw on an H×W×3 uint8 array in place, and return it. `dont_show` classes are left out."""
    if not (isinstance(image, np.ndarray) and image.shape[2:] == (3,) and image.flags.writeable):
        raise ArgumentError("draw_boxes draws on a writable H×W×3 uint8 array.")
    for name, confidence, box in detections:
        if is_hidden(_as_text(name)):
            continue
        left, top, right, bottom = bbox2points(box)
        draw_outline(image, (left, top, right + 1, bottom + 1), colors[name], 1)
        label = f"{_as_text(name)} [{float(confidence):.2f}]"
        draw_text(image, label, _TEXT_SIZE, left, top - _TEXT_GAP, colors[name])
    return image
