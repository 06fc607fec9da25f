"""The class names: those that the user gives, those that the source lists, or those that its labels use."""

import contextlib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from duskdet._data.faults import Fault, Faults
from duskdet._data.source.annotations import CROWD, DIFFICULT, Labels, Reason, kept, normalised
from duskdet._data.source.descriptions import Description
from duskdet._data.source.inventory import Source
from duskdet._errors import DataError, Error
from duskdet._io.datafile import DataFile, Names, listed_names, read_names
from duskdet._io.filekind import FileKind, file_kind
from duskdet._io.files import as_path

# How the files of names end, the most trusted first. LabelImg's classes.txt is often out of date.
NAME_FILES = (".names", ".labels", "classes.txt", "class_list.txt", "labelmap.txt", "labels.txt")
_SHOWN_NAMES = 6

_NOT_NAMED = Reason("of a class that the names lack", "Add the class to the names to keep them.")
_DISAGREE = Fault("Lists of class names that disagree", "If the other is right, give it with --names.")
_NUMBERED = Fault(
    "Labels that have numbers where their layout has class names",
    "The numbers become the names, as they could count from 0 or from 1. Write the names into the labels.",
)
_BLANK = Fault("Blank class names", "Each keeps its id, as a class named by that number.")
_REPEATED = Fault(
    "Class names that are listed twice", "Each keeps its id. Labels that give only the name get the first."
)
_COMMENT = Fault(
    "Class names that look like comments", "Every line is a class, so it shifts the later ids. Remove it."
)
_ALIKE = Fault(
    "Class names that differ only in case or punctuation",
    "They become separate classes. If they are one, spell them alike.",
)


@dataclass(frozen=True)
class ClassNames:
    names: list[str]
    origin: str

    def __str__(self) -> str:
        more = ", ..." * (len(self.names) > _SHOWN_NAMES)
        return f"{self.origin} ({', '.join(self.names[:_SHOWN_NAMES])}{more})"


def read_given_names(given: Names) -> ClassNames:
    if isinstance(given, str | bytes | os.PathLike):
        path = as_path(given, "names")
        names = read_names(DataFile(path).names_file() if file_kind(path) is FileKind.DATA else path)
        found = ClassNames(names, str(path))
    else:
        found = ClassNames(listed_names(given), "the list given as `names`")
    if not found.names:
        raise DataError(f"{found.origin} has no class names. Give one name for each class.")
    return found


def _ranked_lists(
    source: Source,
    descriptions: Sequence[Description],
    label_files: Collection[Path],
    read: Callable[[Path], list[str]],
) -> list[list[ClassNames]]:
    """The source's lists of names, by kind. A description's come before those of a loose file."""
    described = {one.names_file: one.names for one in descriptions if one.names}
    loose = [
        path for path in source.with_suffix(*NAME_FILES) if path not in described and path not in label_files
    ]
    ranked = [[ClassNames(names, str(path)) for path, names in described.items()]]
    for ending in NAME_FILES:
        paths = (path for path in loose if path.name.lower().endswith(ending))
        ranked.append([ClassNames(names, str(path)) for path in paths if (names := read(path))])
    return ranked


def find_names(
    source: Source, descriptions: Sequence[Description], label_files: Collection[Path], faults: Faults
) -> ClassNames:
    """The names for labels that have only numbers."""
    ranked = _ranked_lists(source, descriptions, label_files, read_names)
    if not (best := next(filter(None, ranked), None)):
        raise DataError(
            f"{source.given} has no class names. Give a file with one name on each line as --names, "
            "or add it as classes.txt."
        )
    # LabelImg adds each new class to the end of its list, so an older list is the start of a newer one.
    used = max(best, key=lambda one: len(one.names))
    for other in best:
        if other.names != used.names[: len(other.names)]:
            raise DataError(
                f"{used} and {other} name different classes. If one is right for all the labels, give it as "
                "--names. If each is right for its own folder, renumber the labels to one list first."
            )
    for other in (one for kind in ranked for one in kind if one.names != used.names):
        faults.add(_DISAGREE, f"{used} is used, not {other}")
    return used


def order_names(
    labels: Labels, source: Source, descriptions: Sequence[Description], faults: Faults
) -> ClassNames:
    """The names for labels that spell their class: the label files' own list, else one that has them all."""
    shapes = (shape for one in kept(labels.annotations) for shape in one.shapes)
    spelled = {str(shape.label) for shape in shapes if shape.left_out in (None, DIFFICULT)}
    lists = [
        ClassNames(list(map(normalised, one.names)), one.origin)
        for kind in _ranked_lists(source, descriptions, set(labels.files), _read_if_names)
        for one in kind
    ]
    if lists and spelled and all(map(str.isdecimal, spelled)) and spelled.isdisjoint(lists[0].names):
        faults.add(_NUMBERED, f"{lists[0]} is not used")
    # A file that shares no name with the labels lists something else, as CVAT's labelmap.txt does colours.
    folded = set(map(str.casefold, spelled))
    lists = [one for one in lists if not folded.isdisjoint(map(str.casefold, one.names))]
    if labels.names is not None:
        used = ClassNames(labels.names, labels.names_origin)
    else:
        alphabetical = ClassNames(sorted(spelled), "the labels, in alphabetical order")
        used = next((one for one in lists if spelled.issubset(one.names)), alphabetical)
    for other in lists:
        if other.names != used.names:
            faults.add(_DISAGREE, f"{used} is used, not {other}")
    return used


def _read_if_names(path: Path) -> list[str]:
    """Labels that spell their classes need no list, so one that cannot be read is no reason to stop."""
    with contextlib.suppress(Error):
        return [name for name in read_names(path) if name]
    return []


def apply_names(labels: Labels, chosen: ClassNames, faults: Faults) -> ClassNames:
    """The classes of the new folder. Shapes of any other class are left out."""
    shapes = [shape for one in kept(labels.annotations) for shape in one.shapes]
    names = [normalised(name) or str(number) for number, name in enumerate(chosen.names)]
    if blank := {number for number, name in enumerate(chosen.names) if not name.strip()}:
        where = f"{chosen.origin}: the name of class {min(blank)} is blank"
        if any(shape.label in blank for shape in shapes):
            raise DataError(f"{where}, but labels use that id. Name it, or remove the blank line.")
        faults.add(_BLANK, where)
    for name, count in Counter(names).items():
        if re.match(r"(#+|//) ?[^\W\d]|```", name):
            faults.add(_COMMENT, f"{chosen.origin}: {name}")
        if count > 1:
            faults.add(_REPEATED, f"{chosen.origin}: {name}")
    spellings = defaultdict(set)
    for name in names:
        spellings[re.sub(r"[ _-]|\.$", "", unicodedata.normalize("NFKC", name).casefold())].add(name)
    for alike in spellings.values():
        if len(alike) > 1:
            faults.add(_ALIKE, " and ".join(sorted(alike)))
    known = set(names)
    for shape in shapes:
        if (
            isinstance(shape.label, str)
            and shape.label not in known
            and shape.left_out in (None, DIFFICULT, CROWD)
        ):
            shape.left_out = _NOT_NAMED
    return ClassNames(names, chosen.origin)
