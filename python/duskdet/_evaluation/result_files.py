"""The files of `detector valid`: detections in the forms that COCO's and VOC's own tools read."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from duskdet._data.faults import Faults
from duskdet._data.formats.coco import CocoFile, CocoImage
from duskdet._evaluation.predictions import ImagePredictions
from duskdet._evaluation.scoring import MetricSettings
from duskdet._evaluation.validation import ValidationSet
from duskdet._io.datafile import DataFile
from duskdet._io.files import read_bytes, replacing

_COCO_CATEGORY_IDS = [k for k in range(1, 91) if k not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def category_ids(names: Sequence[str]) -> list[int]:
    """COCO's own numbers for COCO's classes. Any other set counts from 1."""
    is_coco = len(names) == len(_COCO_CATEGORY_IDS) and (names[0], names[-1]) == ("person", "toothbrush")
    return _COCO_CATEGORY_IDS if is_coco else list(range(1, len(names) + 1))


def image_ids(images: Sequence[Path]) -> list[int]:
    """The number that ends each name, if those tell the images apart. Else places in the list, from 1."""
    endings = [re.search(r"(?:^|_)0*([0-9]{1,15})$", image.stem) for image in images]
    numbers = [int(ending[1]) for ending in endings if ending]
    return numbers if len(set(numbers)) == len(images) else list(range(1, len(images) + 1))


def is_coco_results(path: Path) -> bool:
    """Whether the file holds detections, as opposed to annotations or anything else."""
    return re.match(rb'\s*(\Z|\[\s*(\Z|\]|\{\s*"image_id"))', read_bytes(path, 256)) is not None


def write_coco_results(
    path: Path, results: Sequence[ImagePredictions], images: Sequence[int | str], categories: Sequence[int]
) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.write("[")
        separator = "\n"
        for result in results:
            image, predictions = json.dumps(images[result.index]), result.clipped()
            for (left, top, right, bottom), class_id, score in zip(
                predictions.xyxy.tolist(),
                predictions.class_id.tolist(),
                predictions.score.tolist(),
                strict=True,
            ):
                file.write(
                    f'{separator}{{"image_id":{image}, "category_id":{categories[class_id]}, '
                    f'"bbox":[{left:f}, {top:f}, {right - left:f}, {bottom - top:f}], "score":{score:f}}}'
                )
                separator = ",\n"
        file.write("\n]\n")


def labels_as_coco(
    data: DataFile, names: list[str], images: Sequence[Path], results: Sequence[ImagePredictions]
) -> CocoFile | None:
    """The labels as ground truth with the ids of the results. None for a list without sound labels."""
    faults = Faults()
    validation = faults.attempt(ValidationSet, data, names, MetricSettings(), faults)
    if validation is None or faults.errors:
        return None
    listed, ids = {one.image: one for one in validation.listed}, image_ids(images)
    entries = []
    for result in results:
        image = images[result.index]
        truths = validation.truths(listed[image], result.size)
        entries.append(CocoImage(ids[result.index], str(image), *result.size, truths))
    return CocoFile(category_ids(names), names, entries)


def voc_paths(prefix: str, names: Sequence[str]) -> list[Path]:
    """One file for each class, named `prefix` and the class."""
    safe = [re.sub(r"[/\\\0]", "_", name) for name in names]
    stems = _first_distinct(safe, [f"{name}_{k}" for k, name in enumerate(safe)])
    return [Path(f"{prefix}{stem}.txt") for stem in stems]


def voc_results(
    prefix: str, results: Sequence[ImagePredictions], images: Sequence[Path], names: Sequence[str]
) -> dict[Path, str]:
    """The text of each of the `voc_paths`."""
    ids = _first_distinct(
        [image.name.partition(".")[0] for image in images],
        [image.stem for image in images],
        list(map(str, images)),
    )
    ids = [" ".join(name.splitlines()) for name in ids]
    lines: list[list[str]] = [[] for _ in names]
    for result in results:
        predictions = result.predictions
        # VOC counts pixels from 1.
        edges = np.clip(predictions.xyxy + 1, (1, 1, -np.inf, -np.inf), (np.inf, np.inf, *result.size))
        for (left, top, right, bottom), class_id, score in zip(
            edges.tolist(), predictions.class_id.tolist(), predictions.score.tolist(), strict=True
        ):
            lines[class_id].append(f"{ids[result.index]} {score:f} {left:f} {top:f} {right:f} {bottom:f}\n")
    return dict(zip(voc_paths(prefix, names), map("".join, lines), strict=True))


def _first_distinct(*namings: list[str]) -> list[str]:
    return next((naming for naming in namings if len(set(naming)) == len(naming)), namings[-1])
