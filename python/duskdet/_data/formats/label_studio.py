"""Label Studio's own JSON, in full or as JSON-MIN: a list of tasks, with regions in percent of the image."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from duskdet._data.faults import Faults
from duskdet._data.formats.documents import Documents, explained, read_each
from duskdet._data.source.annotations import (
    NO_CLASS,
    NOT_A_BOX,
    Annotation,
    Labels,
    Reason,
    Shape,
    Size,
    clean_name,
    ellipse,
    number,
    polygon,
    rotated_box,
    stated_size,
)
from duskdet._data.source.inventory import is_image
from duskdet._data.source.matching import Reference

_SKIPPED = Reason("skipped by their annotator", "Finish those tasks to use them.")


def recognises(document: Any) -> bool:
    if not (isinstance(document, list) and document and isinstance(task := document[0], dict)):
        return False
    return isinstance(task.get("data"), dict) or "annotation_id" in task or "annotator" in task


def read(documents: Documents, faults: Faults) -> Labels:
    return Labels(list(documents), read_each(documents, _read_file, faults))


def _read_file(path: Path, tasks: list[Any]) -> Iterator[Annotation]:
    for task in tasks:
        with explained(path, lambda: task):  # noqa: B023
            reference = Reference(path, _image_path(task.get("data", task)), path.stem)
            for regions, is_skipped in _region_lists(task):
                sizes = (
                    stated_size(one.get("original_width"), one.get("original_height")) for one in regions
                )
                size = next(filter(None, sizes), None)
                shapes = [shape for region in regions for shape in _shapes(region, size or (1, 1))]
                annotation = Annotation(path, reference, shapes, size, in_fractions=True, subset=path.stem)
                if is_skipped:
                    annotation.leave_out(_SKIPPED)
                yield annotation


def _image_path(data: dict[str, Any]) -> str:
    """An upload's address, a local file's `?d=` path, or a bucket's address with its signature cut off."""
    for value in data.values():
        if isinstance(value, str):
            path = unquote(value.partition("?d=")[2]) or value.partition("?")[0]
            if is_image(Path(path)):
                return path
    raise ValueError("a task names no image file")


def _region_lists(task: dict[str, Any]) -> Iterator[tuple[list[dict[str, Any]], bool]]:
    """Each annotator's regions, the latest first, and whether the task was skipped."""
    if "data" not in task:
        lists = (value for value in task.values() if isinstance(value, list))
        if (
            regions := [one for value in lists for one in value if isinstance(one, dict)]
        ) or "annotator" in task:
            yield regions, False
        return
    for annotation in reversed(task.get("annotations") or task.get("completions") or []):
        # A region whose class comes from a control of its own has two results with one id.
        by_id: dict[object, dict[str, Any]] = {}
        for position, result in enumerate(annotation["result"]):
            if "value" in result:
                by_id.setdefault(result.get("id", position), {}).update(result | result["value"])
        yield list(by_id.values()), bool(annotation.get("was_cancelled"))


def _shapes(region: dict[str, Any], size: Size) -> Iterator[Shape]:
    classes = [name for key, names in region.items() if key.endswith("labels") for name in names]
    if not classes and "original_width" in region:
        yield Shape("a region", left_out=NO_CLASS)
    for name in classes:
        # A rotation keeps its angles only in pixels.
        shape = _in_pixels(region, clean_name(name), size[0] / 100, size[1] / 100)
        left, top, right, bottom = shape.edges
        shape.edges = left / size[0], top / size[1], right / size[0], bottom / size[1]
        yield shape


def _in_pixels(region: dict[str, Any], name: str, x_scale: float, y_scale: float) -> Shape:
    def point(x: str, y: str) -> Size:
        return number(region[x]) * x_scale, number(region[y]) * y_scale

    degrees = number(region.get("rotation") or 0)
    if "points" in region:
        points = region["points"]
        return polygon(
            name, [number(x) * x_scale for x, _ in points], [number(y) * y_scale for _, y in points]
        )
    if "radiusX" in region:
        return ellipse(name, point("x", "y"), point("radiusX", "radiusY"), math.radians(degrees))
    if "height" in region:
        (left, top), (width, height) = point("x", "y"), point("width", "height")
        return rotated_box(name, (left, top, left + width, top + height), degrees, pivot=(left, top))
    return Shape(name, left_out=NOT_A_BOX)
