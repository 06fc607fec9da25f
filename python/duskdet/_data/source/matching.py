"""Finds the image that a label file or a list means, in time linear in the number of images.

Paths in labels are seldom right as written, so an image is found by its stem. Of several with that stem, the
one counts that lies nearest to the label file and shares the most trailing folders with the written path.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

from duskdet._data.source.words import TRAIN, distinctive, split_named_in
from duskdet._io.filekind import IMAGE_SUFFIXES
from duskdet._io.paths import plain_spelling

Parts: TypeAlias = tuple[str, ...]

EXACT = (1 << 30,)
"""The strength of a match that needed no search."""
# Among more images of one name, only the path can decide. The limit keeps the time linear.
_MAX_CANDIDATES = 16
# Label Studio puts this before the name of each file that was uploaded to it.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
_MASK_FOLDER = re.compile(r"segmentation.*|masks?", re.IGNORECASE)


@dataclass(frozen=True)
class Reference:
    """A mention of an image."""

    holder: Path
    """The file that mentions it."""
    written: str
    hint: str = ""
    """The name of a folder that it is likely to be in."""
    is_by_stem: bool = False
    """Whether `holder` is the label file of this image alone, and is named after it."""

    @property
    def folders(self) -> Parts:
        return () if self.is_by_stem else tuple(_parts(self.written)[:-1])

    def names(self) -> Iterator[str]:
        """What the image may be called, the likeliest first."""
        name = _parts(self.written)[-1]
        if self.is_by_stem and stem_key(name) != stem_key(self.holder.stem):
            yield self.holder.stem
        yield name
        yield (plain := unquote(_parts(plain_spelling(self.written))[-1]))
        yield _UPLOAD_PREFIX.sub("", plain)


@dataclass(frozen=True)
class Match:
    images: Sequence[Path]
    """More than one if the reference is ambiguous."""
    strength: tuple[int, ...]
    """Of two references that lead to one image, the stronger is the likelier to mean it."""


def _parts(written: str) -> list[str]:
    return written.replace("\\", "/").split("/")


def stem_key(name: str) -> str:
    """A file name without its image suffixes, as a file system that ignores case would see it."""
    stem = unicodedata.normalize("NFC", name).casefold()
    while (dot := stem.rfind(".")) > 0 and stem[dot:] in IMAGE_SUFFIXES:
        stem = stem[:dot]
    return stem


@dataclass(frozen=True)
class _Scope:
    """The images beneath `folder` whose path ends in the last `length` folders of `path`."""

    folder: Parts
    path: Parts = ()
    length: int | None = None
    """None stands for the images in `folder` itself."""


class ImageIndex:
    def __init__(self, root: Path, images: Iterable[Path]) -> None:
        self._root = root.parts
        entries = [(image.parts[:-1], stem_key(image.name), image) for image in images]
        self._entries = sorted(entries, key=lambda entry: len(distinctive(entry[0])))
        self._stems = {stem for _, stem, _ in entries}
        self._tables: dict[tuple[int, int] | None, dict[tuple[Parts, Parts, str], list[Path]]] = {}

    def has_stem(self, name: str) -> bool:
        return stem_key(name) in self._stems

    def match(self, references: Sequence[Reference]) -> list[Match | None]:
        """For each reference its image, or None.

        References from one place to one folder are sought in one scope: the narrowest that has any of them.
        So the label file of a deleted image does not take an image of the same name from elsewhere.
        """
        groups = defaultdict(list)
        for position, reference in enumerate(references):
            if (name := next(filter(self.has_stem, reference.names()), None)) is not None:
                owner = None if reference.is_by_stem else reference.holder
                groups[owner, reference.holder.parts[:-1], reference.folders].append((position, name))

        matches: list[Match | None] = [None] * len(references)
        doubtful, has_sound_match = defaultdict(list), set()
        for (owner, folder, written), members in groups.items():
            for scope in self._scopes(folder, written):
                found = [(at, name, images) for at, name in members if (images := self._find(scope, name))]
                for position, name, images in found:
                    match = _choose(images, references[position], name, scope)
                    if _crosses_splits(match.images[0], scope):
                        continue
                    matches[position] = match
                    if _contradicts(match.images[0], scope):
                        doubtful[owner].append(position)
                    else:
                        has_sound_match.add(owner)
                if found:
                    break
        # Where other paths are right, one that leads to another folder is no stale path: its image is absent.
        for owner in has_sound_match:
            for position in doubtful[owner]:
                matches[position] = None
        return matches

    def _scopes(self, folder: Parts, written: Parts) -> Iterator[_Scope]:
        for base in (folder, folder[:-1], self._root) if written else ():
            yield _Scope(Path(os.path.normpath(os.path.join(*base, "/".join(written) + "/"))).parts)
        for depth in (*range(len(folder), len(self._root) - 1, -1), 0):
            path = distinctive(folder[depth or len(self._root) :] + written)
            for length in range(len(path), -1, -1):
                yield _Scope(folder[:depth], path, length)

    def _find(self, scope: _Scope, name: str) -> list[Path]:
        depth, length = len(scope.folder), scope.length or 0
        level = None if scope.length is None else (depth, length)
        if level not in self._tables:
            table = self._tables[level] = defaultdict(list)
            for folder, stem, image in self._entries:
                if level is None:
                    table[folder, (), stem].append(image)
                elif len(path := distinctive(folder[depth:])) >= length:
                    table[folder[:depth], path[len(path) - length :], stem].append(image)
        return self._tables[level].get(
            (scope.folder, scope.path[len(scope.path) - length :], stem_key(name)), []
        )


def _has_more_folders(image: Path, scope: _Scope) -> bool:
    return len(distinctive(image.parts[len(scope.folder) : -1])) > (scope.length or 0)


def _contradicts(image: Path, scope: _Scope) -> bool:
    """Whether the written path and the image's own have different folders before those that they share."""
    return len(scope.path) > (scope.length or 0) and _has_more_folders(image, scope)


def _crosses_splits(image: Path, scope: _Scope) -> bool:
    """Labels under val/ never mean an image under train/, even if their own images are all absent."""
    folders = image.parts[len(scope.folder) : -1]
    sought, found = ({split_named_in(name) for name in path} - {""} for path in (scope.path, folders))
    return bool(sought and found) and (TRAIN in sought) != (TRAIN in found)


def _choose(images: list[Path], reference: Reference, name: str, scope: _Scope) -> Match:
    split = split_named_in(reference.hint)

    def folders(image: Path) -> Parts:
        return image.parts[len(scope.folder) : -1]

    def is_in_split(image: Path) -> bool:
        return bool(split) and split in map(split_named_in, folders(image))

    def is_direct(image: Path) -> bool:
        return not _has_more_folders(image, scope)

    preferences: list[Callable[[Path], bool]] = [
        lambda image: not any(map(_MASK_FOLDER.fullmatch, folders(image))),
        lambda image: reference.hint in folders(image),
        is_in_split,
        lambda image: name in (image.name, image.stem),
        is_direct,
        lambda image: image.parent == reference.holder.parent,
    ]
    if len(images) > _MAX_CANDIDATES:
        images, preferences = images[:_MAX_CANDIDATES], [is_direct]
    for is_preferred in preferences if len(images) > 1 else ():
        images = list(filter(is_preferred, images)) or images
    place = EXACT if scope.length is None else (len(scope.folder), scope.length)
    is_first_name = name == next(reference.names())
    return Match(images, (*place, is_first_name, is_in_split(images[0]), name == images[0].name))
