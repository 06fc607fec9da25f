"""Annotations of photographs that EXIF turns. Labelling tools differ in which way up they show those."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np

from duskdet._data.faults import Fault, Faults
from duskdet._errors import Error
from duskdet._geometry import Floats
from duskdet._image.loading import Orientation, exif_orientation, image_size

Size: TypeAlias = tuple[float, float]

_TURNED = Fault(
    "Photographs that EXIF turns, in a set that was labelled on the stored pixels",
    "Their boxes are turned upright too.",
)
_UNSURE = Fault(
    "Photographs that EXIF turns, whose annotations do not tell which way up they were labelled",
    "They are taken as upright. `detector train -show_imgs` shows whether the boxes fit.",
)


def find_turns(stated_sizes: Mapping[Path, Size | None], faults: Faults) -> dict[Path, Orientation]:
    """The images whose boxes need turning. Those whose size shows that speak for the rest."""
    turns = {}
    for image in stated_sizes:
        # The check before training reports unreadable images.
        with contextlib.suppress(Error):
            if turn := exif_orientation(image):
                turns[image] = turn
    own_verdicts = {image: _is_on_stored_pixels(image, turns[image], stated_sizes[image]) for image in turns}
    known = set(own_verdicts.values()) - {None}
    shared = known.pop() if len(known) == 1 else None
    verdicts = {image: shared if own is None else own for image, own in own_verdicts.items()}
    for image, verdict in verdicts.items():
        if verdict is not False:
            faults.add(_TURNED if verdict else _UNSURE, str(image))
    return {image: turn for image, turn in turns.items() if verdicts[image]}


def _is_on_stored_pixels(image: Path, turn: Orientation, stated: Size | None) -> bool | None:
    width, height = image_size(image)
    if not turn.transposes or width == height or stated is None or stated[0] == stated[1]:
        return None
    return (stated[0] > stated[1]) != (width > height)


def turned(xyxy: Floats, size: Size, turn: Orientation) -> tuple[Floats, Size]:
    """Boxes and a size in the stored pixels, as those in the upright image."""
    corners = xyxy.reshape(-1, 2, 2)
    if turn.transposes:
        corners, size = corners[:, :, ::-1], size[::-1]
    mirrored = np.where(np.array([turn.column_step, turn.row_step]) < 0, size - corners, corners)
    return np.sort(mirrored, axis=1).reshape(-1, 4), size
