"""Altered copies of FDDB's training images, for what Darknet's augmentation cannot make.

Most of FDDB's faces are large, sharp and upright, and a detector misses those that are not. So the copies are
turned, shrunk, blurred and partly covered. The ellipses turn with the picture, so the boxes stay tight.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from duskdet._data.formats.fddb import bounds
from duskdet._image.loading import load_image

Image = NDArray[Any]
Ellipses = NDArray[np.float64]
"""Rows of major radius, minor radius, angle, cx, cy."""

MONTAGE_SIDE = 448
# FDDB labels few faces that are narrower.
MIN_FACE_SIDE = 20
MIN_VISIBLE_SHARE = 0.35
GREY = (128, 128, 128)


@dataclass(frozen=True)
class Photo:
    path: Path
    faces: Ellipses


def make_variant(photos: Sequence[Photo], number: int) -> tuple[bytes, NDArray[np.float64]]:
    """A JPEG file and its rows of class, cx, cy, w, h. They depend on `number` alone."""
    rng = np.random.default_rng(number)
    if rng.random() < 0.35:
        image, boxes = _montage(photos, rng)
    else:
        image, faces = _occluded(photos[number % len(photos)], photos, rng)
        size = image.shape[1], image.shape[0]
        image, boxes = _view(image, faces, np.divide(size, 2), 1, size, rng)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 96))]
    near, far = boxes[:, :2] / image.shape[1::-1], boxes[:, 2:] / image.shape[1::-1]
    labels = np.column_stack([np.zeros(len(boxes)), (near + far) / 2, far - near])
    return cv2.imencode(".jpg", image, quality)[1].tobytes(), labels


def _montage(photos: Sequence[Photo], rng: np.random.Generator) -> tuple[Image, NDArray[np.float64]]:
    """Four photographs, shrunk so that their large faces stand in for those in a background."""
    canvas, boxes = np.empty((MONTAGE_SIDE, MONTAGE_SIDE, 3), np.uint8), []
    columns, rows = ([0, int(MONTAGE_SIDE * rng.uniform(0.35, 0.65)), MONTAGE_SIDE] for _ in range(2))
    for (left, right), (top, bottom) in itertools.product(*map(itertools.pairwise, (columns, rows))):
        image, faces = _occluded(photos[int(rng.integers(len(photos)))], photos, rng)
        size, extent = np.array([right - left, bottom - top]), np.array(image.shape[1::-1])
        scale = min(1, max(rng.uniform(0.3, 0.8), MIN_FACE_SIDE / (2 * faces[:, 1].min())))
        centre = faces[rng.integers(len(faces)), 3:] + rng.uniform(-0.45, 0.45, 2) * size / scale
        margin = np.minimum(size / scale, extent) / 2
        tile, found = _view(
            image, faces, centre.clip(margin, extent - margin), scale, (int(size[0]), int(size[1])), rng
        )
        canvas[top:bottom, left:right] = tile
        boxes.append(found + np.array([left, top] * 2))
    return canvas, np.concatenate(boxes)


def _occluded(photo: Photo, photos: Sequence[Photo], rng: np.random.Generator) -> tuple[Image, Ellipses]:
    """The photograph with some faces partly hidden, by a piece of another one or by another's head."""
    image, faces = load_image(photo.path), list(photo.faces)
    for major, minor, _, x, y in photo.faces:
        if rng.random() > 0.3 or minor < MIN_FACE_SIDE:
            continue
        donor = photos[int(rng.integers(len(photos)))]
        source, direction = load_image(donor.path), rng.uniform(0, 2 * np.pi)
        outward = np.array([minor * np.cos(direction), major * np.sin(direction)])
        if rng.random() < 0.35:
            head = donor.faces[donor.faces[:, 1].argmax()]
            scale = rng.uniform(0.9, 1.4) * minor / head[1]
            # Whoever stands in front is beside or below, not above.
            centre = np.array([x, y]) + np.array([outward[0], abs(outward[1])]) * rng.uniform(1.6, 2.1)
            if not _occludes_another(centre, 1.6 * head[0] * scale, np.array(faces), (x, y)):
                _paste(image, source, head[3:], scale, np.array([*head[:2] * scale * 1.1, head[2], *centre]))
                faces.append(np.array([*head[:2] * scale, head[2], *centre]))
        else:
            centre = np.array([x, y]) + outward * rng.uniform(0.6, 1.2)
            radii = minor * rng.uniform(0.7, 1.6), minor * rng.uniform(0.3, 0.8)
            spots = rng.random((8, 2)) * source.shape[1::-1]
            clear = [spot for spot in spots if not _occludes_another(spot, minor, donor.faces)]
            if clear and not _occludes_another(centre, radii[0], np.array(faces), (x, y)):
                _paste(image, source, clear[0], 2, np.array([*radii, direction + np.pi / 2, *centre]))
    return image, np.array(faces)


def _occludes_another(
    centre: NDArray[np.float64], radius: float, faces: Ellipses, meant: tuple[float, float] = (-1, -1)
) -> bool:
    others = faces[(faces[:, 3:] != meant).any(axis=1)]
    return bool((np.linalg.norm(others[:, 3:] - centre, axis=1) < radius + others[:, 1]).any())


def _paste(image: Image, source: Image, origin: NDArray[np.float64], scale: float, outline: Ellipses) -> None:
    """Fill the ellipse `outline` with what lies around `origin` in `source`, with a soft edge."""
    major, minor, angle, x, y = outline
    reach = max(major, minor) + 4
    left, top = max(0, int(x - reach)), max(0, int(y - reach))
    area = image[top : max(0, int(y + reach)), left : max(0, int(x + reach))]
    if area.size == 0:
        return
    centre = np.array([x - left, y - top])
    shift = np.column_stack([np.eye(2) * scale, centre - origin * scale])
    patch = cv2.warpAffine(source, shift, (area.shape[1], area.shape[0]), borderMode=cv2.BORDER_REPLICATE)
    mask = np.zeros(area.shape[:2], np.float32)
    cv2.ellipse(mask, ((centre[0], centre[1]), (2 * major, 2 * minor), np.degrees(angle)), (1,), -1)
    weight = cv2.GaussianBlur(mask, (0, 0), 1.2)
    area[:] = cv2.blendLinear(patch, area, weight, 1 - weight)


def _view(
    image: Image,
    faces: Ellipses,
    centre: NDArray[np.float64],
    scale: float,
    size: tuple[int, int],
    rng: np.random.Generator,
) -> tuple[Image, NDArray[np.float64]]:
    """A turned and degraded window around `centre`, and the left, top, right and bottom of its faces."""
    degrees = float(np.clip(rng.normal(0, 14), -45, 45)) if rng.random() < 0.7 else 0
    matrix = np.asarray(cv2.getRotationMatrix2D((centre[0], centre[1]), degrees, scale), np.float64)
    matrix[:, 2] += np.divide(size, 2) - centre
    smooth = cv2.GaussianBlur(image, (0, 0), 0.35 / scale) if scale < 0.7 else image
    window = cv2.warpAffine(smooth, matrix, size, borderValue=GREY)

    centres = faces[:, 3:] @ matrix[:, :2].T + matrix[:, 2]
    whole = bounds(np.column_stack([faces[:, :2] * scale, faces[:, 2] - np.radians(degrees), centres]))
    # A face that the photograph's own edge cuts ends there, even if the window goes on.
    frame = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * image.shape[1::-1] @ matrix[:, :2].T + matrix[:, 2]
    inside = whole.clip(
        np.tile(frame.min(axis=0).clip(0), 2), np.tile(np.minimum(frame.max(axis=0), size), 2)
    )
    area, whole_area = ((edges[:, 2:] - edges[:, :2]).prod(axis=1) for edges in (inside, whole))
    narrowest = 2 * scale * faces[:, 1].min()
    return _degraded(window, narrowest, rng), inside[area > MIN_VISIBLE_SHARE * whole_area]


def _degraded(image: Image, narrowest_face: float, rng: np.random.Generator) -> Image:
    if rng.random() < 0.35:
        image = cv2.GaussianBlur(image, (0, 0), max(0.5, min(6, narrowest_face * rng.uniform(0.015, 0.06))))
    if rng.random() < 0.08:
        image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    if rng.random() < 0.5:
        black, white, gamma = rng.uniform(0, 40), rng.uniform(170, 255), np.exp(rng.uniform(-0.5, 0.6))
        image = cv2.LUT(image, (black + (white - black) * np.linspace(0, 1, 256) ** gamma).astype(np.uint8))
    return image
