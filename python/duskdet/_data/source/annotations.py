"""What the reader of each format returns."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from duskdet._data.source.matching import Match, Reference

Size: TypeAlias = tuple[float, float]
Edges: TypeAlias = tuple[float, float, float, float]
"""Left, top, right, bottom."""

_CONTROL = re.compile("[\0-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Reason:
    """Why something is left out."""

    text: str
    """Follows a count: "3 without area"."""
    remedy: str = ""
    is_loss: bool = True
    """Whether it deserves a warning. It does not if the same thing is used from elsewhere."""


NOT_A_BOX = Reason("not a box or an outline", "Points, lines and the like give a detector nothing to learn.")
NO_CLASS = Reason("without a class", "Give each a label.")
DIFFICULT = Reason("marked as difficult", "They are not trained on, and scoring ignores them.")
CROWD = Reason("marked as a crowd", "They are not trained on, and COCO's metric ignores them.")


@dataclass(slots=True)
class Shape:
    """One labelled object."""

    label: str | int
    """The name of its class, or its number in formats that have only numbers."""
    edges: Edges = (0, 0, 0, 0)
    left_out: Reason | None = None
    is_outline: bool = False
    """Whether `edges` is the box around a polygon, an ellipse, a mask or a rotated box."""
    area: float = 0
    """Of the outline, where COCO states it."""


@dataclass(eq=False)
class Annotation:
    """What one label file says of one image."""

    file: Path | None
    """None for a background that has no label file."""
    reference: Reference
    shapes: list[Shape] = field(default_factory=list)
    stated_size: Size | None = None
    in_fractions: bool = False
    """Whether the edges are fractions of the image, and not pixels."""
    is_clipped: bool = True
    """Whether boxes are cut at the image's edges. Darknet's own labels stay as they are."""
    subset: str = ""
    """The name of the part of the set that the file puts the image in, such as "val2017"."""
    image_id: int | str = 0

    match: Match | None = None
    """A reader sets it only if its format has a rule of its own for finding the image."""
    size: tuple[int, int] = (0, 0)
    """Of the upright image."""
    left_out: Reason | None = None
    detail: str = ""
    """Shows the reason in this case."""
    is_superseded: bool = False
    """Whether it is left out because another annotation has its image."""

    @property
    def image(self) -> Path:
        assert self.match is not None
        return self.match.images[0]

    @property
    def where(self) -> str:
        if self.file is None:
            return str(self.image)
        return str(self.file) if self.reference.is_by_stem else f"{self.file}, {self.reference.written}"

    @property
    def kept_shapes(self) -> list[Shape]:
        return [shape for shape in self.shapes if not shape.left_out]

    def leave_out(self, reason: Reason, detail: str = "") -> None:
        self.left_out, self.detail = reason, detail or self.where


ExtraFiles: TypeAlias = dict[str, tuple[str, str]]
"""Further keys of the .data file, each with the name and text of its file."""


@dataclass
class Labels:
    """All that a source's label files say."""

    files: list[Path]
    annotations: list[Annotation]
    names: list[str] | None = None
    """The classes, if the source lists them."""
    names_origin: str = ""
    split_origin: str = ""
    """Where the annotations' `subset` comes from, if not from the names of their files."""
    ground_truth: Callable[[list[str], Mapping[str, Annotation]], ExtraFiles] = lambda _names, _valid: {}
    """Gives the files for the format's own metric, from the classes and the validation images by name."""
    keeps_written_paths: bool = False
    """Whether the copies of the images must have the paths that the labels call them by."""


def kept(annotations: Iterable[Annotation]) -> list[Annotation]:
    return [annotation for annotation in annotations if not annotation.left_out]


def normalised(name: str) -> str:
    """A class name as it can stand on one line of a .names file, with one way to write each accent."""
    return " ".join(_CONTROL.sub(" ", unicodedata.normalize("NFC", name)).split())


def clean_name(name: object) -> str:
    if not isinstance(name, str | int | float) or not (cleaned := normalised(str(name))):
        raise ValueError("a class lacks its name")
    return cleaned


def number(value: str | float) -> float:
    """A finite number, which may have a decimal comma."""
    try:
        result = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{value!r:.40} is not a finite number")
    return result


def stated_size(width: str | float | None, height: str | float | None) -> Size | None:
    """Tools that could not open an image write 0, a word or nothing."""
    try:
        size = number(width or 0), number(height or 0)
    except ValueError:
        return None
    return size if min(size) >= 1 else None


def polygon(label: str | int, xs: Sequence[float], ys: Sequence[float]) -> Shape:
    if not xs or len(xs) != len(ys):
        raise ValueError("a polygon needs an x and a y for each of its points")
    return Shape(label, (min(xs), min(ys), max(xs), max(ys)), is_outline=True)


def rotated_box(label: str, edges: Edges, degrees: float, pivot: Size | None = None) -> Shape:
    """A box turned clockwise about `pivot`, by default its centre."""
    if degrees % 360 == 0:
        return Shape(label, edges)
    left, top, right, bottom = edges
    origin = complex(*(pivot or ((left + right) / 2, (top + bottom) / 2)))
    rotation = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    corners = [origin + (complex(x, y) - origin) * rotation for x in (left, right) for y in (top, bottom)]
    return polygon(label, [corner.real for corner in corners], [corner.imag for corner in corners])


def ellipse(label: str, centre: Size, radii: Size, radians: float) -> Shape:
    (x, y), (a, b), cos, sin = centre, radii, math.cos(radians), math.sin(radians)
    half_width, half_height = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    return polygon(label, [x - half_width, x + half_width], [y - half_height, y + half_height])
