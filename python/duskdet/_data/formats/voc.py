"""Pascal VOC: an XML file for each image, beside it or in Annotations/."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from duskdet._data.faults import Fault, Faults
from duskdet._data.formats.collection import (
    Collection,
    Picture,
    distinctly_named,
    divide,
    files_beneath,
    from_pixels,
    split_named_in,
)
from duskdet._data.formats.orientation import Size, find_turns, turned
from duskdet._errors import DataError, Error
from duskdet._image.loading import Orientation, image_size
from duskdet._io.filekind import IMAGE_SUFFIXES
from duskdet._io.files import read_bytes
from duskdet._io.text import read_lines

_MALFORMED = Fault("Annotations that cannot be read", "Correct or remove them.", fatal=True)
_NO_IMAGE = Fault("Annotations without an image of the same name", "They are skipped.")
_CASE_ONLY = Fault(
    "Class names that differ only in case", "They become separate classes. If they are one, spell them alike."
)
_EDGES = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True)
class _Annotation:
    path: Path
    image: Path
    size: Size
    states_size: bool
    objects: list[tuple[str, bool, list[float]]]
    """Name, whether it is difficult, and edges."""


def read(source: Path, faults: Faults) -> Collection:
    images = defaultdict(list)
    for image in files_beneath(source, IMAGE_SUFFIXES):
        if not image.parent.name.startswith("Segmentation"):
            images[image.stem].append(image)
    paths = files_beneath(source, [".xml"])
    if not paths:
        raise DataError(f"{source} holds no .xml file. Give the folder with Annotations/ and JPEGImages/.")

    annotations = []
    for path in paths:
        if path.stem not in images:
            faults.add(_NO_IMAGE, str(path))
            continue
        nearest = max(images[path.stem], key=lambda image: len(os.path.commonpath([image, path])))
        try:
            annotations.append(_parse(path, nearest))
        except Error as error:
            faults.add(_MALFORMED, str(error))
        except (ElementTree.ParseError, ValueError) as error:
            faults.add(_MALFORMED, f"{path}: {error}")

    turns = find_turns({item.image: item.size if item.states_size else None for item in annotations}, faults)
    annotations = [_upright(item, turns[item.image]) if item.image in turns else item for item in annotations]
    names = _class_names(annotations, faults)
    ids = {name: number for number, name in enumerate(names)}
    splits_of = cache(_published_splits)
    pictures = []
    for item in annotations:
        plain, difficult = (
            [[ids[name], *edges] for name, hard, edges in item.objects if hard == wanted]
            for wanted in (False, True)
        )
        relative = item.image.relative_to(source)
        published = splits_of(item.path.parent)
        pictures.append(
            Picture(
                item.image,
                "/".join(part for part in relative.parts if part != "JPEGImages"),
                from_pixels(plain, item.size, item.path, faults),
                published.get(item.path.stem, "test") if published else split_named_in(relative.parent),
                from_pixels(difficult, item.size, item.path, faults),
            )
        )
    return Collection(names, *divide(distinctly_named(pictures), source))


def _parse(path: Path, image: Path) -> _Annotation:
    root = _read_xml(path)

    def number(element: ElementTree.Element, tag: str, default: str = "") -> float:
        if not (text := (element.findtext(tag) or default).strip()):
            raise ValueError(f"an object lacks <{tag}>")
        return float(text.replace(",", "."))

    objects = []
    for element in root.findall("object"):
        if not (name := " ".join(element.findtext("name", "").split())):
            raise ValueError("an object lacks <name>")
        difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
        # VOC counts pixels from 1.
        objects.append((name, difficult, [number(element, f"bndbox/{edge}") - 1 for edge in _EDGES]))
    size = number(root, "size/width", "0"), number(root, "size/height", "0")
    states_size = min(size) > 0
    return _Annotation(path, image, size if states_size else image_size(image), states_size, objects)


def _upright(item: _Annotation, turn: Orientation) -> _Annotation:
    stored = item.size if item.states_size else image_size(item.image, exif=False)
    xyxy, size = turned(np.array([edges for *_, edges in item.objects]), stored, turn)
    objects = [
        (name, hard, edges) for (name, hard, _), edges in zip(item.objects, xyxy.tolist(), strict=True)
    ]
    return replace(item, size=size, objects=objects)


def _class_names(annotations: list[_Annotation], faults: Faults) -> list[str]:
    names = sorted({name for annotation in annotations for name, _, _ in annotation.objects})
    spellings = defaultdict(list)
    for name in names:
        spellings[name.casefold()].append(name)
    for alike in spellings.values():
        if len(alike) > 1:
            faults.add(_CASE_ONLY, " and ".join(alike))
    return names


def _read_xml(path: Path) -> ElementTree.Element:
    content = read_bytes(path)
    # The parser knows no multi-byte encoding but Unicode's, and Chinese and Japanese tools declare others.
    if declared := re.match(rb"<\?xml[^>]*encoding=[\"'](?!utf)([\w.-]+)", content, re.IGNORECASE):
        try:
            return ElementTree.fromstring(content.decode(declared[1].decode()))
        except (LookupError, UnicodeError):
            raise ValueError(f"it cannot be read as {declared[1].decode()}. Save it as UTF-8") from None
    return ElementTree.fromstring(content)


def _published_splits(annotations: Path) -> dict[str, str]:
    """Each id's split in ImageSets/Main: trainval and test if test has labels, else train and val."""
    for pair in (("trainval", "test"), ("train", "val")):
        lists = [annotations.parent / "ImageSets" / "Main" / f"{name}.txt" for name in pair]
        if all(path.is_file() for path in lists):
            train, valid = ([line for _, line in read_lines(path)] for path in lists)
            if valid and (annotations / f"{valid[0]}.xml").is_file():
                return dict.fromkeys(train, "train") | dict.fromkeys(valid, "val")
    return {}
