"""Pascal VOC: an XML file for each image."""

import math
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from duskdet._data.faults import Faults
from duskdet._data.formats.documents import Documents, read_each
from duskdet._data.source.annotations import (
    DIFFICULT,
    Annotation,
    Labels,
    Reason,
    Shape,
    clean_name,
    number,
    polygon,
    rotated_box,
    stated_size,
)
from duskdet._data.source.matching import Reference

_PART = Reason("marking a part of another object", "Make each an <object> to train on it.")
_STRAY = Reason("outside any <object>", "Put each <bndbox> into an <object> with its <name>.")


def recognises(root: Element) -> bool:
    return root.tag == "annotation" or root.find(".//object/bndbox") is not None


def read(documents: Documents, faults: Faults) -> Labels:
    return Labels(list(documents), read_each(documents, _read_file, faults))


def _read_file(path: Path, root: Element) -> Iterator[Annotation]:
    # Some converters gather the annotations of a whole set in one file.
    entries = [root] if root.tag == "annotation" else root.findall(".//annotation") or [root]
    for entry in entries:
        written, folder = (entry.findtext(tag, "").strip() for tag in ("filename", "folder"))
        yield Annotation(
            path,
            Reference(path, written or path.stem, folder, is_by_stem=len(entries) == 1),
            [shape for element in entry.iter("object") for shape in _shapes(element)] + _stray_boxes(entry),
            stated_size(entry.findtext("size/width"), entry.findtext("size/height")),
        )


def _stray_boxes(entry: Element) -> list[Shape]:
    holders = (element for element in entry.iter() if element.tag not in ("object", "part"))
    return [
        Shape(holder.findtext("name", "").strip() or f"<{holder.tag}>", left_out=_STRAY)
        for holder in holders
        for _ in holder.findall("bndbox")
    ]


def _shapes(element: Element) -> Iterator[Shape]:
    if not (written := element.findtext("name", "").strip()):
        raise ValueError("an object lacks <name>")
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "1.0", "true", "yes")
    for shape in _outlines(element, clean_name(written)):
        shape.left_out = DIFFICULT if is_difficult else None
        yield shape
    for part in element.findall("part"):
        yield Shape(part.findtext("name", "").strip() or "part", left_out=_PART)


def _outlines(element: Element, name: str) -> list[Shape]:
    boxes, outline, rotated = element.findall("bndbox"), element.find("polygon"), element.find("robndbox")
    if not boxes and outline is not None:
        # Roboflow writes <x1>, <y1>, <x2>..., and LabelMe a <pt> with <x> and <y> for each point.
        xs, ys = (
            [number(one.text or "") - 1 for one in outline.iter() if one.tag[0] == axis] for axis in "xy"
        )
        return [polygon(name, xs, ys)]
    if not boxes and rotated is not None:
        x, y, width, height, angle = (_number(rotated, tag) for tag in ("cx", "cy", "w", "h", "angle"))
        edges = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        return [rotated_box(name, edges, math.degrees(angle))]
    # CVAT keeps a box's rotation among its attributes.
    degrees = number(element.findtext("attributes/attribute[name='rotation']/value") or 0)
    shapes = []
    for box in boxes or [Element("bndbox")]:
        # VOC counts pixels from 1.
        left, top, right, bottom = (_number(box, tag) - 1 for tag in ("xmin", "ymin", "xmax", "ymax"))
        shapes.append(rotated_box(name, (left, top, right, bottom), degrees))
    return shapes


def _number(element: Element, tag: str) -> float:
    if not (text := element.findtext(tag, "").strip()):
        raise ValueError(f"an object lacks <{element.tag}/{tag}>")
    return number(text)
