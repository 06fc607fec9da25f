"""COCO: JSON files that list images, categories and annotations."""

import json
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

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
from duskdet._data.formats.orientation import find_turns, turned
from duskdet._errors import DataError
from duskdet._geometry import Truths
from duskdet._image.loading import Orientation
from duskdet._io.text import read_text

_ABSENT = Fault("Annotated images that were not found", "They are skipped.")
_PARTS = ("images", "categories", "annotations")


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


def read_coco_file(path: Path) -> CocoFile:
    document = _load(path)
    if document is None:
        raise DataError(f"{path} is not a COCO file: it needs `images`, `categories` and `annotations`.")
    return _interpret(document, path)


def read(source: Path, faults: Faults) -> Collection:
    paths = files_beneath(source, [".json"]) if source.is_dir() else [source]
    # The published archive also has keypoints and captions, for the same images.
    paths = [path for path in paths if path.name.startswith("instances")] or paths
    files = {path: _interpret(document, path) for path in paths if (document := _load(path))}
    if not files:
        raise DataError(f"{source} has no JSON file with `images`, `categories` and `annotations`.")
    first_path, first = next(iter(files.items()))

    located = []
    for number, (path, file) in enumerate(files.items()):
        if file.names != first.names:
            raise DataError(
                f"{path} and {first_path} have different categories. Give one of them as the source."
            )
        split = split_named_in(path.stem) or (
            split_named_in(path.parent.name) if path.parent != source else ""
        )
        folders = _image_folders(path)
        for image in file.images:
            written = PurePosixPath(image.file_name.replace("\\", "/"))
            places = (folder / tail for tail in (written, written.name) for folder in folders)
            if (found := next((place for place in places if place.is_file()), None)) is None:
                faults.add(_ABSENT, f"{path}: {image.file_name}")
                continue
            located.append((path, image, found, f"{split or number}/{written.name}", split))

    turns = find_turns({found: (image.width, image.height) for _, image, found, _, _ in located}, faults)
    pictures, originals = [], []
    for path, image, found, name, split in located:
        if found in turns:
            image = _upright(image, turns[found])
        rows = np.column_stack([image.truths.class_id, image.truths.xyxy])[~image.truths.ignored]
        boxes = from_pixels(rows, (image.width, image.height), f"{path}, {image.file_name}", faults)
        pictures.append(Picture(found, name, boxes, split))
        originals.append(image)

    pictures = distinctly_named(pictures)
    train, valid = divide(pictures, source)
    original_of = {picture.name: image for picture, image in zip(pictures, originals, strict=True)}
    held_out = [replace(original_of[picture.name], file_name=picture.name) for picture in valid]
    if len({image.id for image in held_out}) < len(held_out):
        held_out = [replace(image, id=number) for number, image in enumerate(held_out, start=1)]
    annotations = replace(first, images=held_out).to_json()
    return Collection(first.names, train, valid, {"annotations": ("valid.json", annotations)})


def _upright(image: CocoImage, turn: Orientation) -> CocoImage:
    xyxy, (width, height) = turned(image.truths.xyxy, (image.width, image.height), turn)
    return replace(image, width=int(width), height=int(height), truths=replace(image.truths, xyxy=xyxy))


def _image_folders(annotations: Path) -> list[Path]:
    """Where the images of annotations/instances_val2017.json, and of the usual exports, may lie."""
    part, folder = annotations.stem.rpartition("_")[2], annotations.absolute().parent
    tails = (part, f"images/{part}", "", "images", "data")
    return [base / tail for base in (folder, folder.parent) for tail in tails if (base / tail).is_dir()]


def _load(path: Path) -> dict[str, Any] | None:
    """The file's content, or None if it is JSON of some other kind."""
    try:
        document = json.loads(read_text(path, "a JSON file"))
    except json.JSONDecodeError as error:
        raise DataError(f"{path}:{error.lineno}: not valid JSON ({error.msg}). Export it again.") from None
    return document if isinstance(document, dict) and all(part in document for part in _PARTS) else None


def _interpret(document: dict[str, Any], path: Path) -> CocoFile:
    entry: Any = None
    try:
        names, rows, images = {}, dict[int | str, list[list[float]]](), []
        for entry in document["categories"]:
            names[int(entry["id"])] = " ".join(str(entry["name"]).split())
        class_of = {category: number for number, category in enumerate(sorted(names))}
        for entry in document["annotations"]:
            left, top, width, height = map(float, entry["bbox"])
            area, crowd = float(entry.get("area") or width * height), int(entry.get("iscrowd") or 0)
            row = [left, top, left + width, top + height, class_of[int(entry["category_id"])], crowd, area]
            rows.setdefault(entry["image_id"], []).append(row)
        for entry in document["images"]:
            table = np.array(rows.get(entry["id"], []), np.float64).reshape(-1, 7)
            truths = Truths(table[:, :4], table[:, 4].astype(np.int64), table[:, 5] > 0, table[:, 6])
            size = int(entry["width"]), int(entry["height"])
            if min(size) <= 0:
                raise ValueError("the size must be positive")
            images.append(CocoImage(entry["id"], str(entry["file_name"]), *size, truths))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise DataError(f"{path}: {cause}, in {str(entry)[:200]}. Correct or remove that entry.") from None
    return CocoFile(list(class_of), [names[category] for category in class_of], images)
