"""Darknet's own labels, as labelling tools export them: a .txt file for each image, and a list of names."""

from pathlib import Path

import yaml

from duskdet._data.faults import Faults
from duskdet._data.formats.collection import (
    Collection,
    Picture,
    distinctly_named,
    divide,
    files_beneath,
    split_named_in,
)
from duskdet._data.labels import LabelReader
from duskdet._errors import DataError
from duskdet._io.datafile import read_names
from duskdet._io.filekind import IMAGE_SUFFIXES
from duskdet._io.paths import plain_spelling
from duskdet._io.text import read_lines, read_text

_NAME_FILES = (".names", ".labels", "classes.txt", "class_list.txt", "labelmap.txt", ".yaml", ".yml")
_LIST_FILES = ("train.txt", "val.txt", "valid.txt", "validation.txt", "test.txt")


def read(source: Path, faults: Faults) -> Collection:
    images = files_beneath(source, IMAGE_SUFFIXES)
    if not images:
        raise DataError(f"{source} holds no images. Give the folder with the images and their .txt labels.")
    names = _find_names(source)
    reader = LabelReader(len(names), faults)
    listed, pictures = _listed_splits(source), []
    for image in images:
        relative = image.relative_to(source)
        name = "/".join(relative.parts[relative.parts[0] == "images" :])
        split = split_named_in(relative.parent) or listed.get(image.name, "")
        pictures.append(Picture(image, name, reader.for_image(image), split))
    reader.finish(source)
    return Collection(names, *divide(distinctly_named(pictures), source))


def _listed_splits(source: Path) -> dict[str, str]:
    """The split of each file name in Darknet's lists, whose folders are often those of another machine."""
    splits: dict[str, str] = {}
    lists = files_beneath(source, _LIST_FILES)
    for path in (path for name in _LIST_FILES for path in lists if path.name.lower() == name):
        for _, written in read_lines(path):
            splits.setdefault(plain_spelling(written).rpartition("/")[2], split_named_in(path.stem))
    return splits


def _find_names(source: Path) -> list[str]:
    candidates = files_beneath(source, _NAME_FILES)
    for ending in _NAME_FILES:
        lists = {path: _read_names(path) for path in candidates if path.name.lower().endswith(ending)}
        found = {tuple(names): path for path, names in lists.items() if names}
        if len(found) > 1:
            raise DataError(f"{' and '.join(map(str, found.values()))} name different classes. Keep one.")
        if found:
            return list(next(iter(found)))
    raise DataError(f"{source} has no class names. Add a file classes.txt with one name on each line.")


def _read_names(path: Path) -> list[str]:
    if path.suffix.lower() not in (".yaml", ".yml"):
        return read_names(path)
    try:
        # BaseLoader leaves every value a string, so that classes called `no` and `007` keep their names.
        document = yaml.load(read_text(path), yaml.BaseLoader)
        names = document.get("names", []) if isinstance(document, dict) else []
        listed = [names[str(k)] for k in range(len(names))] if isinstance(names, dict) else names
    except (yaml.YAMLError, KeyError) as error:
        raise DataError(
            f"{path}: `names` must list the classes from 0 up, but reading failed at {error}."
        ) from None
    return [str(name) for name in listed] if isinstance(listed, list) else []
