"""`fit.json`: what a folder of `fit` was made from, so that the same command can go on with it."""

import functools
import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from duskdet._data.source.inventory import is_entry
from duskdet._errors import FileError
from duskdet._fit.designs import DESIGNS
from duskdet._fit.profile import Size
from duskdet._fit.request import Request
from duskdet._fit.schedule import usual_batch
from duskdet._io.documents import read_json
from duskdet._io.files import file_digest, walk
from duskdet._io.paths import FOLDER_MARK
from duskdet._models.folder import FIT_RECORD, files_in

_FORMAT, _VERSION = "duskdet fit", 1
_LABEL_SUFFIXES = ".txt", ".xml", ".json", ".csv", ".yaml", ".yml", ".names", ".data"

Choices = dict[str, object]


@dataclass(frozen=True)
class Record:
    source: str
    source_digest: str
    data_choices: Choices
    image_size: Size
    """The training images' median width and height."""
    training_choices: Choices | None = None
    """None until a run is planned."""
    network: str = ""
    """In words."""

    def text(self) -> str:
        return json.dumps({"format": _FORMAT, "version": _VERSION, **asdict(self)}, indent=1) + "\n"


def read_record(folder: Path) -> Record | None:
    path = folder / FIT_RECORD
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        return None
    fields = read_json(path)
    try:
        if fields.pop("format") == _FORMAT and fields.pop("version") == _VERSION:
            width, height = fields.pop("image_size")
            return Record(**fields, image_size=(width, height))
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise FileError(
        f"{path} is not version {_VERSION} of fit's record: it was edited, or a later duskdet wrote it. "
        "Upgrade duskdet, or name another output folder."
    )


def training_choices(request: Request, ranks: int) -> Choices:
    """The device is not among them, as a run may go on elsewhere. To spell out a default is no choice."""
    design = DESIGNS.get(request.model)
    backbone = None if design and request.backbone == design.backbone else request.backbone
    return {
        "model": request.model if design else _with_content(request.model),
        "backbone": backbone and _with_content(backbone),
        "epochs": request.epochs,
        "minutes": request.minutes,
        "size": request.size and list(request.size),
        "batch": None if request.batch == usual_batch(ranks) else request.batch,
        "seed": request.seed,
    }


def _with_content(name_or_path: str) -> str:
    """A file or a model folder is the same choice wherever it lies, and another once it is edited."""
    path = Path(name_or_path)
    if os.path.isfile(weights := files_in(path).weights):  # noqa: PTH113 (never raises)
        path = weights
    return f"{path.name}, SHA-256 {file_digest(path)}" if os.path.isfile(path) else name_or_path  # noqa: PTH113


def source_digest(source: Path, out: Path) -> str:
    """It changes with the labels' content and the images' names and lengths, and survives a copy."""
    if source.is_file() and not is_entry(source):
        return file_digest(source)
    top, digest = source if source.is_dir() else source.parent, hashlib.sha256()

    @functools.cache
    def is_our_output(folder: Path) -> bool:
        return folder != top and (os.path.exists(folder / FOLDER_MARK) or is_our_output(folder.parent))  # noqa: PTH110

    for folder, name in walk(top, excluding=out, must_read=False):
        path = Path(folder, name)
        if not is_our_output(path.parent) and os.access(path, os.R_OK) and path.is_file():
            content = file_digest(path) if name.lower().endswith(_LABEL_SUFFIXES) else path.stat().st_size
            digest.update(os.fsencode(f"{path.relative_to(top).as_posix()}\0{content}\0"))
    return digest.hexdigest()
