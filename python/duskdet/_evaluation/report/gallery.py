"""The report's worst images: small JPEGs, with the boxes laid over them as SVG."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
import PIL.Image

from duskdet._data.image_store import ImageStore
from duskdet._errors import Error
from duskdet._evaluation.report.content import Box, Content, WorstImage
from duskdet._evaluation.report.markup import name_of, note, tag
from duskdet._geometry import Floats, overlaps

_SIDE = 640
_MAX_BOXES = 300
"""Of each kind in one image."""
_MAX_LABELS = 20
_LABEL_LENGTH = 24
_CHARACTER_WIDTH, _LINE_HEIGHT = 8, 15
_KINDS = {
    "missed": "Missed object",
    "false": "False positive",
    "right": "Correct detection",
    "found": "Label of a found object",
    "ignored": "Ignored region",
}


def thumbnails(images: Sequence[Path], store: ImageStore) -> list[bytes | None]:
    """JPEG files. None for an image that can no longer be read."""
    files: list[bytes | None] = []
    for pixels in store.load_ahead(images, 1):
        if isinstance(pixels, Error):
            files.append(None)
            continue
        picture = PIL.Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])
        picture.thumbnail((_SIDE, _SIDE), PIL.Image.Resampling.BILINEAR)
        picture.save(file := io.BytesIO(), "JPEG", quality=75)
        files.append(file.getvalue())
    return files


def gallery_section(content: Content, pictures: Sequence[bytes | None]) -> Element:
    if not content.worst_images:
        return note("No image has an error at this threshold.")
    present = {_kind_of(box) for image in content.worst_images for box in [*image.truths, *image.predictions]}
    switches = [
        tag(f"label.{kind}", tag("input", type="checkbox", checked="", id=f"show-{kind}"), text)
        for kind, text in _KINDS.items()
        if kind in present
    ]
    figures = [_figure(content, *pair) for pair in zip(content.worst_images, pictures, strict=True)]
    return tag(
        "div.gallery",
        note(
            f"{sum(image.errors > 0 for image in content.images):,} of {len(content.images):,} images have "
            "an error, and these have the most. Click one to enlarge it, and point at a box for its class "
            "and cause. A confident false positive is often an object that nobody labelled."
        ),
        tag("div.switches", *switches),
        tag("div.pictures", *figures),
    )


def _figure(content: Content, image: WorstImage, jpeg: bytes | None) -> Element:
    row, scale = content.images[image.index], _SIDE / max(image.width, image.height)
    width, height = image.width * scale, image.height * scale
    parts = []
    if jpeg:
        source = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
        parts.append(tag("image", href=source, width=width, height=height, preserveAspectRatio="none"))
    names = [one.name for one in content.classes]
    # The surest false positives and the largest missed objects have the first claim to be drawn and labelled.
    boxes = sorted([*image.truths, *image.predictions], key=lambda box: (-(box.score or 0), -_area(box)))
    drawn = [box for kind in _KINDS for box in [box for box in boxes if _kind_of(box) == kind][:_MAX_BOXES]]

    def edges(box: Box) -> Floats:
        return np.clip(np.multiply(box.xyxy, scale), 1, [max(width - 1, 1), max(height - 1, 1)] * 2)

    # Small boxes come last, so that the pointer can reach them.
    parts += [
        _outline(box, names[box.class_id], edges(box)) for box in sorted(drawn, key=_area, reverse=True)
    ]
    taken = np.zeros((0, 4))
    for box in drawn:
        if _kind_of(box) in ("missed", "false") and len(taken) < _MAX_LABELS:
            label, place = _label(box, names[box.class_id], edges(box), width)
            if not overlaps(place[None], taken).any():
                parts.append(label)
                taken = np.vstack([taken, place])
    counts = f"{row.true_positives:,} found, {row.false_negatives:,} missed, {row.false_positives:,} false"
    return tag(
        "figure",
        tag("svg", *parts, viewBox=f"0 0 {width:.1f} {height:.1f}", role="img", aria_label=counts),
        tag("figcaption", name_of(Path(row.file).name, whole=row.file), tag("span", counts)),
        tabindex=0,
    )


def _kind_of(box: Box) -> str:
    if box.score is not None:
        return "right" if box.outcome == "correct" else "false"
    return {"correct": "found", "not_counted": "ignored"}.get(box.outcome, "missed")


def _area(box: Box) -> float:
    left, top, right, bottom = box.xyxy
    return (right - left) * (bottom - top)


def _outline(box: Box, name: str, edges: Floats) -> Element:
    left, top, right, bottom = edges
    kind, score = _kind_of(box), "" if box.score is None else f" {box.score:.2f}"
    cause = f" ({box.outcome.replace('_', ' ')})" if kind in ("missed", "false") else ""
    return tag(
        f"g.{kind}",
        tag("title", f"{_KINDS[kind]}{cause}: {name}{score}"),
        tag("rect", x=left, y=top, width=max(right - left, 1), height=max(bottom - top, 1)),
    )


def _label(box: Box, name: str, edges: Floats, width: float) -> tuple[Element, Floats]:
    """The label, and about the edges that it will have."""
    left, top, _, bottom = edges
    text = name if len(name) <= _LABEL_LENGTH else f"{name[: _LABEL_LENGTH - 1]}…"
    text += "" if box.score is None else f" {box.score:.2f}"
    length = _CHARACTER_WIDTH * len(text)
    # A missed object often has a false box on it, so their labels are at opposite edges.
    x, y = (
        max(min(left + 2, width - length), 2),
        max((bottom if box.score is None else top) - 4, _LINE_HEIGHT),
    )
    label = tag(f"g.{_kind_of(box)}", tag("text", text, x=x, y=y))
    return label, np.array([x, y - _LINE_HEIGHT, x + length, y])
