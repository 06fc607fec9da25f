"""What the reader of each layout returns, and the steps that the readers share."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, count
from pathlib import Path, PurePosixPath

import numpy as np

from duskdet._data.faults import Faults
from duskdet._data.labels import NO_AREA, box_table
from duskdet._errors import DataError
from duskdet._geometry import Floats
from duskdet._io.files import walk

_HELD_OUT_SHARE = 0.2
_SPLIT_WORD = re.compile(r"(?<![a-z])(?:(train)(?:ing|val)?|(val)(?:id|idation)?|(test)(?:ing)?)(?![a-z])")


@dataclass(frozen=True)
class Picture:
    source: Path
    name: str
    """Its path beneath the new folder's images/."""
    boxes: Floats
    """Rows of class, cx, cy, w, h, in fractions."""
    split: str = ""
    """"train", "val" or "test", where the source says."""
    difficult: Floats = field(default_factory=box_table)


@dataclass(frozen=True)
class Collection:
    names: list[str]
    train: list[Picture]
    valid: list[Picture]
    extras: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Further keys of the .data file, each with the name and text of its file."""


def files_beneath(folder: Path, suffixes: Iterable[str]) -> list[Path]:
    wanted = tuple(suffixes)
    return sorted(Path(parent, name) for parent, name in walk(folder) if name.lower().endswith(wanted))


def split_named_in(text: object) -> str:
    """The split that a folder's or a file's name speaks of, or ""."""
    match = _SPLIT_WORD.search(str(text).lower())
    return "" if match is None else "".join(filter(None, match.groups()))


def distinctly_named(pictures: Iterable[Picture]) -> list[Picture]:
    """A picture whose label file would take the place of another's moves into a numbered folder."""
    taken, renamed, copies = set[str](), [], count(2)
    for picture in pictures:
        path = PurePosixPath(picture.name)
        others = (path.parent / str(copy) / path.name for copy in copies)
        # Some file systems ignore case.
        free = next(name for name in chain([path], others) if str(name.with_suffix("")).lower() not in taken)
        taken.add(str(free.with_suffix("")).lower())
        renamed.append(replace(picture, name=str(free)))
    return renamed


def divide(pictures: Sequence[Picture], source: Path) -> tuple[list[Picture], list[Picture]]:
    """Training and validation pictures: as the source has them, else with a seeded fifth held out."""
    if len(pictures) < 2:
        raise DataError(f"{source} holds {len(pictures)} usable images. Training needs more.")
    rest = [picture for picture in pictures if picture.split in ("", "train")]
    for split in ("val", "test"):
        if rest and (valid := [picture for picture in pictures if picture.split == split]):
            return rest, valid
    wanted = max(1, round(len(pictures) * _HELD_OUT_SHARE))
    held_out = np.random.default_rng(0).permutation(len(pictures)) < wanted
    return list(compress(pictures, ~held_out)), list(compress(pictures, held_out))


def from_pixels(rows: object, size: tuple[float, float], where: object, faults: Faults) -> Floats:
    """Rows of class, left, top, right, bottom as labels, clipped to the image."""
    table = box_table(rows)
    if not np.isfinite(table).all():
        raise DataError(f"{where}: a box holds a value that is not a finite number. Correct or remove it.")
    one, other = np.clip(table[:, 1:3] / size, 0, 1), np.clip(table[:, 3:] / size, 0, 1)
    boxes = np.hstack([table[:, :1], (one + other) / 2, abs(other - one)])
    flat = (boxes[:, 3:] < 1e-6).any(axis=1)
    for left, top, right, bottom in table[flat, 1:]:
        faults.add(NO_AREA, f"{where}: from ({left:g}, {top:g}) to ({right:g}, {bottom:g})")
    return boxes[~flat]
