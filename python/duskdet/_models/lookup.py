"""From what a user calls a model to its files."""

from duskdet._errors import FileError
from duskdet._io.files import AnyPath, as_path, unreadable
from duskdet._models.folder import ModelFiles, read_folder


def find_model(model: AnyPath) -> ModelFiles:
    """The files of a model folder."""
    path = as_path(model, "the model")
    if path.is_dir():
        return read_folder(path)
    if path.exists():
        raise FileError(f"{path} is a file. Name a model folder, or give a cfg and its weights together.")
    raise unreadable(path, FileNotFoundError())
