"""The one resolver of paths that are written in files, and the place of an image's labels.

Lists hold hundreds of thousands of paths, so the work is done on strings: pathlib is several times slower.
"""

import contextlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from duskdet._errors import DataError, FileError
from duskdet._io.files import near_match, read_bytes, walk
from duskdet._io.misplaced_addresses import shown_name
from duskdet._io.text import LEGACY_ENCODING, read_lines
from duskdet._warnings import warn

FOLDER_MARK = ".duskdet-folder"
"""The paths in the files beside this one start from there, whatever the working folder holds."""

# A list kept in the home folder must not start a search of the whole disk.
_MAX_FILES_TO_SEARCH = 3_000_000
_COCO_IMAGE_FOLDER = re.compile(r"(^|/)images/(train|val)201[47]/")


def plain_spelling(written: str) -> str:
    """`written` without a trailing comment, quotes, backslashes or `~`."""
    plain = re.sub(r"\s+#.*", "", written)
    if len(plain) > 2 and plain[0] + plain[-1] in ('""', "''", "“”"):
        plain = plain[1:-1]
    return os.path.expanduser(plain.replace("\\", "/"))


def _spellings(written: str) -> Iterator[str]:
    yield written
    if "\\" in written:
        yield written.replace("\\", "/")
    if (plain := plain_spelling(written)) != written:
        yield plain
    if not plain.isascii():
        # macOS stores an accent apart from its letter, and other systems join them.
        yield from {unicodedata.normalize(form, plain) for form in ("NFC", "NFD")} - {plain}
        # Whatever the locale says, the name on disk may be in the encoding of the file that holds it.
        for encoding in ("utf-8", LEGACY_ENCODING):
            with contextlib.suppress(UnicodeError):
                if (on_disk := os.fsdecode(plain.encode(encoding, "surrogateescape"))) != plain:
                    yield on_disk


class PathResolver:
    """Finds the files that one file, the holder, names.

    A path is tried from the working folder, the holder's folder and its parent. Failing that, it is taken to
    come from another machine, and matched by its longest tail among the files beneath the holder's folder.
    Beside a `FOLDER_MARK`, the holder's folder is the only place.
    """

    def __init__(self, holder: Path) -> None:
        self.holder = holder
        is_marked = os.path.isfile(holder.parent / FOLDER_MARK)
        usual = [Path(), holder.parent, holder.absolute().parent.resolve().parent]
        folders = [holder.parent] if is_marked else usual
        self.first_folder = folders[0]
        distinct = {folder.resolve(): folder for folder in reversed(folders)}.values()
        self._bases = [str(folder) for folder in dict.fromkeys(folders) if folder in distinct]
        self._tail_indexes: dict[int, dict[tuple[str, ...], list[str]]] = {}
        self._warned_of_stale_paths = False
        self._checks_for_shadowing = not is_marked and holder.parent.resolve() != Path.cwd()

    @contextlib.contextmanager
    def silenced(self) -> Iterator[None]:
        """Find paths without warnings, which are left for the reader that uses the files."""
        before = self._warned_of_stale_paths, self._checks_for_shadowing
        self._warned_of_stale_paths, self._checks_for_shadowing = True, False
        try:
            yield
        finally:
            self._warned_of_stale_paths, self._checks_for_shadowing = before

    def find(self, written: str, line: int) -> Path | None:
        """The file that `written`, on line `line` of the holder, stands for."""
        if found := self.find_as_written(written, os.path.isfile):
            return found
        matches = self._tail_matches(written)
        if len(matches) != 1:
            return None
        if not self._warned_of_stale_paths:
            self._warned_of_stale_paths = True
            warn(
                f"{self.holder}:{line}: {shown_name(written)} does not exist, so {matches[0]} is used. "
                "Any other stale paths in this file are matched likewise. Update them to silence this."
            )
        return Path(matches[0])

    def find_as_written(self, written: str, exists: Callable[[str], bool]) -> Path | None:
        """The first of the usual places for which `exists` holds; no search for a stale path."""
        for spelling in _spellings(written):
            for base in self._bases:
                if exists(place := os.path.join(base, spelling)):
                    if self._checks_for_shadowing and base == self._bases[0]:
                        self._warn_if_shadowing(spelling, exists)
                    return Path(place)
        return None

    def _warn_if_shadowing(self, spelling: str, exists: Callable[[str], bool]) -> None:
        """The working folder may belong to another project, whose files have the same usual names."""
        shadowed = os.path.join(self.holder.parent, spelling)
        if exists(shadowed) and not os.path.samefile(shadowed, spelling):
            self._checks_for_shadowing = False
            warn(
                f"{self.holder}: {spelling} is taken from the working folder, as in Darknet, although there "
                f"is also {shadowed}. If you mean that one, run from {self.holder.parent}."
            )

    def require(self, written: str, line: int) -> Path:
        """As `find`, but a file that is not found is an error that lists the places tried."""
        if found := self.find(written, line):
            return found
        raise FileError(f"{self.holder}:{line}: {self.explain_absence(written)}")

    def explain_absence(self, written: str) -> str:
        if (shown := shown_name(written)) != written:
            return f"{shown} is an address, and only files are read. Save it first."
        plain = plain_spelling(written)
        places = list(dict.fromkeys(Path(base, plain).absolute() for base in self._bases))
        message = f"{written} does not exist. Tried {', '.join(map(str, places))}."
        if matches := self._tail_matches(written):
            return f"{message} It could be any of {', '.join(sorted(matches)[:3])}: write the one you mean."
        match = next(filter(None, map(near_match, places)), None)
        return f"{message} Did you mean {match}?" if match else message

    def _tail_matches(self, written: str) -> list[str]:
        """The files beneath the holder's folder that share the most trailing parts with `written`."""
        parts = [part for part in plain_spelling(written).split("/") if part not in ("", ".")]
        for length in range(len(parts), 0, -1):
            if matches := self._files_by_tail(length).get(tuple(parts[-length:])):
                return matches
        return []

    def _files_by_tail(self, length: int) -> dict[tuple[str, ...], list[str]]:
        if length not in self._tail_indexes:
            index = self._tail_indexes[length] = defaultdict(list)
            for file in self._files_beneath:
                index[tuple(file.split(os.sep)[-length:])].append(file)
        return self._tail_indexes[length]

    @cached_property
    def _files_beneath(self) -> list[str]:
        found = walk(self.holder.parent.absolute(), must_read=False)
        files = [os.path.join(*place) for place in islice(found, _MAX_FILES_TO_SEARCH + 1)]
        return files if len(files) <= _MAX_FILES_TO_SEARCH else []


@dataclass(frozen=True)
class ListEntry:
    line: int
    written: str
    """If it is an address, without its secrets."""
    path: Path | None
    """None if no file was found."""


def read_image_list(path: Path) -> list[ListEntry]:
    """Every entry of a list of images, in order. The caller reports those that were not found.

    An empty list gives no entries; one in which no entry is found is an error.
    """
    resolver = PathResolver(path)
    lines = read_lines(path, "a list of images")
    entries = [ListEntry(line, shown_name(written), resolver.find(written, line)) for line, written in lines]
    kept = [entry for entry in entries if entry.path or not entry.written.startswith("#")]
    if kept and not any(entry.path for entry in kept):
        prefix = os.path.commonprefix([entry.written for entry in kept])  # noqa: RUF071 (either slash)
        prefix = prefix[: max(prefix.rfind("/"), prefix.rfind("\\")) + 1]
        remedy = (
            f"Replace the prefix {prefix} with the folder that holds them" if prefix else "Correct the paths"
        )
        raise DataError(
            f"{path}: none of its {len(kept)} images was found. {remedy}. "
            f"Line {kept[0].line}: {resolver.explain_absence(kept[0].written)}"
        )
    return kept


def listed_images(path: Path) -> list[Path]:
    """The images of a list that can be found, without a word about the others."""
    resolver = PathResolver(path)
    with resolver.silenced():
        found = [resolver.find(written, line) for line, written in read_lines(path, "a list of images")]
    return [image for image in found if image]


def label_candidates(image: Path) -> list[Path]:
    """Where the labels of `image` may lie, in order of preference."""
    beside = os.path.splitext(image)[0] + ".txt"
    *folders, name = beside.split(os.sep)
    apart = [
        os.sep.join([*folders[:index], "labels", *folders[index + 1 :], name])
        for index in reversed(range(len(folders)))
        if folders[index].lower() in ("images", "jpegimages")
    ]
    darknet_looks_apart = "JPEGImages" in folders or _COCO_IMAGE_FOLDER.search(beside)
    return [Path(place) for place in ([*apart, beside] if darknet_looks_apart else [beside, *apart])]


@dataclass(frozen=True)
class LabelFile:
    path: Path
    conflicting: Path | None
    """Another label file of the same image that says something else; the caller warns of it."""


def find_label_file(image: Path) -> LabelFile | None:
    found = [place for place in label_candidates(image) if os.path.isfile(place)]
    if not found:
        return None
    conflicting = (other for other in found[1:] if read_bytes(other).split() != read_bytes(found[0]).split())
    return LabelFile(found[0], next(conflicting, None))
