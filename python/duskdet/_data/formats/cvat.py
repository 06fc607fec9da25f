"""CVAT's own XML, for images and for video: one file for the whole task or project."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from duskdet._data.faults import Faults
from duskdet._data.formats.documents import Documents, explained, read_each
from duskdet._data.source.annotations import (
    NOT_A_BOX,
    Annotation,
    Labels,
    Shape,
    clean_name,
    ellipse,
    number,
    polygon,
    rotated_box,
    stated_size,
)
from duskdet._data.source.matching import Reference


def recognises(root: Element) -> bool:
    return root.tag == "annotations" and any(root.find(tag) is not None for tag in ("meta", "image", "track"))


def read(documents: Documents, faults: Faults) -> Labels:
    annotations = read_each(documents, _read_file, faults)
    declared = (
        name.text or "" for root in documents.values() for name in root.iterfind("meta/*/labels/label/name")
    )
    names = [clean_name(name) for name in declared if name.strip()]
    used = sorted({str(shape.label) for one in annotations for shape in one.shapes if not shape.left_out})
    return Labels(
        list(documents),
        annotations,
        list(dict.fromkeys([*names, *used])) if names else None,
        f"the list of labels in {next(iter(documents))}",
        f"the subsets in {next(iter(documents))}",
    )


def _read_file(path: Path, root: Element) -> Iterator[Annotation]:
    subset = root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or ""
    for image in root.iterfind("image"):
        own_subset = image.get("subset", subset)
        with explained(path, image.attrib.copy):
            yield Annotation(
                path,
                Reference(path, image.attrib["name"], own_subset),
                [_shape(element, element.attrib["label"]) for element in image if "label" in element.attrib],
                stated_size(image.get("width"), image.get("height")),
                subset=own_subset,
            )
    yield from _read_tracks(path, root, subset)


def _read_tracks(path: Path, root: Element, subset: str) -> Iterator[Annotation]:
    """A track has a shape for each frame, and one more, marked `outside`, where it ends."""
    frames = defaultdict(list)
    for track in root.iterfind("track"):
        with explained(path, track.attrib.copy):
            for element in track:
                if "frame" in element.attrib and element.get("outside") != "1":
                    key = track.get("subset", subset), int(element.attrib["frame"])
                    frames[key].append(_shape(element, track.attrib["label"]))
    size = stated_size(*(root.findtext(f"meta//original_size/{side}") for side in ("width", "height")))
    for (own_subset, frame), shapes in sorted(frames.items()):
        yield Annotation(
            path, Reference(path, f"frame_{frame:06}", own_subset), shapes, size, subset=own_subset
        )


def _shape(element: Element, label: str) -> Shape:
    def numbers(*keys: str) -> list[float]:
        return [number(element.attrib[key]) for key in keys]

    name, degrees = clean_name(label), number(element.get("rotation") or 0)
    match element.tag:
        case "box":
            left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
            return rotated_box(name, (left, top, right, bottom), degrees)
        case "polygon":
            values = [number(value) for value in element.attrib["points"].replace(";", ",").split(",")]
            return polygon(name, values[0::2], values[1::2])
        case "ellipse":
            x, y, a, b = numbers("cx", "cy", "rx", "ry")
            return ellipse(name, (x, y), (a, b), math.radians(degrees))
        case "mask":
            left, top, width, height = numbers("left", "top", "width", "height")
            return polygon(name, [left, left + width], [top, top + height])
    return Shape(name, left_out=NOT_A_BOX)
