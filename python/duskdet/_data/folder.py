"""Writes a training folder. Every path in it is relative, so it can be moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from duskdet._data.anchors import sizes_at_input
from duskdet._data.fit_cfg import CfgEditor
from duskdet._data.formats.collection import Collection, Picture
from duskdet._data.labels import format_labels
from duskdet._errors import DataError, FileError
from duskdet._image.loading import image_size
from duskdet._io.files import copy_file, write_file
from duskdet._io.paths import FOLDER_MARK

# Darknet's rule of thumb for the length of a run.
_LEAST_ITERATIONS, _ITERATIONS_PER_CLASS = 6000, 2000


@dataclass(frozen=True)
class TrainingFolder:
    data: Path
    cfg: Path


def require_vacant(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileError(f"{folder} already exists and is not an empty folder. Name a new one, or remove it.")


def fit_to_collection(cfg: CfgEditor, collection: Collection, iterations: int | None) -> None:
    """Set the classes, the filters before each head, the anchors and the schedule."""
    labelled = [picture for picture in collection.train if len(picture.boxes)]
    if not labelled:
        raise DataError(f"none of the {len(collection.train):,} training images has a box. Label some.")
    classes = len(collection.names)
    class_ids = np.concatenate([picture.boxes[:, 0] for picture in labelled]).astype(np.int64)
    cfg.set_classes(np.bincount(class_ids, minlength=classes).tolist())
    # Stretching makes an image's own size irrelevant, which saves opening it.
    size_of = image_size if cfg.model.letterbox else lambda _: (1, 1)
    cfg.set_anchors(np.concatenate([sizes_at_input(p.boxes, size_of(p.source), cfg.model) for p in labelled]))
    cfg.set_schedule(iterations or max(_LEAST_ITERATIONS, _ITERATIONS_PER_CLASS * classes, len(labelled)))


def write_folder(collection: Collection, cfg: CfgEditor, folder: Path) -> TrainingFolder:
    require_vacant(folder)
    (folder / "backup").mkdir(parents=True)
    write_file(folder / FOLDER_MARK, "version=1\n")
    for picture in (*collection.train, *collection.valid):
        target = folder / "images" / picture.name
        write_file(target.with_suffix(".txt"), format_labels(picture.boxes))
        copy_file(picture.source, target)

    files = {
        "names": ("obj.names", _lines(collection.names)),
        "train": ("train.txt", _lines([f"images/{picture.name}" for picture in collection.train])),
        "valid": ("valid.txt", _lines([f"images/{picture.name}" for picture in collection.valid])),
        **collection.extras,
    }
    if any(len(picture.difficult) for picture in collection.valid):
        files["difficult"] = (
            "difficult.txt",
            _lines([_write_difficult(p, folder) for p in collection.valid]),
        )
    for name, text in files.values():
        write_file(folder / name, text)
    settings = {"classes": len(collection.names), **{key: name for key, (name, _) in files.items()}}
    settings |= {"backup": "backup", **({"eval": "coco"} if "annotations" in files else {})}

    written = TrainingFolder(folder / "obj.data", folder / f"{cfg.path.stem}.cfg")
    write_file(written.cfg, cfg.text)
    write_file(written.data, _lines([f"{key}={value}" for key, value in settings.items()]))
    return written


def _lines(entries: Sequence[str]) -> str:
    return "".join(f"{entry}\n" for entry in entries)


def _write_difficult(picture: Picture, folder: Path) -> str:
    entry = PurePosixPath("difficult", picture.name).with_suffix(".txt")
    write_file(folder / entry, format_labels(picture.difficult))
    return str(entry)
