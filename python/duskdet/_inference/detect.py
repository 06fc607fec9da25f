"""`detect()`: detection in one call."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from duskdet._detections import Detections
from duskdet._image.loading import ImageLike
from duskdet._image.pixels import ChannelOrder
from duskdet._inference.arguments import as_size
from duskdet._inference.calibration import calibration_path
from duskdet._inference.detector import Classes, Detector, Tile, model_files
from duskdet._io.datafile import Names, listed_names, names_file_behind
from duskdet._io.files import AnyPath, as_path, file_stamp


def detect(
    image: ImageLike,
    *,
    cfg: AnyPath | None = None,
    weights: AnyPath | None = None,
    names: Names | None = None,
    threshold: float = 0.25,
    nms: float = 0.45,
    classes: Classes = None,
    channel_order: ChannelOrder = "bgr",
    exif: bool = True,
    tile: Tile = None,
    device: str = "auto",
    precision: str = "auto",
    size: int | tuple[int, int] | None = None,
    letterbox: bool | None = None,
    threads: int | None = None,
    tune: bool = False,
    nms_across_classes: bool = False,
    calibration: AnyPath | None = None,
) -> Detections:
    """Find the objects in one image; without `cfg` and `weights`, find faces with the built-in model.

    The options are those of `Detector` and `Detector.detect`. The last two models stay loaded, and one whose
    files have changed is loaded again.

    >>> detect("dog.jpg", cfg="yolov4-tiny.cfg", weights="yolov4-tiny.weights", names="coco.names")
    <duskdet.Detections: dog 87%, truck 81%, bicycle 61%>
    """
    cfg, weights, names = model_files(cfg, weights, names)
    files = [as_path(cfg, "cfg"), as_path(weights, "weights")]
    if precision == "int8" or calibration is not None:
        files.append(calibration := calibration_path(files[1], calibration))
    if isinstance(names, str | bytes | os.PathLike):
        names = as_path(names, "names")
        files += [names, _names_file(names)]
    elif names is not None:
        names = tuple(listed_names(names))
    detector = _kept_detector(
        tuple(map(file_stamp, files)),
        *files[:2],
        names,
        device=str(device),
        precision=str(precision),
        size=None if size is None else as_size(size, "size"),
        letterbox=None if letterbox is None else bool(letterbox),
        threads=threads,
        tune=bool(tune),
        calibration=calibration,
    )
    return detector.detect(
        image,
        threshold=threshold,
        nms=nms,
        classes=classes,
        channel_order=channel_order,
        exif=exif,
        tile=tile,
        nms_across_classes=nms_across_classes,
    )


def _names_file(names: Path) -> Path:
    """Following a .data file can take a search of its folder, so the answer is kept while it holds."""
    kept = _kept_names_file(names, file_stamp(names), Path.cwd())
    return kept if kept.exists() else names_file_behind(names)


@lru_cache(maxsize=2)
def _kept_names_file(names: Path, *_circumstances: object) -> Path:
    return names_file_behind(names)


@lru_cache(maxsize=2)
def _kept_detector(_stamps: object, /, *files: Any, **options: Any) -> Detector:
    return Detector(*files, **options)
