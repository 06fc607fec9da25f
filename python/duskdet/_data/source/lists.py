"""What a source states about its split in descriptions, in `ImageSets` and in lists of images."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from duskdet._data.faults import Fault, Faults
from duskdet._data.image_lists import ABSENT_IMAGE
from duskdet._data.source.descriptions import Description, working_folders
from duskdet._data.source.inventory import DARKMARK_CACHE, Source, is_image
from duskdet._data.source.matching import EXACT, Match, Reference
from duskdet._data.source.words import TEST, TRAIN, VALID, split_named_in, without_split
from duskdet._io.filekind import FileKind, file_kind
from duskdet._io.text import read_lines

_AMBIGUOUS = Fault("Listed names that fit several images", "They are skipped. Write their folders too.")
_NO_IMAGES = Fault(
    "Parts of a stated split without images",
    "Each needs images, or a list of them. Tiles in DarkMark's cache do not count.",
)
# A line of DarkMark's resized.txt: the original and its size, then the copy and its size.
_RESIZED = re.compile(r"(?:#\d+: )?(.+?) \[\d+x\d+\] -> (.+?) \[\d+x\d+\]")
_LIST_SUFFIXES = (".txt", ".list", ".lst")
_CLASS_MARK = re.compile(r"\s+(-?1|0)$")


@dataclass
class StatedSplit:
    origin: str
    parts: dict[str, set[Path]] = field(default_factory=lambda: defaultdict(set))
    """The images of each split."""

    @property
    def images(self) -> set[Path]:
        return set().union(*self.parts.values())


def described_splits(
    descriptions: Sequence[Description], source: Source, faults: Faults
) -> list[StatedSplit]:
    return [
        _read_split(str(one.path), one.places, source, faults, working_folders(one.path, source))
        for one in descriptions
        if one.places
    ]


def image_set_splits(source: Source, with_boxes: Collection[Path], faults: Faults) -> list[StatedSplit]:
    """VOC's lists of ids. Where `test` has labels, VOC's own protocol trains on `trainval`."""
    splits = []
    for (folder, _), lists in _group_lists(_find_image_sets(source)).items():
        whole = [path for path in lists if "trainval" in re.sub("[_-]", "", path.stem.lower())]
        places = _by_split([path for path in lists if path not in whole])
        split = _read_split(str(folder), places, source, faults)
        both = _read_split("", {TRAIN: whole}, source, faults).parts[TRAIN]
        if both and not split.parts[TEST].isdisjoint(with_boxes):
            split.parts |= {TRAIN: both, VALID: set()}
            lists = [*whole, *places[TEST]]
        elif whole and split.parts[TRAIN]:
            lists = [path for path in lists if path not in whole]
        else:
            split.parts[TRAIN] |= both - split.parts[VALID]
        split.origin = names_of(lists)
        splits.append(split)
    return splits


def listed_splits(source: Source, others: Collection[Path], faults: Faults) -> list[StatedSplit]:
    """Lists that only their names tie to a split, such as train.txt. `others` are known to be none."""
    named = (path for path in source.with_suffix(*_LIST_SUFFIXES) if split_named_in(path.stem))
    lists = [
        path for path in named if not (path in others or _is_image_set(path)) and _lists_images(path, source)
    ]
    return [
        _read_split(names_of(group), _by_split(group), source, faults)
        for group in _group_lists(lists).values()
    ]


def names_of(lists: Sequence[Path]) -> str:
    """The first few, without repeating their folder."""
    names = [str(lists[0]), *(one.name if one.parent == lists[0].parent else str(one) for one in lists[1:3])]
    return " and ".join(names) + (f" and {len(lists) - 3:,} more" if lists[3:] else "")


def _is_image_set(path: Path) -> bool:
    return bool(split_named_in(path.stem)) and "imagesets" in map(str.lower, path.parts[-3:-1])


def _find_image_sets(source: Source) -> list[Path]:
    """Those of VOC's other tasks, such as Segmentation/, count only if there are none for detection."""
    lists = list(filter(_is_image_set, source.with_suffix(*_LIST_SUFFIXES)))
    return [path for path in lists if path.parent.name.lower() in ("imagesets", "main")] or lists


def _group_lists(lists: Sequence[Path]) -> dict[tuple[Path, str], list[Path]]:
    """The lists that belong together. Beside train.txt, VOC's cat_train.txt is no list of a split."""
    groups = defaultdict(list)
    for path in lists:
        groups[path.parent, without_split(path.stem)].append(path)
    by_plainness = sorted(groups, key=lambda key: bool(key[1]))
    return {
        key: groups[key]
        for key in by_plainness
        if not (key[1] and (key[0], "") in groups and _is_image_set(groups[key][0]))
    }


def _by_split(lists: Sequence[Path]) -> dict[str, list[Path]]:
    places = defaultdict(list)
    for path in lists:
        places[split_named_in(path.stem)].append(path)
    return places


def _lists_images(path: Path, source: Source) -> bool:
    entries = [written for _, written in read_lines(path)] if file_kind(path) is FileKind.TEXT else []
    return any(is_image(Path(one)) or source.index.has_stem(Path(one.strip("\"'")).name) for one in entries)


def _read_split(
    origin: str, places: dict[str, list[Path]], source: Source, faults: Faults, bases: Sequence[Path] = ()
) -> StatedSplit:
    claims: dict[Path, list[tuple[tuple[int, ...], str, str]]] = defaultdict(list)
    for split, paths in places.items():
        for path in paths:
            entries = list(_read_place(path, source, bases if source.entry else ()))
            if not entries and split != TEST:
                faults.add_once(_NO_IMAGES, str(path))
            for where, match in entries:
                if match is None:
                    faults.add_once(ABSENT_IMAGE, where)
                elif len(match.images) > 1:
                    faults.add_once(_AMBIGUOUS, f"{where} could be {match.images[0]} or {match.images[1]}")
                else:
                    claims[match.images[0]].append((match.strength[:2], split, where))
    stated = StatedSplit(origin)
    for image, found in claims.items():
        strongest = max(found)[0]
        for strength, split, where in found:
            if strength == strongest:
                stated.parts[split].add(image)
            else:
                faults.add_once(ABSENT_IMAGE, where)
    return stated


def _read_place(path: Path, source: Source, bases: Sequence[Path]) -> Iterator[tuple[str, Match | None]]:
    if path.is_dir():
        yield from ((str(image), Match([image], (*EXACT, 1))) for image in source.images_beneath(path))
        return
    entries = [
        (line, text) for line, text in read_lines(path, "a list of images") if not text.startswith("# ")
    ]
    if _is_image_set(path):
        # The list of one class marks each id as positive, negative or difficult.
        entries = [
            (n, text if source.index.has_stem(text) else _CLASS_MARK.sub("", text)) for n, text in entries
        ]
    if any(DARKMARK_CACHE in text for _, text in entries) and source.sets_cache_aside:
        entries = list(_with_originals(entries, source))
    references = [Reference(path, text, path.stem) for _, text in entries]
    matches = source.locate(references, [path.parent, *bases] if bases else ())
    for (line, text), match in zip(entries, matches, strict=True):
        if match or not text.startswith("#"):
            yield f"{path}:{line}: {text}", match


def _with_originals(entries: Sequence[tuple[int, str]], source: Source) -> Iterator[tuple[int, str]]:
    """DarkMark lists the images of its cache. A resized copy stands for its original; a tile does not."""
    records = (
        line for path in source.set_aside if path.name == "resized.txt" for _, line in read_lines(path)
    )
    originals = {found[2]: found[1] for found in map(_RESIZED.match, records) if found}
    for line, text in entries:
        if DARKMARK_CACHE not in text or text in originals:
            yield line, originals.get(text, text)
