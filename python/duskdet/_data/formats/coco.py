"""COCO: JSON files that list images, categories and annotations."""

import functools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from duskdet._data.faults import Fault, Faults
from duskdet._data.formats.documents import Documents, explained
from duskdet._data.source.annotations import (
    CROWD,
    NOT_A_BOX,
    Annotation,
    ExtraFiles,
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
from duskdet._errors import DataError
from duskdet._geometry import Truths, areas
from duskdet._io.documents import read_json

_UNLISTED_ID = Reason("with an image id that `images` lacks", "Add the images' entries.")
_OTHER_IDS = Fault("COCO files whose categories differ", "Their classes are matched by name.")
_SAME_NAME = Fault("Categories that share a name", "They become one class.")


@dataclass(frozen=True)
class CocoImage:
    id: int | str
    file_name: str
    width: int
    height: int
    truths: Truths


@dataclass(frozen=True)
class CocoFile:
    """Class k is the category with the k-th lowest id."""

    category_ids: list[int]
    names: list[str]
    images: list[CocoImage]

    def to_json(self) -> str:
        images = [
            {"id": image.id, "file_name": image.file_name, "width": image.width, "height": image.height}
            for image in self.images
        ]
        categories = [
            {"id": id, "name": name} for id, name in zip(self.category_ids, self.names, strict=True)
        ]
        annotations: list[dict[str, object]] = []
        for image in self.images:
            truths = image.truths
            boxes = np.hstack([truths.xyxy[:, :2], truths.xyxy[:, 2:] - truths.xyxy[:, :2]]).round(6)
            for box, class_id, crowd, area in zip(
                boxes, truths.class_id, truths.ignored, truths.area, strict=True
            ):
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": image.id,
                        "category_id": self.category_ids[class_id],
                        "bbox": box.tolist(),
                        "area": float(area),
                        "iscrowd": int(crowd),
                    }
                )
        return json.dumps(
            {"info": {}, "images": images, "categories": categories, "annotations": annotations}
        )


@dataclass(frozen=True)
class _Content:
    """What one file says."""

    names: dict[int, str]
    """By category id, rising."""
    annotations: list[Annotation]
    category_ids: dict[Annotation, list[int]]
    """Of each shape. Names alone could not tell two categories of one name apart."""
    empty_root: int | None
    """Roboflow heads the categories with one that stands for the project, and that has no boxes."""


def recognises(document: Any) -> bool:
    """A list of test images has no `annotations`, and a file of captions no `categories`."""
    if not isinstance(document, dict) or not isinstance(entries := document.get("annotations"), list):
        return False
    is_captions = bool(entries) and isinstance(entries[0], dict) and "caption" in entries[0]
    return ("images" in document or "categories" in document) and not is_captions


def read_coco_file(path: Path) -> CocoFile:
    """The file as it is, for scoring."""
    if not recognises(document := read_json(path)):
        raise DataError(f"{path} is not a COCO file: it needs `images`, `categories` and `annotations`.")
    content = _interpret(document, path)
    class_of, images = {category: k for k, category in enumerate(content.names)}, []
    for one in content.annotations:
        if one.stated_size is None and not one.left_out:
            raise DataError(f"{one.where}: the width and the height must be positive. Correct that entry.")
        if not one.left_out:
            class_ids = [class_of[category] for category in content.category_ids[one]]
            images.append(_coco_image(one, one.reference.written, one.image_id, class_ids))
    return CocoFile(list(class_of), list(content.names.values()), images)


def read(documents: Documents, faults: Faults) -> Labels:
    contents = {
        path: content
        for path, document in documents.items()
        if (content := faults.attempt(_interpret, document, path))
    }
    annotations = [one for content in contents.values() for one in content.annotations]
    roots = [one.names[one.empty_root] for one in contents.values() if one.empty_root is not None]
    is_root_empty = bool(roots) and len(roots) == len(contents)
    ids = _merge_categories(contents, is_root_empty, faults)
    first = next(iter(documents))
    origin = f"the categories of {first}"
    if is_root_empty:
        origin += f", without Roboflow's empty root category {roots[0]}"
    return Labels(
        list(documents), annotations, list(ids), origin, ground_truth=functools.partial(_valid_json, ids)
    )


def _merge_categories(
    contents: Mapping[Path, _Content], is_root_empty: bool, faults: Faults
) -> dict[str, int]:
    """The id of each class, in the order of the classes."""
    ids: dict[str, int] = {}
    for path, content in contents.items():
        own: dict[str, int] = {}
        for category, name in content.names.items():
            if (
                not (is_root_empty and category == content.empty_root)
                and own.setdefault(name, category) != category
            ):
                faults.add(_SAME_NAME, f"{path}: {name} has the ids {own[name]} and {category}")
        if ids and own != ids:
            name = min(name for name, _ in own.items() ^ ids.items())
            faults.add(_OTHER_IDS, f"{next(iter(contents))} and {path} differ on {name}")
        ids |= {name: category for name, category in own.items() if name not in ids}
    return ids


def _valid_json(ids: Mapping[str, int], names: list[str], valid: Mapping[str, Annotation]) -> ExtraFiles:
    """The source's own ids are kept where they can be, so that results fit its files too."""
    category_ids = [ids.get(name, 0) for name in names]
    if category_ids != sorted(set(category_ids)) or not ids.keys() >= set(names):
        category_ids = list(range(1, len(names) + 1))
    has_distinct_ids = len({one.image_id for one in valid.values()}) == len(valid)
    class_of, images = {name: k for k, name in enumerate(names)}, []
    for position, (name, one) in enumerate(valid.items(), start=1):
        class_ids = [class_of.get(str(shape.label), -1) for shape in one.shapes]
        images.append(_coco_image(one, name, one.image_id if has_distinct_ids else position, class_ids))
    return {"annotations": ("valid.json", CocoFile(category_ids, names, images).to_json())}


def _coco_image(
    annotation: Annotation, name: str, image_id: int | str, class_ids: Sequence[int]
) -> CocoImage:
    scored = [
        pair for pair in zip(annotation.shapes, class_ids, strict=True) if pair[0].left_out in (None, CROWD)
    ]
    xyxy = np.array([shape.edges for shape, _ in scored], np.float64).reshape(-1, 4)
    stated_areas = np.array([shape.area for shape, _ in scored], np.float64)
    truths = Truths(
        xyxy,
        np.array([class_id for _, class_id in scored], np.int64),
        np.array([shape.left_out is CROWD for shape, _ in scored], np.bool_),
        np.where(stated_areas > 0, stated_areas, areas(xyxy)),
    )
    width, height = annotation.stated_size or annotation.size
    return CocoImage(image_id, name, int(width), int(height), truths)


def _key(image_id: object) -> str:
    """Converters write one id as 7, 7.0 and "7"."""
    if not isinstance(image_id, str | int | float):
        raise ValueError("an id must be a number or a string")
    return str(int(image_id) if isinstance(image_id, float) and image_id.is_integer() else image_id)


def _interpret(document: dict[str, Any], path: Path) -> _Content:
    if lacking := [part for part in ("images", "categories") if not isinstance(document.get(part), list)]:
        raise DataError(f"{path} has no list of `{lacking[0]}`, which a COCO file needs. Export it again.")
    subset = path.stem.removeprefix("instances_")
    names: dict[int, str] = {}
    by_id: dict[str, Annotation] = {}
    category_ids: dict[Annotation, list[int]] = defaultdict(list)
    entry: Any = None
    with explained(path, lambda: entry):
        for entry in document["categories"]:
            category, name = int(entry["id"]), clean_name(entry["name"])
            if names.setdefault(category, name) != name:
                raise DataError(
                    f"{path}: {names[category]} and {name} both have the id {category}. Correct one."
                )
        for entry in document["images"]:
            reference = Reference(path, str(entry["file_name"]), subset)
            size = stated_size(entry.get("width"), entry.get("height"))
            one = Annotation(path, reference, [], size, subset=subset, image_id=entry["id"])
            if (other := by_id.setdefault(_key(entry["id"]), one)).reference != reference:
                raise DataError(
                    f"{path}: {other.reference.written} and {reference.written} both have the id "
                    f"{entry['id']}, so their boxes cannot be told apart. Give each image its own id."
                )
        for entry in document["annotations"]:
            if (key := _key(entry["image_id"])) not in by_id:
                by_id[key] = Annotation(path, Reference(path, f"image id {key}"))
                by_id[key].leave_out(_UNLISTED_ID)
            category = int(entry["category_id"])
            by_id[key].shapes.append(_shape(entry, names[category]))
            category_ids[by_id[key]].append(category)

    parents = {int(one["id"]): str(one.get("supercategory")) for one in document["categories"]}
    is_root = parents.pop(0, "") == "none" and names[0] in map(
        clean_name, filter(str.strip, parents.values())
    )
    is_empty = is_root and not any(0 in used for used in category_ids.values())
    return _Content(dict(sorted(names.items())), list(by_id.values()), category_ids, 0 if is_empty else None)


def _shape(entry: dict[str, Any], name: str) -> Shape:
    outline, attributes = entry.get("segmentation"), entry.get("attributes")
    is_from_cvat = isinstance(attributes, dict) and "occluded" in attributes
    if any(box := [number(value) for value in entry.get("bbox") or ()]) or (box and not outline):
        if len(box) != 4:
            raise ValueError("`bbox` needs four numbers: left, top, width and height")
        degrees = number(entry["attributes"].get("rotation") or 0) if is_from_cvat else 0
        shape = rotated_box(name, (box[0], box[1], box[0] + box[2], box[1] + box[3]), degrees)
        shape.is_outline |= bool(outline)
    elif isinstance(outline, list) and outline:
        values = [number(value) for part in outline for value in (part if isinstance(part, list) else [part])]
        shape = polygon(name, values[0::2], values[1::2])
    else:
        return Shape(name, left_out=NOT_A_BOX)
    shape.area = number(entry.get("area") or 0)
    # COCO keeps masks for crowds, so CVAT calls each of its masks one.
    if int(entry.get("iscrowd") or 0) and not (is_from_cvat and isinstance(outline, dict)):
        shape.left_out = CROWD
    return shape
