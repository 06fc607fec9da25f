"""Darknet's printed lines, label files and JSON, character for character, as scripts parse them.

Boxes are not clipped here, and a class whose name starts with `dont_show` is left out as Darknet leaves it.
"""

import json
import math
from collections.abc import Iterable
from typing import NamedTuple

from duskdet import _core
from duskdet._detections import Detections, is_hidden

PROMPT = "Enter Image Path: "

_LAYER_TYPE_NUMBERS = {"detection": 6, "region": 27, "yolo": 28, "Gaussian_yolo": 29}
_LOWEST_SCORE_IN_JSON = 0.005
_LABEL_STEPS = 10_000  # Four decimals.


class _Row(NamedTuple):
    slot: int
    class_id: int
    name: str
    score: float
    x: float
    y: float
    w: float
    h: float

    @property
    def is_hidden(self) -> bool:
        return is_hidden(self.name)


def _rows(found: Detections) -> list[_Row]:
    columns = (found._rows[field].tolist() for field in ("slot", "class_id", "score", "x", "y", "w", "h"))
    return [
        _Row(slot, index, found._names[index], *numbers)
        for slot, index, *numbers in zip(*columns, strict=True)
    ]


def _boxes(rows: Iterable[_Row]) -> list[list[_Row]]:
    """The rows of each box, best first."""
    boxes: dict[int, list[_Row]] = {}
    for row in rows:
        boxes.setdefault(row.slot, []).append(row)
    return list(boxes.values())


def head_lines(model: _core.Model) -> list[str]:
    return [
        f" Detection layer: {head.layer} - type = {_LAYER_TYPE_NUMBERS[head.kind]} " for head in model.heads
    ]


def _coordinates(row: _Row, width: int, height: int) -> str:
    pixels = ((row.x - row.w / 2) * width, (row.y - row.h / 2) * height, row.w * width, row.h * height)
    # C's round() takes halves away from zero, and Python's takes them to the even number.
    left, top, across, down = (math.copysign((abs(value) + 0.5) // 1, value) for value in pixels)
    return f"\t(left_x: {left:4.0f}   top_y: {top:4.0f}   width: {across:4.0f}   height: {down:4.0f})"


def image_lines(found: Detections, *, coordinates: bool) -> list[str]:
    """`detector test`: boxes from left to right; for each its best class, then the others by number."""
    lines = []
    for box in sorted(_boxes(_rows(found)), key=lambda box: box[0].x - box[0].w / 2):
        leader = next((row for row in box if not row.is_hidden), None)
        for row in [leader, *sorted(row for row in box if row is not leader)] if leader else []:
            where = _coordinates(row, *found.image_size) if coordinates else ""
            lines.append(f"{row.name}: {row.score * 100:.0f}%{where}")
    return lines


def frame_lines(found: Detections, *, coordinates: bool) -> list[str]:
    """`detector demo`: one line for each box, with all its classes."""
    return [
        ", ".join(f"{row.name}: {row.score * 100:.0f}% " for row in sorted(box))
        + (_coordinates(box[0], *found.image_size) if coordinates else "")
        for box in _boxes(row for row in _rows(found) if not row.is_hidden)
    ]


def label_file(found: Detections, *, clip: bool = False) -> str:
    """Labelling tools need `clip`, with which each box lies inside the image also after rounding."""
    rows = [box[0] for box in _boxes(_rows(found))]
    if clip:
        rows = [inside for inside in map(_inside_image, rows) if inside.w > 0 and inside.h > 0]
    return "".join(f"{row.class_id} {row.x:.4f} {row.y:.4f} {row.w:.4f} {row.h:.4f}\n" for row in rows)


def _inside_image(row: _Row) -> _Row:
    def clipped(centre: float, size: float) -> tuple[float, float]:
        near, far = max(centre - size / 2, 0) * _LABEL_STEPS, min(centre + size / 2, 1) * _LABEL_STEPS
        middle = round((near + far) / 2)
        length = min(round(far - near), 2 * middle, 2 * (_LABEL_STEPS - middle))
        return middle / _LABEL_STEPS, length / _LABEL_STEPS

    (x, w), (y, h) = clipped(row.x, row.w), clipped(row.y, row.h)
    return row._replace(x=x, y=y, w=w, h=h)


def json_frame(frame_id: int, filename: str | None, outcome: Detections | Exception) -> str:
    """One element of the array that `-out` writes. An image that failed has an `error` and no `objects`."""
    head = f'{{\n "frame_id":{frame_id}, \n'
    if filename is not None:
        head += f' "filename":{json.dumps(filename)}, \n'
    if isinstance(outcome, Exception):
        return f'{head} "error":{json.dumps(str(outcome))} \n}}'
    objects = ", \n".join(
        f'  {{"class_id":{row.class_id}, "name":{json.dumps(row.name)}, "relative_coordinates":'
        f'{{"center_x":{row.x:f}, "center_y":{row.y:f}, "width":{row.w:f}, "height":{row.h:f}}}, '
        f'"confidence":{row.score:f}}}'
        for row in _rows(outcome)
        if row.score > _LOWEST_SCORE_IN_JSON and not row.is_hidden
    )
    return f'{head} "objects": [ \n{objects}\n ] \n}}'
