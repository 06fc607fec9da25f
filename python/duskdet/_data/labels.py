"""Darknet's label files: a line of `class cx cy w h` for each box, in fractions of the image."""

import math
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from duskdet._data.faults import Fault, Faults
from duskdet._errors import Error
from duskdet._geometry import Floats
from duskdet._io.paths import find_label_file, label_candidates
from duskdet._io.text import read_lines

MAX_BOXES = 100_000
"""In one image."""
MAX_OVERHANG = 0.01
"""The share of the image by which a box may reach beyond it without a warning."""
_SHOWN_CHARACTERS = 80

_FIELDS = "Each line needs five: class, centre x, centre y, width, height."
_WRONG_COUNT = Fault("Label lines with too few or too many fields", _FIELDS, fatal=True)
_POLYGON = Fault(
    "Label lines that look like polygons", f"`duskdet init` turns them into boxes. {_FIELDS}", fatal=True
)
_NOT_NUMBERS = Fault("Label lines with a field that is not a finite number", _FIELDS, fatal=True)
_IN_PIXELS = Fault(
    "Labels that look like pixels",
    "Divide x and width by the image's width, and y and height by its height.",
    fatal=True,
)
_CENTRE_OUTSIDE = Fault("Boxes whose centre is outside 0 to 1", "Correct or remove them.", fatal=True)
_NEGATIVE_SIZE = Fault("Boxes of negative width or height", "Write the sizes without a sign.", fatal=True)
_TOO_MANY = Fault(f"Label files with over {MAX_BOXES:,} boxes", "Cut those images into tiles.", fatal=True)
_UNREADABLE = Fault("Label files that cannot be read", fatal=True)
_OVERHANG = Fault("Boxes that reach beyond the image", "They are used. Check that the fields are in order.")
_REPEATED = Fault("Boxes that are repeated in their file", "Each counts once.")
_CONFLICTING = Fault("Images with two label files that differ", "Remove the one that is out of date.")
NO_LABEL_FILE = Fault(
    "Images without a label file", "They count as backgrounds. If they are, give each an empty label file."
)
_NO_AREA = Fault("Boxes of zero width or height", "They are skipped.")


def box_table(rows: object = ()) -> Floats:
    """Rows of class, cx, cy, w, h as an array, which has its five columns even when it is empty."""
    return np.array(rows, np.float64).reshape(-1, 5)


def format_labels(boxes: Floats) -> str:
    return "".join(f"{int(k)} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for k, x, y, w, h in boxes.tolist())


LongLines: TypeAlias = Literal["refused", "polygons", "keypoints"]
"""What a line of over five fields is. Ultralytics writes outlines, or keypoints after the box."""


class LabelLine(NamedTuple):
    number: int
    text: str
    box: tuple[float, ...]
    """Class, cx, cy, w, h."""
    is_polygon: bool


class LabelReader:
    """Reads the label files of one set of images. Call `finish` after the last."""

    def __init__(self, classes: int, faults: Faults, long_lines: LongLines = "refused") -> None:
        self._classes = classes
        self._long_lines = long_lines
        self._faults = faults
        self._ids: set[float] = set()
        self._bad_ids: list[str] = []
        self._unlabelled: list[Path] = []
        self._files = 0

    def for_image(self, image: Path) -> Floats:
        found = find_label_file(image)
        if found is None:
            self._unlabelled.append(image)
            return box_table()
        if found.conflicting:
            self._faults.add(_CONFLICTING, f"{found.path} is used, not {found.conflicting}")
        return self.read(found.path)

    def read(self, path: Path) -> Floats:
        """The boxes that training can use."""
        boxes: dict[tuple[float, ...], None] = {}
        for number, text, box, _ in self.lines(path):
            if box in boxes or 0 in box[3:]:
                self._faults.add(_REPEATED if box in boxes else _NO_AREA, _show(path, number, text))
            else:
                boxes[box] = None
        return box_table(list(boxes))

    def lines(self, path: Path) -> list[LabelLine]:
        """Every line that holds a box. Any other but a comment is an error."""
        self._files += 1
        try:
            lines = read_lines(path, "a label file")
        except Error as error:
            self._faults.add(_UNREADABLE, str(error))
            return []
        if len(lines) > MAX_BOXES:
            self._faults.add(_TOO_MANY, f"{path} has {len(lines):,}")
            return []
        parsed = []
        for number, line in lines:
            if line[0] == "#":
                continue
            fields = _fields(line)
            box, fault = _parse(fields, self._long_lines)
            if fault:
                self._faults.add(fault, _show(path, number, line))
            if not box:
                continue
            self._ids.add(box[0])
            if box[0].is_integer() and 0 <= box[0] < self._classes:
                is_polygon = len(fields) > 5 and self._long_lines == "polygons"
                parsed.append(LabelLine(number, line, box, is_polygon))
            else:
                self._bad_ids.append(_show(path, number, line))
        return parsed

    def finish(self, source: Path, remedy: str = "Correct them, or raise `classes` in the cfg.") -> None:
        """Report the faults whose remedy depends on the whole set, which `source` lists or holds.

        `remedy` is for class ids out of range.
        """
        if self._bad_ids and min(self._ids) >= 1 and max(self._ids) == self._classes:
            remedy = (
                f"The ids run up to {self._classes} and never are 0: count from 0, so subtract 1 from each."
            )
        bad_id = Fault(f"Class ids that are not whole numbers from 0 to {self._classes - 1}", remedy, True)
        for example in self._bad_ids:
            self._faults.add(bad_id, example)

        none_found = Fault(
            f"No image of {source} has a label file",
            "Put NAME.txt beside each NAME.jpg, or under labels/ for an image under images/.",
            fatal=True,
        )
        for image in self._unlabelled:
            tried = ", ".join(map(str, label_candidates(image)))
            self._faults.add(NO_LABEL_FILE if self._files else none_found, f"tried {tried}")


def _show(path: Path, number: int, line: str) -> str:
    return f"{path}:{number}: {line[:_SHOWN_CHARACTERS]}{'...' * (len(line) > _SHOWN_CHARACTERS)}"


def _fields(line: str) -> list[str]:
    """Commas are decimal marks if blanks or semicolons already part the line; else they part it."""
    line = line.partition("#")[0].replace(";", " ")
    fields = line.split()
    if "," not in line:
        return fields
    if len(fields) > 1 and not any(field.endswith(",") for field in fields):
        return [field.replace(",", ".") for field in fields]
    return line.replace(",", " ").split()


def looks_like_label(line: str) -> bool:
    fields = _fields(line)
    return len(fields) >= 5 and bool(_numbers(fields[1:]))


def _numbers(fields: list[str]) -> tuple[float, ...]:
    """Empty unless all are finite numbers."""
    try:
        values = tuple(map(float, fields))
    except ValueError:
        return ()
    return values if math.isfinite(sum(values)) else ()


def _is_polygon(fields: list[str]) -> bool:
    """Several boxes on one line are none, as the class before each shows."""
    is_several_boxes = len(fields) % 5 == 0 and all(field.isdigit() for field in fields[::5])
    return len(fields) >= 7 and len(fields) % 2 == 1 and not is_several_boxes


def _parse(fields: list[str], long_lines: LongLines) -> tuple[tuple[float, ...], Fault | None]:
    """The line's box, which is empty if it is wrong, and the line's fault."""
    if long_lines == "keypoints":
        fields = fields[:5]
    if len(fields) != 5 and not (long_lines == "polygons" and _is_polygon(fields)):
        return (), _POLYGON if _is_polygon(fields) else _WRONG_COUNT
    if not (box := _numbers(fields)):
        return (), _NOT_NUMBERS
    if len(box) > 5:
        if max(box[1:]) >= 2:
            return (), _IN_PIXELS
        (left, right), (top, bottom) = (
            np.clip([min(v), max(v)], 0, 1).tolist() for v in (box[1::2], box[2::2])
        )
        box = box[0], (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    _, x, y, w, h = box
    if max(x, y, w, h) > 2 and (x > 1) + (y > 1) + (w > 1) + (h > 1) >= 2:
        return (), _IN_PIXELS
    if not (0 <= x <= 1 and 0 <= y <= 1):
        return (), _CENTRE_OUTSIDE
    if min(w, h) < 0:
        return (), _NEGATIVE_SIZE
    overhang = max(abs(x - 0.5) + w / 2, abs(y - 0.5) + h / 2) - 0.5
    return box, _OVERHANG if overhang > MAX_OVERHANG and min(w, h) > 0 else None
