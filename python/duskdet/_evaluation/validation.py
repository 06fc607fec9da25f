"""The validation set that a .data file names, and the scoring of models on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import TypeVar

import numpy as np

from duskdet._data.faults import Faults
from duskdet._data.formats.coco import CocoFile, CocoImage, read_coco_file
from duskdet._data.formats.fddb import read_ellipses
from duskdet._data.image_lists import ListedImage, read_difficult, read_labelled_list
from duskdet._data.image_store import ImageStore
from duskdet._data.labels import box_table
from duskdet._errors import DataError
from duskdet._evaluation.metrics import coco
from duskdet._evaluation.metrics.boxes import Predictions
from duskdet._evaluation.predictions import (
    MAP_POSTPROCESSING,
    VALID_POSTPROCESSING,
    ImagePredictions,
    OnProgress,
    Postprocessing,
    predict_images,
)
from duskdet._evaluation.result import Evaluation
from duskdet._evaluation.scoring import MetricSettings, score_coco, score_darknet, with_roc
from duskdet._geometry import Truths, areas, corners
from duskdet._inference.engine import LoadedModel
from duskdet._io.datafile import DataFile
from duskdet._io.ranks import Ranks

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class ValidationRun:
    """A model's scores, and the boxes behind them. The lists have an entry for each image that was read."""

    evaluation: Evaluation
    settings: MetricSettings
    postprocessing: Postprocessing
    letterbox: bool
    images: list[Path]
    results: list[ImagePredictions]
    truths: list[Truths]
    predictions: list[Predictions]
    """As they were scored: clipped for COCO's metric, and not for Darknet's."""


class ValidationSet:
    def __init__(self, data: DataFile, names: list[str], settings: MetricSettings, faults: Faults) -> None:
        self._names, self._settings = names, settings
        listing = data.file("valid")
        self.listed = read_labelled_list(listing, len(names), faults)
        self._images = [one.image for one in self.listed]
        self._difficult = {}
        if "difficult" in data:
            self._difficult = read_difficult(data.file("difficult"), listing, len(names), faults)
        self._annotations = []
        if settings.metric == "coco" and "annotations" in data:
            self._annotations = read_annotations(data, self._images, len(names)).images
        self._ellipses = []
        if settings.metric == "fddb":
            if "ellipses" not in data:
                raise DataError(
                    f"{data.path} has no `ellipses`, which the FDDB score needs. See `duskdet init fddb`."
                )
            path = data.file("ellipses")
            by_name = {f"{name}.jpg": rows for name, rows in read_ellipses(path).items()}
            self._ellipses = _entries_of(self._images, by_name, path)

    def run(
        self,
        loaded: LoadedModel,
        store: ImageStore,
        letterbox: bool,
        ranks: Ranks,
        on_progress: OnProgress | None = None,
    ) -> ValidationRun:
        # The COCO mode scores exactly the boxes that `detector valid` writes.
        is_coco = self._settings.metric == "coco"
        postprocessing = VALID_POSTPROCESSING if is_coco else MAP_POSTPROCESSING
        results = predict_images(loaded, self._images, store, postprocessing, letterbox, ranks, on_progress)
        truths = [self._truths_of(result) for result in results]
        predictions = [result.clipped() if is_coco else result.predictions for result in results]
        evaluation = (score_coco if is_coco else score_darknet)(
            truths, predictions, self._names, self._settings
        )
        if self._ellipses:
            from duskdet._evaluation.metrics import fddb

            faces = [fddb.Faces(self._ellipses[result.index], *result.size) for result in results]
            evaluation = with_roc(evaluation, fddb.discrete_roc(faces, predictions))
        limit = (
            f"at most {coco.DETECTION_LIMIT} detections per image and class"
            if is_coco
            else "no detection limit"
        )
        conditions = (
            f" {len(results):,} images, {'letterboxed' if letterbox else 'stretched'} to "
            f"{loaded.model.width}x{loaded.model.height}, {loaded.precision}; "
            f"score floor {postprocessing.score_threshold}, NMS {postprocessing.nms}, {limit}"
        )
        return ValidationRun(
            evaluation=replace(evaluation, report=f"{conditions}\n{evaluation.report}"),
            settings=self._settings,
            postprocessing=postprocessing,
            letterbox=letterbox,
            images=[self._images[result.index] for result in results],
            results=results,
            truths=truths,
            predictions=predictions,
        )

    def truths(self, listed: ListedImage, size: tuple[int, int]) -> Truths:
        boxes = np.vstack([listed.boxes, self._difficult.get(listed.line, box_table())])
        xyxy = corners(boxes[:, 1:]) * (size * 2)
        return Truths(
            xyxy, boxes[:, 0].astype(np.int64), np.arange(len(boxes)) >= len(listed.boxes), areas(xyxy)
        )

    def _truths_of(self, result: ImagePredictions) -> Truths:
        if not self._annotations:
            return self.truths(self.listed[result.index], result.size)
        # The images may have been resized since they were labelled.
        stated = self._annotations[result.index]
        scale = np.divide(result.size, (stated.width, stated.height))
        return replace(stated.truths, xyxy=stated.truths.xyxy * np.tile(scale, 2))


def read_annotations(data: DataFile, images: Sequence[Path], classes: int) -> CocoFile:
    """The COCO file that `data` names, with its images in the order of `images`."""
    path = data.file("annotations")
    file = read_coco_file(path)
    if len(file.names) != classes:
        raise DataError(f"{path} has {len(file.names)} categories, but the model has {classes} classes.")
    by_name: dict[str, CocoImage] = {image.file_name: image for image in file.images}
    return replace(file, images=_entries_of(images, by_name, path))


def _entries_of(images: Sequence[Path], by_name: Mapping[str, Entry], source: Path) -> list[Entry]:
    """For each image, the entry whose name is the longest tail of its path."""
    by_parts = {PurePosixPath(name.replace("\\", "/")).parts: entry for name, entry in by_name.items()}
    entries = []
    for image in images:
        parts = image.absolute().parts
        tail = next((parts[start:] for start in range(len(parts)) if parts[start:] in by_parts), None)
        if tail is None:
            raise DataError(f"{source} has no entry for {image}. It must cover every image of `valid`.")
        entries.append(by_parts[tail])
    return entries
