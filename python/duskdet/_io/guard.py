"""The one guard that keeps outputs from replacing what is not theirs."""

import contextlib
import functools
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from duskdet._errors import Error, FileError, OverwriteError
from duskdet._io.datafile import FILE_KEYS, DataFile
from duskdet._io.filekind import FileKind, file_kind
from duskdet._io.files import AnyPath, as_path, file_digest, remove_stale_drafts, write_file
from duskdet._io.paths import label_candidates, listed_images

FileId: TypeAlias = tuple[int, int]
"""The device and inode, which every spelling of a path and every link to it share."""
IsOwn: TypeAlias = Callable[[Path], bool]

MANIFEST = ".duskdet-written"
_MANIFEST_VERSION = 1


class FixedOutput(str):
    """What messages call an output whose name the user cannot choose, in place of a flag."""


def has_reserved_name(_: Path) -> bool:
    """An `is_own` for the names that Darknet's commands always write to, such as predictions.jpg."""
    return True


def _applicable(is_own: IsOwn | None, path: Path) -> IsOwn | None:
    """A reserved name does not vouch for a file of another name that it links to."""
    is_other_name = is_own is has_reserved_name and os.path.basename(os.path.realpath(path)) != path.name
    return None if is_other_name else is_own


class OutputGuard:
    """Knows a run's inputs, and is asked before each output is written. Several threads may use it.

    An output never replaces an input. It replaces an input's labels, or any other file in a folder that holds
    images or labels of the run, only if duskdet wrote that file and nobody has changed it since.

    >>> guard = OutputGuard("obj.data", "obj.cfg", "obj.weights")
    >>> guard.protect_images(images)
    >>> path = guard.check("curves.png", "--plot")  # Before the work, so that a refusal costs nothing.
    >>> with guard.writing(path, "--plot"):
    ...     save_figure(figure, path)
    """

    def __init__(self, *inputs: AnyPath | None) -> None:
        self._lock = threading.RLock()
        self._role_of_input = _FileIndex()
        self._image_of_label = _FileIndex()
        self._label_hidden_by: dict[str, Path] = {}
        """By the real path of each place that comes before an input's label file in the search for it."""
        self._source_folders: set[FileId] = set()
        self._unmade_label_folders: set[str] = set()
        # Looking at every image and label is put off until an output needs it.
        self._unread_lists: list[Path] = []
        self._images_without_folder: list[str] = []
        self._images_without_id: list[str] = []
        self._flag_of_output: dict[str, str] = {}
        self._manifests: dict[Path, _Manifest] = {}
        self._swept_folders: set[Path] = set()
        self.protect(*inputs)

    def protect(self, *inputs: AnyPath | None, role: str = "the original") -> None:
        """Spare these files, and those that a .data file among them names. Messages call each `role`."""
        for path in (as_path(one) for one in inputs if one is not None):
            self._role_of_input.add(path, role)
            if os.path.isfile(path) and file_kind(path) is FileKind.DATA:
                self._protect_named(DataFile(path, quiet=True).named_files("names", "labels"))

    def _protect_named(self, files: dict[str, Path]) -> None:
        for key, path in files.items():
            self._role_of_input.add(path, f"the {key} file")

    def protect_images(self, images: Iterable[AnyPath]) -> None:
        """Spare these images or videos, their labels, and the other files in the folders of both."""
        paths = list(map(os.fsdecode, images))
        with self._lock:
            self._images_without_folder += paths
            self._images_without_id += paths

    def protect_data_set(self, data: DataFile) -> None:
        """Spare a .data file, the files that it names, and the images of both its lists."""
        named = data.named_files(*FILE_KEYS)
        self._role_of_input.add(data.path, "the original")
        self._protect_named(named)
        with self._lock:
            self._unread_lists += [named[key] for key in ("train", "valid") if key in named]

    def check(self, output: AnyPath, flag: str, *, is_own: IsOwn | None = None) -> Path:
        """`output` as a path, or `OverwriteError` if it may not be written. Messages call the output `flag`.

        Where the content of a file shows whether it is an earlier output, `is_own` tells. Any other file is
        then refused in any folder: a flag whose value was forgotten takes the next file for it.
        """
        path = as_path(output, flag)
        is_own = _applicable(is_own, path)
        with self._lock:
            self._flag_of_output[str(self._check(path, flag, is_own, replaces_labels=False))] = flag
        return path

    @contextlib.contextmanager
    def writing(
        self, path: Path, flag: str, *, is_own: IsOwn | None = None, replaces_labels: bool = False
    ) -> Iterator[None]:
        """Check `path` before the block, which writes it. Afterwards a rerun knows the file for its own."""
        is_own = _applicable(is_own, path)
        with self._lock:
            target = self._check(path, flag, is_own, replaces_labels)
            if target.parent not in self._swept_folders:
                self._swept_folders.add(target.parent)
                remove_stale_drafts(target.parent)
        yield
        with self._lock:
            if not (is_own or replaces_labels) and self._is_among_sources(target) and target.is_file():
                self._manifest(target).record(target)

    def write(self, path: Path, content: str | bytes, flag: str, *, is_own: IsOwn | None = None) -> None:
        with self.writing(path, flag, is_own=is_own):
            write_file(path, content)

    def _check(self, path: Path, flag: str, is_own: IsOwn | None, replaces_labels: bool) -> Path:
        """The real place of `path`, if it may be written."""
        target = Path(os.path.realpath(path))
        if os.path.isdir(path):
            raise FileError(f"{path} is a folder. Give {flag} the name of a file.")
        is_file = os.path.isfile(path)
        is_device = not is_file and os.path.exists(path)
        if (other := self._flag_of_output.get(str(target), flag)) != flag and not is_device:
            raise OverwriteError(f"{other} and {flag} both name {path}. Name two files.")
        if not is_file:
            if target.suffix == ".txt" and not replaces_labels and self._is_among_sources(target):
                self._refuse_hiding_labels(path, target, flag)
            return target
        self._identify_images()
        remedy = "Rename that file" if isinstance(flag, FixedOutput) else f"Give {flag} another name"
        if role := self._role_of_input.get(path):
            raise OverwriteError(
                f"{flag} would overwrite {role} {path}, which is also an input and would be lost. {remedy}."
            )
        if replaces_labels:
            return target
        if (image := self._image_of_label.get(path)) and not self._manifest(target).lists(target):
            raise OverwriteError(
                f"{flag} would overwrite {path}, the labels of {image}. {remedy}, or remove the label files "
                "that you no longer need."
            )
        if is_own and not is_own(path):
            what = "JSON of another kind" if path.suffix.lower() == ".json" else file_kind(path).value
            raise OverwriteError(f"{path} is {what}, and would be overwritten. {remedy}.")
        if not is_own and self._is_among_sources(target) and not self._manifest(target).lists(target):
            raise OverwriteError(
                f"{flag} would overwrite {path}, which lies among the sources and is not known as an earlier "
                f"output. {remedy}, or remove {'it' if isinstance(flag, FixedOutput) else 'that file'}."
            )
        return target

    def _refuse_hiding_labels(self, path: Path, target: Path, flag: str) -> None:
        self._identify_images()
        if label := self._label_hidden_by.get(str(target)):
            real = Path(os.path.realpath(label))
            if not self._manifest(real).lists(real):
                raise OverwriteError(
                    f"{flag} would write {path}, which training and scoring would then read in place of the "
                    f"labels in {label}. Give {flag} another name."
                )

    def _read_lists(self) -> None:
        while self._unread_lists:
            # The faults of a list are for the command that needs it to report.
            with contextlib.suppress(Error):
                self.protect_images(listed_images(self._unread_lists.pop()))

    def _identify_images(self) -> None:
        self._read_lists()
        for image in self._images_without_id:
            self._role_of_input.add(image, "the original")
        for image in _with_real_paths(self._images_without_id):
            places = label_candidates(Path(image))
            for label in places:
                self._image_of_label.add(label, image)
            used = next((index for index, place in enumerate(places) if os.path.isfile(place)), 0)
            self._label_hidden_by |= dict.fromkeys(map(os.path.realpath, places[:used]), places[used])
        self._images_without_id.clear()

    def _is_among_sources(self, target: Path) -> bool:
        self._read_lists()
        images = _with_real_paths(self._images_without_folder)
        for image in {os.path.dirname(image): image for image in images}.values():
            # One of the places for an image's labels is its own folder.
            for folder in (label.parent for label in label_candidates(Path(image))):
                if identity := _file_id(folder):
                    self._source_folders.add(identity)
                else:
                    self._unmade_label_folders.add(os.path.realpath(folder))
        self._images_without_folder.clear()
        return (
            _file_id(target.parent) in self._source_folders
            or str(target.parent) in self._unmade_label_folders
        )

    def _manifest(self, target: Path) -> "_Manifest":
        if target.parent not in self._manifests:
            self._manifests[target.parent] = _Manifest(target.parent)
        return self._manifests[target.parent]


class _FileIndex:
    """A note on each of some files, which is found under any of the file's names."""

    def __init__(self) -> None:
        self._entries: dict[FileId, tuple[AnyPath, str]] = {}

    def add(self, path: AnyPath, note: str) -> None:
        """A file's first note stays."""
        if (identity := _file_id(path)) and self._note(identity) is None:
            self._entries[identity] = path, note

    def get(self, path: Path) -> str | None:
        return self._note(identity) if (identity := _file_id(path)) else None

    def _note(self, identity: FileId) -> str | None:
        entry = self._entries.get(identity)
        # A new file may have been given the inode of one that was deleted since.
        return entry[1] if entry and _file_id(entry[0]) == identity else None


class _Manifest:
    """The files that duskdet wrote into a folder of sources: a line of JSON each, with name and digest."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / MANIFEST
        self._digests: dict[str, str] = {}
        lines = []
        with contextlib.suppress(OSError):
            lines = self._path.read_bytes().splitlines()
        for line in lines:
            # A line that a kill has cut short vouches for nothing.
            with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
                if (entry := json.loads(line))["version"] == _MANIFEST_VERSION:
                    self._digests[entry["name"]] = entry["sha256"]
        self._is_bloated = len(lines) > 2 * len(self._digests)

    def lists(self, file: Path) -> bool:
        return file.name in self._digests and self._digests[file.name] == file_digest(file)

    def record(self, file: Path) -> None:
        # Without its entry a file is merely refused the next time, so a failure here does not end the run.
        with contextlib.suppress(OSError, FileError):
            if self._digests.get(file.name) == (digest := file_digest(file)):
                return
            self._digests[file.name] = digest
            if self._is_bloated:
                self._is_bloated = False
                write_file(self._path, "".join(map(self._line, self._digests)))
            else:
                with self._path.open("a", encoding="ascii") as manifest:
                    manifest.write(self._line(file.name))

    def _line(self, name: str) -> str:
        return json.dumps({"version": _MANIFEST_VERSION, "name": name, "sha256": self._digests[name]}) + "\n"


def _file_id(path: AnyPath) -> FileId | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _with_real_paths(images: Iterable[str]) -> Iterator[str]:
    """Each image as it was named and where it really lies: its labels may be found from either."""
    real_folder = functools.cache(os.path.realpath)
    for image in images:
        yield image
        folder, name = os.path.split(image)
        real = os.path.realpath(image) if os.path.islink(image) else os.path.join(real_folder(folder), name)
        if real != image:
            yield real
