"""From what a user calls a model to its files."""

from pathlib import Path

from duskdet._errors import ArgumentError, FileError
from duskdet._io.files import AnyPath, as_path, unreadable
from duskdet._models import catalog
from duskdet._models.download import fetch_model
from duskdet._models.folder import ModelFiles, has_model_files, read_folder


def is_name(model: AnyPath) -> bool:
    """Only a `str` can be a name, and it yields to a folder that holds any part of a model."""
    return isinstance(model, str) and model in catalog.model_names() and not has_model_files(Path(model))


def find_model(model: AnyPath, *, progress: bool = False) -> ModelFiles:
    """The files of a model folder or of a name."""
    path = as_path(model, "the model")
    if is_name(model):
        return fetch_model(str(model), progress=progress)
    if path.is_dir():
        return read_folder(path)
    if model in catalog.BACKBONES:
        raise ArgumentError(f"{path} is a backbone to train from, and finds nothing by itself.")
    if path.exists():
        raise FileError(f"{path} is a file. Name a model folder, or give a cfg and its weights together.")
    absent = unreadable(path, FileNotFoundError())
    if model != path.name:
        raise absent
    raise FileError(f"{absent} The models that have a name are {', '.join(catalog.model_names())}.")
