"""Darknet's label files: a line of `class cx cy w h` for each box, in fractions of the image."""

import math
from pathlib import Path

import numpy as np

from duskdet._data.faults import Fault, Faults
from duskdet._errors import Error
from duskdet._geometry import Floats
from duskdet._io.paths import find_label_file, label_candidates
from duskdet._io.text import read_lines

MAX_BOXES = 100_000
"""In one image."""
_ALLOWED_OVERHANG = 0.01
_SHOWN_CHARACTERS = 80

_FIELDS = "Each line needs five: class, centre x, centre y, width, height."
_WRONG_COUNT = Fault("Label lines with too few or too many fields", _FIELDS, fatal=True)
_POLYGON = Fault(
    "Label lines that look like polygons", f"Export boxes, not outlines, as the fields. {_FIELDS}", fatal=True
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
_MISSING = Fault(
    "Images without a label file", "They count as backgrounds. If they are, give each an empty label file."
)
NO_AREA = Fault("Boxes of zero width or height", "They are skipped.")


def box_table(rows: object = ()) -> Floats:
    """Rows of class, cx, cy, w, h as an array, which has its five columns even when it is empty."""
    return np.array(rows, np.float64).reshape(-1, 5)


def format_labels(boxes: Floats) -> str:
    return "".join(f"{int(k)} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for k, x, y, w, h in boxes.tolist())


class LabelReader:
    """Reads the label files of one set of images. Call `finish` after the last."""

    def __init__(self, classes: int, faults: Faults) -> None:
        self._classes = classes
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
        self._files += 1
        try:
            lines = read_lines(path, "a label file")
        except Error as error:
            self._faults.add(_UNREADABLE, str(error))
            return box_table()
        if len(lines) > MAX_BOXES:
            self._faults.add(_TOO_MANY, f"{path} has {len(lines):,}")
            return box_table()
        boxes: dict[tuple[float, ...], None] = {}
        for number, line in lines:
            if line[0] == "#":
                continue
            box, fault = _parse(line)
            fault = fault or (_REPEATED if box in boxes else None)
            if fault:
                self._faults.add(fault, _show(path, number, line))
            if not box:
                continue
            self._ids.add(box[0])
            if box[0].is_integer() and 0 <= box[0] < self._classes:
                boxes[box] = None
            else:
                self._bad_ids.append(_show(path, number, line))
        return box_table(list(boxes))

    def finish(self, source: Path) -> None:
        """Report the faults whose remedy depends on the whole set, which `source` lists or holds."""
        remedy = "Correct them, or raise `classes` in the cfg."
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
            self._faults.add(_MISSING if self._files else none_found, f"tried {tried}")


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


def _parse(line: str) -> tuple[tuple[float, ...], Fault | None]:
    """The line's box, which is empty if it cannot be used, and what is wrong with it."""
    fields = _fields(line)
    if len(fields) != 5:
        return (), _POLYGON if len(fields) >= 7 and len(fields) % 2 and len(fields) % 5 else _WRONG_COUNT
    try:
        box = _, x, y, w, h = tuple(map(float, fields))
    except ValueError:
        return (), _NOT_NUMBERS
    if not math.isfinite(sum(box)):
        return (), _NOT_NUMBERS
    if max(x, y, w, h) > 2 and (x > 1) + (y > 1) + (w > 1) + (h > 1) >= 2:
        return (), _IN_PIXELS
    if not (0 <= x <= 1 and 0 <= y <= 1):
        return (), _CENTRE_OUTSIDE
    if min(w, h) <= 0:
        return (), _NEGATIVE_SIZE if min(w, h) < 0 else NO_AREA
    overhang = max(abs(x - 0.5) + w / 2, abs(y - 0.5) + h / 2) - 0.5
    return box, _OVERHANG if overhang > _ALLOWED_OVERHANG else None
