"""Files that describe a whole set: Ultralytics' YAML and Darknet's .data."""

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from duskdet._data.faults import Fault, Faults
from duskdet._data.source.inventory import DESCRIPTION_SUFFIXES, Source
from duskdet._data.source.words import TEST, TRAIN, VALID, distinctive, split_named_in
from duskdet._errors import DataError
from duskdet._io.datafile import DataFile, read_names, yaml_names
from duskdet._io.documents import read_yaml
from duskdet._io.filekind import FileKind, file_kind
from duskdet._io.paths import plain_spelling
from duskdet._io.text import read_text

_SPLIT_KEYS = {"train": TRAIN, "val": VALID, "valid": VALID, "validation": VALID, "test": TEST}
_DESCRIBES_A_SET = re.compile(r"""(^|[{,])\s{0,80}["']?(names|train)["']?[ \t]*:""", re.MULTILINE)

_ABSENT = Fault("Paths that the source states, but that do not exist", "They are ignored.")
_TWO_PLACES = Fault("Paths that could mean two places", "If the other is meant, write its full path.")
_CLASS_COUNT = Fault("Counts of classes that differ from the names", "The names count.")


@dataclass
class Description:
    path: Path
    names: list[str] = field(default_factory=list)
    names_file: Path | None = None
    places: dict[str, list[Path]] = field(default_factory=dict)
    """The folders and lists of each split."""
    has_keypoints: bool = False


def read_descriptions(source: Source, faults: Faults) -> list[Description]:
    """The one that was given as the source, or else all."""
    is_given = source.entry and source.entry.suffix.lower() in DESCRIPTION_SUFFIXES
    descriptions = []
    for path in [source.entry] if source.entry and is_given else source.with_suffix(*DESCRIPTION_SUFFIXES):
        if path.suffix.lower() == ".data":
            if is_given or file_kind(path) is FileKind.DATA:
                descriptions.append(_read_data(path, source, faults))
        elif is_given or _DESCRIBES_A_SET.search(read_text(path, "a YAML file")):
            descriptions.append(_read_yaml(path, source, faults))
    return descriptions


def _read_data(path: Path, source: Source, faults: Faults) -> Description:
    data, description = DataFile(path), Description(path)

    def find(key: str) -> Path | None:
        found = _find(data.text(key), path, source, faults) if key in data else None
        if key in data and not found:
            faults.add(_ABSENT, f"{data.where(key)}: {data.text(key)}")
        return found

    for key, split in _SPLIT_KEYS.items():
        if found := find(key):
            description.places.setdefault(split, []).append(found)
    if names_file := find("names"):
        classes = data.integer("classes")
        description.names, description.names_file = read_names(names_file, classes), names_file
        if classes not in (None, count := len(description.names)):
            faults.add(_CLASS_COUNT, f"{data.where('classes')} says {classes}, but {names_file} has {count}")
    return description


def _read_yaml(path: Path, source: Source, faults: Faults) -> Description:
    if not isinstance(document := read_yaml(path), dict):
        raise DataError(f"{path} does not describe a data set. It needs `train`, `val` and `names`.")
    description = Description(path, yaml_names(document, path), path, has_keypoints="kpt_shape" in document)
    root = document["path"] if isinstance(document.get("path"), str) else ""
    for key, value in document.items():
        # CVAT writes the names of its subsets, such as `Train` and `Validation`.
        if not (split := _SPLIT_KEYS.get(key.lower())):
            continue
        for written in value if isinstance(value, list) else [value]:
            if not isinstance(written, str) or written in ("", "null", "~"):
                continue
            if found := _find(os.path.join(*map(plain_spelling, (root, written))), path, source, faults):
                description.places.setdefault(split, []).append(found)
            # Roboflow states a test set even where there is none, and other programs have a `train` key too.
            elif split != TEST and (description.names or "nc" in document or path == source.entry):
                faults.add(_ABSENT, f"{path}: `{key}: {written}`")
    return description


def working_folders(holder: Path, source: Source) -> list[Path]:
    """Where the paths in a description, and in its lists, may start."""
    folders = [holder.parent, *(one for one in holder.parents[1:] if one.is_relative_to(source.root))]
    return [*folders, source.root, source.root.parent, Path.cwd()] if source.entry else folders


def _find(written: str, holder: Path, source: Source, faults: Faults) -> Path | None:
    """The folder or file that `written` stands for, which is often a path on another machine."""
    plain = plain_spelling(written)
    bases = working_folders(holder, source)
    # Ultralytics starts a relative `path` from a folder of this name.
    bases += [base / "datasets" for base in bases]
    places = (Path(os.path.normpath(base / plain)) for base in bases)
    stated = next((place for place in places if source.may_read(place) and os.path.exists(place)), None)
    if stated and stated.is_relative_to(source.root):
        return stated
    within = next((place for place in _tails(plain, holder, source) if os.path.exists(place)), None)
    if not (stated and within) or os.path.samefile(stated, within):
        return within or stated
    # Roboflow writes ../train/images for the folder beside the file, and a copy keeps the original's paths.
    is_beside = within == holder.parent / plain.removeprefix("../")
    used, other = (stated, within) if source.entry and not is_beside else (within, stated)
    faults.add(_TWO_PLACES, f"{holder}: {written} is taken as {used}, not {other}")
    return used


def _tails(plain: str, holder: Path, source: Source) -> Iterator[Path]:
    """The places within the source that end as `plain` does, the longest first."""
    parts = tuple(part for part in plain.split("/") if part not in ("", ".", ".."))
    for start in range(len(parts)):
        # Of an absent valid/images, `images` would be some other folder.
        if start and split_named_in(parts[start - 1]) and not distinctive(parts[start:]):
            return
        for base in dict.fromkeys((holder.parent, source.root)):
            yield functools.reduce(_child_in_any_case, parts[start:], base)
    if parts and len(named := [path for path in source.files if path.name.lower() == parts[-1].lower()]) == 1:
        yield named[0]


def _child_in_any_case(folder: Path, name: str) -> Path:
    """A path that was typed on Windows or macOS may differ from the real one in its capitals."""
    if os.path.lexists(folder / name) or not (os.path.isdir(folder) and os.access(folder, os.R_OK)):
        return folder / name
    alike = [one for one in folder.iterdir() if one.name.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else folder / name
