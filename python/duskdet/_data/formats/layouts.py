"""Finds the label files of a source, and tells by their content which layout each is in."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from duskdet._data.faults import Faults
from duskdet._data.formats import coco, create_ml, cvat, fddb, keras, label_studio, table, vgg, voc, yolo
from duskdet._data.formats.documents import MALFORMED, PARSERS, Documents
from duskdet._data.source.annotations import Labels, Reason
from duskdet._data.source.inventory import Source
from duskdet._data.source.words import split_named_in
from duskdet._errors import DataError, Error
from duskdet._io.filekind import unicode_encoding
from duskdet._io.files import read_bytes
from duskdet._io.paths import FOLDER_MARK


@dataclass(frozen=True)
class Layout:
    title: str
    suffix: str
    files: str
    """Completes "The source has no ..."."""
    recognises: Callable[[Any], bool] = lambda _: False
    read: Callable[[Documents, Faults], Labels] | None = None
    """None for the layouts of plain text, whose readers need more than their files."""


# Of two that label equally many images, the earlier is used: the later was probably converted from it.
LAYOUTS = {
    "fddb": Layout("FDDB", ".txt", "FDDB-folds/. Unpack originalPics.tar.gz and FDDB-folds.tgz into it"),
    "voc": Layout("Pascal VOC", ".xml", ".xml file with an <annotation>", voc.recognises, voc.read),
    "cvat": Layout("CVAT's XML", ".xml", ".xml file with CVAT's <annotations>", cvat.recognises, cvat.read),
    "coco": Layout(
        "COCO", ".json", "JSON file with `images`, `categories` and `annotations`", coco.recognises, coco.read
    ),
    "label-studio": Layout(
        "Label Studio's JSON", ".json", "JSON file of tasks", label_studio.recognises, label_studio.read
    ),
    "createml": Layout("Create ML", ".json", "JSON file of Create ML", create_ml.recognises, create_ml.read),
    "vgg": Layout("VGG's JSON", ".json", "JSON file with `regions`", vgg.recognises, vgg.read),
    "csv": Layout("CSV", ".csv", "CSV file of images, classes and boxes", table.recognises, table.read),
    "keras": Layout("YOLO for Keras", ".txt", keras.FILE_NAME),
    "yolo": Layout("YOLO", ".txt", "label files: a NAME.txt for each image, with the names in classes.txt"),
}

_SEPARATORS = re.compile(r"""[\s"',;<>/\\]""")
_UNREADABLE = Reason("unreadable", "If they hold labels, correct them.")
_UNKNOWN = Reason("in a layout that is not known", "If they hold boxes, export them as YOLO, VOC or COCO.")
_NOT_INSTANCES = Reason("beside COCO's files of instances", is_loss=False)
_DARKMARK = Reason("DarkMark's own, beside its .txt files", is_loss=False)
_DARKMARK_ALONE = Reason("DarkMark's own, without its .txt file", "Save those images again in DarkMark.")
_FOR_SCORING = Reason("of a training folder's difficult objects", "Import the original source to keep them.")


def _is_named_like_labels(path: Path) -> bool:
    name = path.stem.lower()
    return "image_info" not in name and (
        "annotation" in name or "labels" in name or bool(split_named_in(name))
    )


class LabelFiles:
    """Every file of a source that holds labels, or may."""

    def __init__(self, source: Source, is_described: bool) -> None:
        """`is_described` if the source is a YAML or .data file, which can only stand for YOLO's labels."""
        self._source, self._is_described = source, is_described
        self.by_layout: dict[str, dict[Path, Any]] = defaultdict(dict)
        """With what its layout's reader needs of each file: mostly its parsed content."""
        self.unread: dict[Path, Reason] = {}
        self.details: dict[Path, str] = {}
        self._errors: dict[Path, Error] = {}
        self._unrecognised: list[Path] = []
        if source.entry and not is_described:
            self._sort([source.entry])
            return
        if not is_described:
            self._sort(source.with_suffix(*PARSERS))
        if folds := fddb.find_folds(source.files):
            self.by_layout["fddb"] = {path: fold for fold, path in folds.items()}
        if lists := [path for path in source.files if path.name.lower() == keras.FILE_NAME]:
            self.by_layout["keras"] = dict.fromkeys(sorted(lists))
        is_training_folder = (source.root / FOLDER_MARK).is_file()
        for path, images in yolo.find_label_files(source).items():
            if is_training_folder and path.is_relative_to(source.root / "difficult"):
                self.unread[path] = _FOR_SCORING
            else:
                self.by_layout["yolo"][path] = images

    def _sort(self, paths: list[Path]) -> None:
        # The published archive also has keypoints and captions for the same images, in large files.
        with_instances = {path.parent for path in paths if path.name.startswith("instances")}
        with_text = {path.with_suffix("") for path in self._source.with_suffix(".txt")}
        for path in paths:
            if path.parent in with_instances and path.name.startswith(("captions_", "person_keypoints_")):
                self.unread[path] = _NOT_INSTANCES
                continue
            try:
                document = PARSERS[suffix := path.suffix.lower()](path)
            except Error as error:
                self._errors[path] = error
                continue
            names = (
                name for name, one in LAYOUTS.items() if one.suffix == suffix and one.recognises(document)
            )
            if name := next(names, None):
                self.by_layout[name][path] = document
            elif self._source.index.has_stem(path.stem) or _is_named_like_labels(path):
                is_darkmarks = isinstance(document, dict) and bool(
                    {"mark", "completely_empty"} & document.keys()
                )
                darkmarks = _DARKMARK if path.with_suffix("") in with_text else _DARKMARK_ALONE
                self.unread[path] = darkmarks if is_darkmarks else _UNKNOWN
            else:
                self._unrecognised.append(path)

    def note_unknown_layouts(self, labels: Labels) -> None:
        """A file that names an image for which no labels were read may hold them, whatever it is called."""
        labelled = {image for one in labels.annotations if one.match for image in one.match.images}
        names = {_SEPARATORS.split(path.name)[-1] for path in self._source.images if path not in labelled}
        for path in self._unrecognised if names else ():
            content = read_bytes(path)
            if not names.isdisjoint(_SEPARATORS.split(content.decode(unicode_encoding(content), "ignore"))):
                self.unread[path] = _UNKNOWN

    def choose(self, wanted: str | None, faults: Faults) -> str:
        """The layout to read. The files of every other one become `unread`."""
        present = [name for name in LAYOUTS if name in self.by_layout]
        # Few people know that CVAT's XML is not VOC's.
        allowed = [name for name in present if wanted in (None, name) or (wanted, name) == ("voc", "cvat")]
        chosen = max(allowed, key=self._count_entries) if allowed[1:] else allowed[0] if allowed else wanted
        for path, error in self._errors.items():
            if chosen is None or path.suffix.lower() == LAYOUTS[chosen].suffix:
                faults.add(MALFORMED, str(error))
            else:
                self.unread[path], self.details[path] = _UNREADABLE, str(error)
        if chosen is None or not allowed:
            raise DataError(self._why_none(wanted, present))
        for name in present:
            remedy = f"Those in {LAYOUTS[chosen].title} are used. To read these, name the layout `{name}`."
            other = Reason(f"in another layout, {LAYOUTS[name].title}", remedy)
            self.unread |= dict.fromkeys(self.by_layout[name] if name != chosen else (), other)
        return chosen

    def _count_entries(self, name: str) -> int:
        """About how many images it labels."""
        files, read = self.by_layout[name], LAYOUTS[name].read
        if read is None:
            return len(self._source.images if name != "yolo" else files)
        return max(len(files), len(read(files, Faults()).annotations))

    def _why_none(self, wanted: str | None, present: list[str]) -> str:
        source = self._source
        if self._is_described and not present:
            return (
                f"{source.given} leads to no YOLO labels, a NAME.txt for each image. If the labels are in "
                "another layout, give their folder as the source."
            )
        if wanted:
            found = " and ".join(f"{LAYOUTS[name].title} (`{name}`)" for name in present)
            hint = f" Its labels are in another layout: {found}." if found else ""
            problem = f"{source.given} has no {LAYOUTS[wanted].files}.{hint}"
        else:
            titles = ", ".join(one.title for one in LAYOUTS.values())
            problem = f"{source.given} has no labels in a layout that is known: {titles}."
        if not present and (archives := source.with_suffix(".zip")):
            return f"{problem} If they are in {archives[0]}, give that as the source, or unpack it."
        return problem
