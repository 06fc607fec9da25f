"""Makes a training folder from labelled images. Every path in it is relative, so it can be moved."""

import numbers
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path, PurePosixPath

from duskdet._data.drafts import drafting
from duskdet._data.formats.layouts import LAYOUTS
from duskdet._data.labels import box_table, format_labels
from duskdet._data.reading import DataSet, read_data_set
from duskdet._data.source.annotations import DIFFICULT, Annotation, Reason
from duskdet._data.source.balance import Balance
from duskdet._data.source.boxes import box_of
from duskdet._data.source.class_names import read_given_names
from duskdet._data.source.inventory import Source
from duskdet._data.source.words import shared_depth
from duskdet._errors import ArgumentError, DataError
from duskdet._geometry import Floats
from duskdet._io.datafile import Names
from duskdet._io.filekind import HEAD_BYTES, FileKind, kind_of_content
from duskdet._io.files import AnyPath, as_path, unreadable
from duskdet._io.paths import FOLDER_MARK

_DATA_FILE = "obj.data"
_NAME_LIST_KINDS = (FileKind.TEXT, FileKind.DATA)


@dataclass(frozen=True)
class LabelledImage:
    path: Path
    size: tuple[int, int]
    """Width and height, upright."""
    boxes: Floats
    """Rows of class, cx, cy, w, h, in fractions."""


@dataclass(frozen=True)
class TrainingFolder:
    path: Path
    names: list[str]
    train: list[LabelledImage]
    valid: list[LabelledImage]
    balance: Balance
    summary: str
    """Lines for the user: the counts, where the names and the split came from, and the balance."""

    @property
    def data(self) -> Path:
        return self.path / _DATA_FILE


def import_data_set(
    source: AnyPath,
    out: AnyPath,
    *,
    layout: str | None = None,
    names: Names | None = None,
    valid_fraction: float | None = None,
    extra_files: Callable[[TrainingFolder], Mapping[str, str]] = lambda _: {},
) -> TrainingFolder:
    """Copy the images and labels of `source` into `out`, which is absent or empty, and stays so on failure.

    `extra_files` gives the name and text of further files. It is called before any file is in its place.
    """
    given, folder = as_path(source, "the source"), as_path(out, "the output folder")
    if layout is not None and layout not in LAYOUTS:
        raise ArgumentError(f"the layout must be one of {', '.join(LAYOUTS)}, not {layout!r}.")
    valid_fraction = checked_valid_fraction(valid_fraction)
    if not os.path.exists(given):  # noqa: PTH110
        raise unreadable(given, FileNotFoundError())
    given_names = None if names is None else read_given_names(names)

    with drafting(folder, last=_DATA_FILE) as (draft, scratch):
        data_set = read_data_set(Source(given, scratch), layout, given_names, valid_fraction)
        split = data_set.split
        # Of two classes with one name, labels that give only the name get the first.
        class_ids = {name: k for k, name in reversed(list(enumerate(data_set.names.names)))}
        paths = _paths_of_copies([*split.train, *split.valid], data_set.labels.keeps_written_paths)
        train, valid = (
            [LabelledImage(folder / "images" / paths[one], one.size, _boxes(one, class_ids)) for one in part]
            for part in (split.train, split.valid)
        )
        result = TrainingFolder(
            folder, data_set.names.names, train, valid, data_set.balance, data_set.summary()
        )
        for name, text in extra_files(result).items():
            _write(draft / name, text)
        for (one, path), image in zip(paths.items(), [*train, *valid], strict=True):
            copy = draft / "images" / path
            _write(copy.with_suffix(".txt"), format_labels(image.boxes))
            # Never a hard link, through which a program that saves either file would change both.
            (shutil.move if data_set.source.is_archive else shutil.copyfile)(one.image, copy)
        _write_lists(data_set, paths, class_ids, draft)
    return result


def checked_valid_fraction(value: object) -> float | None:
    if value is None:
        return None
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise ArgumentError(f"the share for validation must lie between 0 and 1, not {value!r}.")
    return float(value)


def _boxes(annotation: Annotation, class_ids: Mapping[str, int], left_out: Reason | None = None) -> Floats:
    shapes = (shape for shape in annotation.shapes if shape.left_out is left_out)
    return box_table(
        [
            (class_ids[one.label] if isinstance(one.label, str) else one.label, *box_of(one, annotation))
            for one in shapes
        ]
    )


def _paths_of_copies(annotations: Sequence[Annotation], as_written: bool) -> dict[Annotation, PurePosixPath]:
    """Where each image goes beneath images/. One with another's label file gets a numbered folder."""
    shared = shared_depth(one.image.parts[:-1] for one in annotations)
    taken, paths, counter = set[str](), {}, count(2)
    for one in annotations:
        *folders, name = one.reference.written.split("/") if as_written else one.image.parts[shared:]
        path = PurePosixPath(*map(_listable, (*map(_plain_folder, folders), name)))
        choices = chain([path], (path.parent / str(number) / path.name for number in counter))
        # Some file systems ignore case.
        paths[one] = next(choice for choice in choices if str(choice.with_suffix("")).lower() not in taken)
        taken.add(str(paths[one].with_suffix("")).lower())
    return paths


def _plain_folder(name: str) -> str:
    """Beneath JPEGImages/ and train2017/, Darknet would not look for the labels beside the images."""
    is_dropped = name.lower() in ("images", "jpegimages", "..")
    return "" if is_dropped else re.sub(r"^(train|val)201[47]$", r"\1", name)


def _listable(name: str) -> str:
    """`name` as it can stand on a line of a list."""
    return "".join(letter if letter.isprintable() and letter != "\\" else "_" for letter in name)


def _write_lists(
    data_set: DataSet, paths: Mapping[Annotation, PurePosixPath], class_ids: Mapping[str, int], draft: Path
) -> None:
    names, split = data_set.names.names, data_set.split
    if (kind := kind_of_content(_lines(names).encode(errors="replace")[:HEAD_BYTES])) not in _NAME_LIST_KINDS:
        raise DataError(
            f"a list of the classes from {data_set.names} would be taken for {kind.value}. Rename the first."
        )
    files = {
        "names": ("obj.names", _lines(names)),
        "train": ("train.txt", _lines(f"images/{paths[one]}" for one in split.train)),
        "valid": ("valid.txt", _lines(f"images/{paths[one]}" for one in split.valid)),
        **data_set.labels.ground_truth(names, {str(paths[one]): one for one in split.valid}),
    }
    difficult = {
        f"difficult/{paths[one].with_suffix('.txt')}": _boxes(one, class_ids, DIFFICULT)
        for one in split.valid
    }
    if any(map(len, difficult.values())):
        files["difficult"] = "difficult.txt", _lines(difficult)
        for name, boxes in difficult.items():
            _write(draft / name, format_labels(boxes))
    for name, text in files.values():
        _write(draft / name, text)
    settings = {"classes": len(names), **{key: name for key, (name, _) in files.items()}, "backup": "backup"}
    if "annotations" in files:
        settings["eval"] = "coco"
    (draft / "backup").mkdir()
    _write(draft / FOLDER_MARK, "version=1\n")
    _write(draft / _DATA_FILE, _lines(f"{key}={value}" for key, value in settings.items()))


def _lines(entries: Iterable[str]) -> str:
    return "".join(f"{entry}\n" for entry in entries)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode("utf-8", "backslashreplace"))
