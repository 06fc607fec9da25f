"""The JSON of the VGG Image Annotator, in which makesense exports polygons: the regions of each file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from duskdet._data.faults import Faults
from duskdet._data.formats.documents import Documents, explained, read_each
from duskdet._data.source.annotations import (
    NO_CLASS,
    NOT_A_BOX,
    Annotation,
    Labels,
    Shape,
    clean_name,
    ellipse,
    number,
    polygon,
)
from duskdet._data.source.matching import Reference


def recognises(document: Any) -> bool:
    first = next(iter(_entries(document)), None) if isinstance(document, dict) else None
    return isinstance(first, dict) and {"filename", "regions"} <= first.keys()


def read(documents: Documents, faults: Faults) -> Labels:
    return Labels(list(documents), read_each(documents, _read_file, faults))


def _entries(document: dict[str, Any]) -> list[Any]:
    """A saved project has them under a key of their own."""
    entries = document.get("_via_img_metadata")
    return list((entries if isinstance(entries, dict) else document).values())


def _read_file(path: Path, document: dict[str, Any]) -> Iterator[Annotation]:
    for entry in _entries(document):
        with explained(path, lambda: entry):  # noqa: B023
            regions = entry["regions"].values() if isinstance(entry["regions"], dict) else entry["regions"]
            shapes = [_shape(one["shape_attributes"], one["region_attributes"]) for one in regions]
            yield Annotation(
                path, Reference(path, str(entry["filename"]), path.stem), shapes, subset=path.stem
            )


def _shape(outline: dict[str, Any], attributes: dict[str, Any]) -> Shape:
    def numbers(*keys: str) -> list[float]:
        return [number(outline[key]) for key in keys]

    names = [attributes["label"]] if "label" in attributes else list(attributes.values())
    if len(names) > 1:
        raise ValueError("a region has several attributes, and none is called `label` to tell its class")
    if not any(names):
        return Shape("a region", left_out=NO_CLASS)
    name = clean_name(names[0])
    match outline["name"]:
        case "rect":
            left, top, width, height = numbers("x", "y", "width", "height")
            return Shape(name, (left, top, left + width, top + height))
        case "polygon":
            return polygon(
                name, *([number(value) for value in outline[f"all_points_{axis}"]] for axis in "xy")
            )
        case "circle" | "ellipse":
            x, y, a, b = numbers("cx", "cy", *(("r", "r") if "r" in outline else ("rx", "ry")))
            return ellipse(name, (x, y), (a, b), number(outline.get("theta", 0)))
    return Shape(name, left_out=NOT_A_BOX)
