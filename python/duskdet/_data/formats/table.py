"""A CSV file with a row for each box, in pixels, as makesense and Roboflow write it."""

import re
from collections.abc import Iterator
from pathlib import Path

from duskdet._data.faults import Faults
from duskdet._data.formats.documents import Documents, Rows, explained, read_each
from duskdet._data.source.annotations import Annotation, Labels, Shape, clean_name, number, stated_size
from duskdet._data.source.inventory import is_image
from duskdet._data.source.lists import names_of
from duskdet._data.source.matching import Reference

_HEADINGS = {
    **dict.fromkeys(("filename", "imagename", "image", "file", "path", "imagepath"), "image"),
    **dict.fromkeys(("class", "labelname", "label", "classname"), "class"),
    **dict.fromkeys(("xmin", "bboxx", "x1"), "left"),
    **dict.fromkeys(("ymin", "bboxy", "y1"), "top"),
    **dict.fromkeys(("xmax", "x2"), "right"),
    **dict.fromkeys(("ymax", "y2"), "bottom"),
    **dict.fromkeys(("width", "imagewidth"), "image width"),
    **dict.fromkeys(("height", "imageheight"), "image height"),
    **dict.fromkeys(("split", "subset"), "subset"),
    "bboxwidth": "width",
    "bboxheight": "height",
}
_BOX_COLUMNS = ({"left", "top", "right", "bottom"}, {"left", "top", "width", "height"})
# Files without headings: makesense's of earlier years, and Roboflow's for RetinaNet.
_FIXED_COLUMNS = (
    ["class", "left", "top", "width", "height", "image", "image width", "image height"],
    ["image", "left", "top", "right", "bottom", "class"],
)
_MAX_TITLE_ROWS = 10
_THOUSANDS = re.compile(r"[1-9],\d{3}")


def recognises(rows: Rows) -> bool:
    return _find_columns(rows) is not None


def read(documents: Documents, faults: Faults) -> Labels:
    annotations = read_each(documents, _read_file, faults)
    with_column = dict.fromkeys(one.file for one in annotations if one.file and one.subset != one.file.stem)
    origin = f"the split column of {names_of(list(with_column))}" if with_column else ""
    return Labels(list(documents), annotations, split_origin=origin)


def _as_headings(cells: list[str]) -> list[str]:
    return [_HEADINGS.get(re.sub(r"[\W_]", "", cell.lower()), "") for cell in cells]


def _find_columns(rows: Rows) -> tuple[list[str], int] | None:
    """What each column holds, and the position of the first row of data."""
    for position, (_, cells) in enumerate(rows[:_MAX_TITLE_ROWS]):
        headings = _as_headings(cells)
        if any({"image", "class", *box} <= set(headings) for box in _BOX_COLUMNS):
            return headings, position + 1
    first = rows[0][1] if rows else []
    fits = (
        one for one in _FIXED_COLUMNS if len(one) == len(first) and is_image(Path(first[one.index("image")]))
    )
    return next(((columns, 0) for columns in fits), None)


def _read_file(path: Path, rows: Rows) -> Iterator[Annotation]:
    found = _find_columns(rows)
    assert found is not None
    columns, start = found
    if repeated := next((one for one in columns if one and columns.count(one) > 1), None):
        raise ValueError(f"two columns could hold the {repeated}. Remove one")
    annotations: dict[tuple[str, str], Annotation] = {}
    for line, cells in rows[start:]:
        # Joining files repeats their headings.
        if _as_headings(cells) == columns:
            continue
        with explained(f"{path}:{line}", cells.copy):
            if any(cells[len(columns) :]):
                raise ValueError(f"the row has {len(cells)} cells, but there are {len(columns)} columns")
            row = dict(zip(columns, cells, strict=False))
            if doubtful := [cell for column, cell in row.items() if column and _THOUSANDS.fullmatch(cell)]:
                raise ValueError(
                    f"the comma in {doubtful[0]} could mark decimals or thousands. Use a point, or none"
                )
            image, subset = key = row["image"], row.get("subset") or path.stem
            if key not in annotations:
                size = stated_size(row.get("image width"), row.get("image height"))
                annotations[key] = Annotation(path, Reference(path, image, subset), [], size, subset=subset)
            # A row that has only its image marks a background.
            if row["class"] or row["left"]:
                left, top = number(row["left"]), number(row["top"])
                right = number(row["right"]) if "right" in row else left + number(row["width"])
                bottom = number(row["bottom"]) if "bottom" in row else top + number(row["height"])
                annotations[key].shapes.append(Shape(clean_name(row["class"]), (left, top, right, bottom)))
    yield from annotations.values()
