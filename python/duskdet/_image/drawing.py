"""Drawing boxes and labels that can be read at any image size."""

from __future__ import annotations

import colorsys
import io
from collections.abc import Iterable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from duskdet._image.fonts import text_mask
from duskdet._image.pixels import ChannelOrder, Pixels

Colour: TypeAlias = tuple[int, int, int]
Edges: TypeAlias = tuple[int, int, int, int]

_JPEG_QUALITY = 92
_MAX_JPEG_SIDE = 65500
_MIN_TEXT_SIZE, _TEXT_LINES_PER_SIDE = 11, 40
_LABELS_AT_FULL_SIZE, _MAX_CLASSES_PER_LABEL = 12, 4
_GOLDEN_RATIO = 0.618033988749895


class Picture(np.ndarray[Any, np.dtype[np.uint8]]):
    """An ordinary image array that also shows itself in a notebook. What is computed from it does not."""

    _channel_order: ChannelOrder | None = None

    @classmethod
    def of(cls, pixels: Pixels, channel_order: ChannelOrder) -> Picture:
        picture = pixels.view(cls)
        picture._channel_order = channel_order
        return picture

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def _repr_jpeg_(self) -> bytes | None:
        return None if self._channel_order is None else encode_image(self, ".jpg", self._channel_order)


def encode_image(pixels: Pixels, suffix: str, channel_order: ChannelOrder = "bgr") -> bytes:
    """A JPEG file for the suffix ".jpg", else a PNG file."""
    if suffix == ".jpg" and max(pixels.shape) <= _MAX_JPEG_SIDE:
        return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), _JPEG_QUALITY, channel_order))
    file = io.BytesIO()
    Image.fromarray(pixels[:, :, ::-1] if channel_order == "bgr" else pixels).save(
        file, "PNG", compress_level=1
    )
    return file.getvalue()


@cache
def class_colour(class_id: int) -> Colour:
    """A bright RGB colour, far in hue from those of the neighbouring classes."""
    red, green, blue = colorsys.hsv_to_rgb((0.33 + class_id * _GOLDEN_RATIO) % 1, 0.8, 0.95)
    return round(red * 255), round(green * 255), round(blue * 255)


def draw_detections(
    canvas: Pixels,
    found: Iterable[tuple[int, str, float, tuple[float, ...]]],
    image_size: tuple[int, int],
    channel_order: ChannelOrder,
) -> None:
    """Draw on an H×W×3 array in place. Lines and text grow with the image, and shrink in a crowd.

    `found` has each box's class number, name, score and edges in an image of `image_size`, best first.
    """
    height, width = canvas.shape[:2]
    stretch = np.array([width, height] * 2) / np.array(image_size * 2)
    rows = list(found)
    corners = np.reshape([xyxy for *_, xyxy in rows], (-1, 4))
    boxes = np.rint(np.nan_to_num(corners * stretch)).astype(int).tolist()

    # The classes of one box share its label, in the colour of the best.
    labels: dict[Edges, tuple[Colour, list[str]]] = {}
    for (class_id, name, confidence, _), (left, top, right, bottom) in zip(rows, boxes, strict=True):
        red, green, blue = class_colour(class_id)
        colour = (blue, green, red) if channel_order == "bgr" else (red, green, blue)
        _, words = labels.setdefault((left, top, right, bottom), (colour, []))
        words += [name, f"{confidence:.0%}"]

    crowding = max(1, len(labels) / _LABELS_AT_FULL_SIZE)
    size = max(_MIN_TEXT_SIZE, round((width * height / crowding) ** 0.5 / _TEXT_LINES_PER_SIDE))
    for edges, (colour, _) in reversed(labels.items()):
        draw_outline(canvas, edges, colour, max(1, round(size / 8)))

    # The best labels choose their places first, and are drawn last.
    layout, placed = _Layout(width, height, size // 2), []
    for edges, (colour, words) in labels.items():
        mask = text_mask(words[: 2 * _MAX_CLASSES_PER_LABEL], size)[:height, :width]
        placed.append((mask, *layout.place(mask.shape, edges), _ink_on(colour, channel_order), colour))
    for label in reversed(placed):
        _paint(canvas, *label)


class _Layout:
    """Finds each label a place on its box that earlier labels have left free, on a coarse grid."""

    def __init__(self, width: int, height: int, step: int) -> None:
        self._width, self._height, self._step = width, height, step
        self._taken = np.zeros((height // step + 1, width // step + 1), bool)

    def place(self, shape: tuple[int, ...], edges: Edges) -> tuple[int, int]:
        """The left and top of a label: above the box if possible, else inside or below it."""
        (rows, columns), (left, top, _, bottom) = shape, edges
        x = min(max(left, 0), self._width - columns)
        heights = [y for y in (top - rows, top, bottom, bottom - rows) if 0 <= y <= self._height - rows] or [
            0
        ]

        def cells(y: int) -> NDArray[np.bool_]:
            step = self._step
            return self._taken[y // step : (y + rows) // step, x // step : (x + columns) // step]

        y = min(heights, key=lambda y: int(np.count_nonzero(cells(y))))
        cells(y)[:] = True
        return x, y


def _ink_on(colour: Colour, channel_order: ChannelOrder) -> Colour:
    red, green, blue = colour[::-1] if channel_order == "bgr" else colour
    return (0, 0, 0) if 0.299 * red + 0.587 * green + 0.114 * blue > 135 else (255, 255, 255)


def draw_outline(canvas: Pixels, edges: Edges, colour: Colour, thickness: int) -> None:
    """A line just inside `edges`, whose right and bottom are exclusive. It may lie partly off the canvas."""
    left, top, right, bottom = edges
    for x0, y0, x1, y1 in (
        (left, top, right, top + thickness),
        (left, bottom - thickness, right, bottom),
        (left, top, left + thickness, bottom),
        (right - thickness, top, right, bottom),
    ):
        canvas[max(y0, 0) : max(y1, 0), max(x0, 0) : max(x1, 0)] = colour


def draw_text(canvas: Pixels, text: str, size: int, left: int, bottom: int, ink: Colour) -> None:
    """Write `text` above the point (`left`, `bottom`), moved as far as needed to be on the canvas."""
    mask = text_mask([text], size)[: canvas.shape[0], : canvas.shape[1]]
    height, width = mask.shape
    left = min(max(left, 0), canvas.shape[1] - width)
    top = min(max(bottom - height, 0), canvas.shape[0] - height)
    _paint(canvas, mask, left, top, ink, None)


def _paint(canvas: Pixels, mask: Pixels, left: int, top: int, ink: Colour, background: Colour | None) -> None:
    area = canvas[top : top + mask.shape[0], left : left + mask.shape[1]]
    behind = np.asarray(area if background is None else background, np.float32)
    area[:] = behind + (np.array(ink, np.float32) - behind) * (mask[:, :, None] / np.float32(255)) + 0.5
