"""Annotations of photographs that EXIF turns. Labelling tools differ in which way up they show those."""

from pathlib import Path

import numpy as np

from duskdet._data.faults import Fault, Faults
from duskdet._errors import Error
from duskdet._geometry import Floats
from duskdet._images import exif_turn, image_size

_TURNED = Fault(
    "Photographs that EXIF turns, but whose annotations have the stored width and height",
    "Their boxes are turned upright too.",
)
_UNSURE = Fault(
    "Photographs that EXIF turns, whose annotations do not tell which way up they were labelled",
    "They are taken as upright. Look at them with `detector train -show_imgs`, and if the boxes miss, "
    "train and evaluate with --no-exif.",
)


def upright_boxes(
    xyxy: Floats, stated_size: tuple[float, float] | None, image: Path, faults: Faults
) -> tuple[Floats, bool]:
    """The boxes in the upright image, and whether its width and height are the stated ones swapped."""
    try:
        turn = exif_turn(image)
    except Error:  # The check before training reports unreadable images.
        return xyxy, False
    if turn is None:
        return xyxy, False
    transposes, row_step, column_step = turn
    width, height = image_size(image)
    if not transposes or width == height or stated_size is None or stated_size[0] == stated_size[1]:
        faults.add(_UNSURE, str(image))
        return xyxy, False
    if (stated_size[0] > stated_size[1]) == (width > height):
        return xyxy, False
    faults.add(_TURNED, str(image))
    corners = xyxy.reshape(-1, 2, 2)[:, :, ::-1]
    mirrored = np.where(np.array([column_step, row_step]) < 0, stated_size[::-1] - corners, corners)
    return np.sort(mirrored, axis=1).reshape(-1, 4), True
