"""Every file of a source: a folder, a zip file, or a file that describes or holds the labels."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from duskdet._data.source.annotations import Reason
from duskdet._data.source.archive import unpack
from duskdet._data.source.matching import EXACT, ImageIndex, Match, Reference
from duskdet._data.source.words import distinctive, split_named_in
from duskdet._errors import DataError
from duskdet._io.filekind import IMAGE_SUFFIXES
from duskdet._io.files import read_bytes, walk
from duskdet._io.paths import FOLDER_MARK, label_candidates, plain_spelling

DARKMARK_CACHE = "darkmark_image_cache"
DESCRIPTION_SUFFIXES = (".yaml", ".yml", ".data")
DOCUMENT_SUFFIXES = (".xml", ".json", ".csv")

_CACHED = Reason("in DarkMark's cache", "It holds resized and cut copies. The originals are used.")
_EARLIER = Reason("in a training folder within the source", "To use that one, give it as the source.")
_HIDDEN = Reason(
    "under a hidden name", "To use them, remove the dot that starts the file's or folder's name."
)


class Source:
    """Its paths are absolute. `shown` gives them back as the user wrote them."""

    def __init__(self, given: Path, scratch: Path) -> None:
        """A zip file is unpacked beneath `scratch`."""
        self.given = given
        self.is_archive = not given.is_dir() and (read_bytes(given, 4) in (b"PK\3\4", b"PK\5\6"))
        self.entry = None if given.is_dir() or self.is_archive else given.parent.resolve() / given.name
        """The file that was given as the source."""
        self.root = self.entry.parent if self.entry else (scratch if self.is_archive else given).resolve()
        self._as_given = (self.root, given.parent if self.entry else given)
        self.images: dict[Path, None] = {}
        self.files: dict[Path, None] = {}
        """Those that are no images."""
        self.set_aside: dict[Path, Reason] = {}
        """Hidden files, and those that a program made from others. They are not read, nor listed above."""
        self._index: ImageIndex | None = None

        is_description = given.suffix.lower() in DESCRIPTION_SUFFIXES
        if self.entry and not is_entry(given):
            raise DataError(
                f"{given} cannot be a source. Give a folder, a zip file, a YAML or .data file, or a JSON, "
                "XML or CSV file of labels. Unpack any other archive first."
            )
        if self.is_archive:
            scratch.mkdir()
            unpack(given, scratch)
        self.add(Path(*place) for place in walk(self.root, must_read=not self.entry))
        self._set_derived_aside()
        if not self.images and not self.is_archive and not is_description:
            self._add_images_nearby()

    def _add_images_nearby(self) -> None:
        """A file of labels, or a folder such as annotations/, may lie beside the folders of its images."""
        parent = self.root.parent
        if not distinctive((self.root.name,)):
            folders = [parent]
        elif self.entry and os.access(parent, os.R_OK):
            names = (name for name in sorted(os.listdir(parent)) if name[0] != ".")
            likely = (
                name for name in names if name == "data" or split_named_in(name) or not distinctive((name,))
            )
            folders = [parent / name for name in likely]
        else:
            return
        self.root = parent
        for folder in folders:
            self.add(filter(is_image, (Path(*place) for place in walk(folder, must_read=False))))

    def shown(self, text: str) -> str:
        folder, given = self._as_given
        return text.replace(f"{folder}/", "" if given == Path() else f"{given}/") if folder.name else text

    def add(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if path not in self.images and path not in self.set_aside:
                (self.images if is_image(path) else self.files)[path] = None
                self._index = None

    def images_beneath(self, folder: Path) -> list[Path]:
        """A folder outside the source becomes part of it, with its labels."""
        for labels in label_candidates(folder / "image.jpg"):
            if labels.parent.is_dir() and not labels.is_relative_to(self.root):
                self.add(Path(*place) for place in walk(labels.parent))
        images = list(filter(is_image, (Path(*place) for place in walk(folder))))
        self.add(images)
        return images

    def narrow_to(self, images: Iterable[Path]) -> None:
        """Keep only the folders of these images and of their labels. Others may belong to other sets."""
        folders = {image.parent for image in images}
        folders |= {labels.parent for folder in folders for labels in label_candidates(folder / "image.jpg")}
        self.images = {path: None for path in self.images if path.parent in folders}
        self.files = {path: None for path in self.files if path.parent in folders or path.parent == self.root}
        self._index = None

    @property
    def sets_cache_aside(self) -> bool:
        return _CACHED in self.set_aside.values()

    def with_suffix(self, *endings: str) -> list[Path]:
        return sorted(path for path in self.files if path.name.lower().endswith(endings))

    def is_hidden(self, path: Path) -> bool:
        return f"{os.sep}." in str(path).removeprefix(str(self.root))

    def may_read(self, path: Path) -> bool:
        """A zip file may come from anyone, so what it names must be within it."""
        return not self.is_archive or path.is_relative_to(self.root)

    @property
    def index(self) -> ImageIndex:
        if self._index is None:
            self._index = ImageIndex(self.root, self.images)
        return self._index

    def locate(self, references: Sequence[Reference], bases: Sequence[Path] = ()) -> list[Match | None]:
        """The image of each reference. One that exists as written from one of `bases` needs no search.

        Otherwise an image outside the source counts only if none is within: a copied set still has the
        paths of the original.
        """
        matches = self.index.match(references)
        if bases or not any(matches):
            for position, reference in enumerate(references):
                if image := self._as_written(reference, bases or [reference.holder.parent]):
                    self.add([image])
                    matches[position] = Match([image], (*EXACT, 1, 1, 1))
        return matches

    def _as_written(self, reference: Reference, bases: Sequence[Path]) -> Path | None:
        spellings = dict.fromkeys((reference.written, plain_spelling(reference.written)))
        places = (Path(os.path.normpath(base / written)) for written in spellings for base in bases)
        usable = (place for place in places if is_image(place) and place not in self.set_aside)
        return next((place for place in usable if self.may_read(place) and os.path.isfile(place)), None)

    def set_hidden_aside(self) -> None:
        """Account for the hidden images that have label files, once no list can still name them.

        Those without are thumbnails, or belong to tools such as Git.
        """
        if self.entry:
            return
        paths = (Path(*place) for place in walk(self._as_given[0], must_read=False, hidden=True))
        hidden = [
            path
            for path in paths
            if path not in self.images and path not in self.files and self.is_hidden(path)
        ]
        labels = [path for path in hidden if path.suffix.lower() in (".txt", *DOCUMENT_SUFFIXES)]
        stems = {path.stem for path in labels}
        images = [path for path in hidden if is_image(path) and path.stem in stems]
        self.set_aside |= dict.fromkeys([*images, *labels], _HIDDEN)

    def _set_derived_aside(self) -> None:
        paths = [*self.images, *self.files]
        reasons: dict[Path, Reason | None] = {self.root: None}

        def reason_of(folder: Path) -> Reason | None:
            if folder not in reasons:
                is_marked = os.path.isfile(folder / FOLDER_MARK)
                own = _CACHED if folder.name == DARKMARK_CACHE else _EARLIER if is_marked else None
                reasons[folder] = reason_of(folder.parent) or own
            return reasons[folder]

        derived = {path: reason for path in paths if (reason := reason_of(path.parent))}
        # Without the originals, the copies are all that there is.
        if any(image not in derived and not is_chart(image) for image in self.images):
            self.set_aside = derived
            self.images = {path: None for path in self.images if path not in derived}
            self.files = {path: None for path in self.files if path not in derived}


def is_entry(source: Path) -> bool:
    """Whether it is a file that describes or holds the labels of a folder. Any other is a folder or a zip."""
    return source.suffix.lower() in DESCRIPTION_SUFFIXES + DOCUMENT_SUFFIXES and not os.path.isdir(source)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_chart(image: Path) -> bool:
    """Whether it has the name of a picture that Darknet leaves in a project's folder."""
    return re.fullmatch(r"chart(_.*)?\.png|predictions\.jpg", image.name) is not None
