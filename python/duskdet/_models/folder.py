"""A model folder: `model.cfg`, `model.weights` and `model.names`, which are ordinary Darknet files."""

from pathlib import Path
from typing import NamedTuple

from duskdet._errors import FileError

FIT_RECORD = "fit.json"
"""In a folder that `fit` made, from before the run starts."""


class ModelFiles(NamedTuple):
    cfg: Path
    weights: Path
    names: Path


def files_in(folder: Path) -> ModelFiles:
    """Where a model folder keeps its files, whether or not they exist yet."""
    return ModelFiles(folder / "model.cfg", folder / "model.weights", folder / "model.names")


def has_model_files(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in ("*.cfg", "*.weights", FIT_RECORD))


def read_folder(folder: Path) -> ModelFiles:
    """The files of an existing model folder. Its names are not checked, since a caller may bring others."""
    files = files_in(folder)
    if not files.weights.exists() and (folder / FIT_RECORD).exists():
        raise FileError(f"the run in {folder} has not ended. The same `duskdet fit` command goes on with it.")
    if missing := [file.name for file in (files.cfg, files.weights) if not file.exists()]:
        raise FileError(
            f"{folder} is not a model folder: it has no {' and no '.join(missing)}. A model folder holds "
            f"{files.cfg.name}, {files.weights.name} and {files.names.name}. For files with other names, "
            "give the cfg and the weights themselves."
        )
    return files
