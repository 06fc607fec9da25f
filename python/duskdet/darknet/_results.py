"""darknet.py's helpers for lists of (name, confidence, box)."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from duskdet._errors import ArgumentError
from duskdet._image.drawing import Colour, class_colour, draw_outline, draw_text
from duskdet._image.loading import Pixels
from duskdet._io.terminal import printable
from duskdet.darknet._candidates import DETECTION

Box: TypeAlias = tuple[float, float, float, float]
"""Centre and size."""
Name = TypeVar("Name", str, bytes)

_TEXT_SIZE, _TEXT_GAP = 14, 2


def class_colors(names: Iterable[str]) -> dict[str, Colour]:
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
    detections: Iterable[tuple[str, Any, Box]], image: Pixels, colors: Mapping[str, Colour]
) -> Pixels:
    """Draw on an H×W×3 uint8 array in place, and return it."""
    if not (isinstance(image, np.ndarray) and image.shape[2:] == (3,) and image.flags.writeable):
        raise ArgumentError("draw_boxes draws on a writable H×W×3 uint8 array.")
    for name, confidence, box in detections:
        left, top, right, bottom = bbox2points(box)
        draw_outline(image, (left, top, right + 1, bottom + 1), colors[name], 1)
        draw_text(image, f"{name} [{float(confidence):.2f}]", _TEXT_SIZE, left, top - _TEXT_GAP, colors[name])
    return image
