"""Create ML's JSON, as LabelImg and Roboflow write it: a list of images, with boxes by their centres."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from duskdet._data.faults import Faults
from duskdet._data.formats.documents import Documents, explained, read_each
from duskdet._data.source.annotations import Annotation, Labels, Shape, clean_name, number
from duskdet._data.source.matching import Reference


def recognises(document: Any) -> bool:
    if not (isinstance(document, list) and document and isinstance(entry := document[0], dict)):
        return False
    return bool({"image", "imagefilename"} & entry.keys() and {"annotations", "annotation"} & entry.keys())


def read(documents: Documents, faults: Faults) -> Labels:
    return Labels(list(documents), read_each(documents, _read_file, faults))


def _read_file(path: Path, entries: list[Any]) -> Iterator[Annotation]:
    for entry in entries:
        with explained(path, lambda: entry):  # noqa: B023
            shapes = []
            for item in entry["annotation" if "annotation" in entry else "annotations"]:
                x, y, width, height = (
                    number(item["coordinates"][key]) for key in ("x", "y", "width", "height")
                )
                edges = x - width / 2, y - height / 2, x + width / 2, y + height / 2
                shapes.append(Shape(clean_name(item["label"]), edges))
            written = str(entry.get("imagefilename") or entry["image"])
            # LabelImg writes a file for each image, whose name says nothing of a split.
            subset = path.stem if len(entries) > 1 else ""
            yield Annotation(
                path, Reference(path, written, subset, is_by_stem=not subset), shapes, subset=subset
            )
