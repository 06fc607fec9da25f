"""Darknet's .data and .names files."""

import difflib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from duskdet._errors import ArgumentError, DataError
from duskdet._io.documents import YAML_SUFFIXES, read_yaml
from duskdet._io.filekind import FileKind, file_kind, wrong_kind
from duskdet._io.files import AnyPath, as_path
from duskdet._io.paths import PathResolver, plain_spelling
from duskdet._io.text import read_lines, read_text
from duskdet._warnings import warn

Names: TypeAlias = AnyPath | Iterable[str]

FILE_KEYS = ("names", "labels", "train", "valid", "difficult", "annotations", "ellipses")


class DataFile:
    """A .data file: `key = value` lines, most of which name other files."""

    def __init__(self, path: AnyPath, *, quiet: bool = False) -> None:
        """`quiet` is for a second reading, whose warnings of odd lines would be repeats."""
        self._warn = (lambda _: None) if quiet else warn
        self.path = as_path(path, "the .data file")
        self._resolver = PathResolver(self.path)
        self._entries: dict[str, tuple[str, int]] = {}
        lines = read_lines(self.path, FileKind.DATA.value)
        if (kind := file_kind(self.path)) is not FileKind.DATA:
            raise DataError(
                f"{wrong_kind(self.path, kind, FileKind.DATA.value)} "
                "A .data file has lines such as `classes = 2` and `names = obj.names`."
            )
        for number, line in lines:
            if line[0] not in "#;":
                self._add(line, number)

    def _add(self, line: str, number: int) -> None:
        key, equals, value = (part.strip() for part in line.partition("="))
        if not equals:
            self._warn(f"{self.path}:{number}: {line!r} is ignored, as it is not of the form `key = value`.")
        elif value:
            first_value, first_line = self._entries.setdefault(key.lower(), (value, number))
            if first_value != value:
                self._warn(
                    f"{self.path}:{number}: `{key}` is set twice; as in Darknet, line {first_line} counts."
                )

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def where(self, key: str) -> str:
        """ "file:line" of a key, or the file alone if the key is absent."""
        return f"{self.path}:{self._entries[key][1]}" if key in self else str(self.path)

    def text(self, key: str, default: str = "") -> str:
        return re.sub(r"\s+#.*", "", self._entries[key][0]) if key in self else default

    def integer(self, key: str) -> int | None:
        """The value of a key that holds a count, or None if it is absent."""
        if key not in self:
            return None
        value = self._entries[key][0]
        if match := re.fullmatch(r"\+?([0-9]{1,18})(\.0*)?\s*([#;].*)?", value):
            return int(match[1])
        raise DataError(f"{self.where(key)}: `{key}` must be a whole number, not {value!r}.")

    def file(self, key: str) -> Path:
        """The existing file that `key` names. An absent key or file is an error."""
        if key not in self:
            similar = difflib.get_close_matches(key, self._entries, n=1, cutoff=0.7)
            hint = f" Line {self._entries[similar[0]][1]} has `{similar[0]}`." if similar else ""
            raise DataError(f"{self.path} has no `{key}`. Add a line `{key} = FILE`.{hint}")
        return self._resolver.require(*self._entries[key])

    def named_files(self, *searched: str) -> dict[str, Path]:
        """The existing file of each key that names one. Stale paths are followed for the keys `searched`."""
        resolver, found = self._resolver, {}
        with resolver.silenced():
            for key in filter(self.__contains__, FILE_KEYS):
                written, line = self._entries[key]
                found[key] = (
                    resolver.find(written, line)
                    if key in searched
                    else resolver.find_as_written(written, os.path.isfile)
                )
        return {key: path for key, path in found.items() if path}

    def output_folder(self, key: str, default: str) -> Path:
        """The folder that `key` names: one that exists in the usual places, else one in the first of them."""
        written = self.text(key, default)
        existing = self._resolver.find_as_written(written, os.path.isdir)
        return existing or self._resolver.first_folder / as_path(plain_spelling(written))

    def names_file(self) -> Path:
        return self.file("labels" if "labels" in self and "names" not in self else "names")

    def class_names(self, classes: int, cfg_name: object) -> list[str]:
        """One name for each of the `classes` of the cfg called `cfg_name`."""
        path = self.names_file()
        declared = self.integer("classes")
        also = "" if declared is None else f", and {self.where('classes')} says classes={declared}"
        names = _check_count(
            read_names(path, classes), str(path), classes, f"{cfg_name} has {classes} classes{also}"
        )
        if declared is not None and declared != classes:
            warn(
                f"{self.where('classes')}: classes={declared}, but {cfg_name} has {classes} classes and "
                f"{path} names them all. The cfg counts: write classes={classes}."
            )
        return names


def read_names(path: Path, classes: int | None = None) -> list[str]:
    """The names in a .names or YAML file. Blank lines between names keep their ids if `classes` allows."""
    if path.suffix.lower() in YAML_SUFFIXES:
        if names := yaml_names(read_yaml(path), path):
            return names
        raise DataError(f"{path} has no `names`. Add a line such as `names: [cat, dog]`.")
    text = read_text(path, "a list of class names").rstrip()
    if (kind := file_kind(path)) is FileKind.CFG:
        raise DataError(wrong_kind(path, kind, "a list of class names"))
    lines = [line.strip() for line in text.split("\n")] if text else []
    names = [line for line in lines if line]
    if len(names) == len(lines) or classes in (None, len(lines)):
        return lines
    where = f"{path}:{lines.index('') + 1}"
    if len(names) != classes:
        raise DataError(
            f"{where}: a blank line makes the class ids ambiguous. The file has {len(lines)} entries with "
            f"its blank lines and {len(names)} without, but the model has {classes} classes. Write one name "
            "per line."
        )
    warn(
        f"{where}: blank lines are skipped, since the {classes} names fit the model without them. Remove "
        "them."
    )
    return names


def yaml_names(document: object, path: Path) -> list[str]:
    """The `names` in the `document` of an Ultralytics data.yaml, or [] if it has none."""
    if not isinstance(document, dict) or not (names := document.get("names")):
        return []
    if isinstance(names, dict):
        by_id = {key.strip().lstrip("0") or "0": name for key, name in names.items()}
        if absent := [k for k in range(len(names)) if str(k) not in by_id]:
            raise DataError(
                f"{path}: `names` must list the classes from 0 up, but has no class {absent[0]}. "
                "Write a line such as `0: cat` for each."
            )
        names = [by_id[str(k)] for k in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise DataError(f"{path}: `names` must list the classes from 0 up, as in `names: [cat, dog]`.")
    if broken := [name for name in names if len(name.strip().splitlines()) > 1]:
        raise DataError(f"{path}: the class name {broken[0]!r} has a line break. Remove it.")
    if (stated := document.get("nc")) and stated != str(len(names)):
        warn(f"{path}: `nc` is {stated!r:.40}, but `names` lists {len(names)} classes. The names count.")
    return [name.strip() for name in names]


def class_names(names: Names, classes: int, cfg_name: object) -> list[str]:
    """One name per class, from a .names file, a .data file or the names themselves."""
    expected = f"{cfg_name} has {classes} classes"
    if isinstance(names, str | bytes | os.PathLike):
        path = as_path(names, "names")
        if file_kind(path) is FileKind.DATA:
            return DataFile(path).class_names(classes, cfg_name)
        return _check_count(read_names(path, classes), str(path), classes, expected)
    return _check_count(listed_names(names), "the list given as `names`", classes, expected)


def names_file_behind(path: Path) -> Path:
    """The file that holds the names, if `path` is a .data file; else `path` itself."""
    if not path.is_file() or file_kind(path) is not FileKind.DATA:
        return path
    named = DataFile(path, quiet=True).named_files("names", "labels")
    return named.get("names") or named.get("labels") or path


def listed_names(names: Iterable[str]) -> list[str]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, set | dict) else None
    if listed is None or not all(isinstance(name, str) for name in listed):
        raise ArgumentError("names must be a .names file, a .data file or a list of strings in class order.")
    return [str(name) for name in listed]


def _check_count(names: list[str], source: str, classes: int, expected: str) -> list[str]:
    counts = f"{source} has {len(names)} names, but {expected}."
    if len(names) < classes:
        raise DataError(f"{counts} Give one name per class, each on its own line, or correct `classes`.")
    if len(names) > classes:
        warn(f"{counts} The first {classes} are used: check that these are this model's names.")
    return names[:classes]
