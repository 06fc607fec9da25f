"""Annotations of photographs that EXIF turns. Labelling tools differ in which way up they show those."""

from collections.abc import Mapping

from duskdet._data.faults import Fault, Faults
from duskdet._data.source.annotations import Annotation, Size
from duskdet._image.orientation import Orientation

_TURNED = Fault(
    "Photographs that EXIF turns, in a set that was labelled on the stored pixels",
    "Their boxes are turned upright too.",
)
_UNSURE = Fault(
    "Photographs that EXIF turns, whose annotations do not tell which way up they were labelled",
    "They are taken as upright. `detector train -show_imgs` shows whether the boxes fit.",
)


def turn_upright(orientations: Mapping[Annotation, Orientation], faults: Faults) -> None:
    """Turn the boxes that were drawn on the stored pixels. Those whose size shows that speak for the rest."""
    own_verdicts = {one: _is_on_stored_pixels(one, turn) for one, turn in orientations.items()}
    known = set(own_verdicts.values()) - {None}
    shared = known.pop() if len(known) == 1 else None
    for one, own in own_verdicts.items():
        verdict = shared if own is None else own
        if verdict is not False:
            faults.add(_TURNED if verdict else _UNSURE, str(one.image))
        if verdict:
            _turn(one, orientations[one])


def _is_on_stored_pixels(annotation: Annotation, orientation: Orientation) -> bool | None:
    (width, height), stated = annotation.size, annotation.stated_size
    if not orientation.transposes or width == height or stated is None or stated[0] == stated[1]:
        return None
    return (stated[0] > stated[1]) != (width > height)


def _turn(annotation: Annotation, orientation: Orientation) -> None:
    if orientation.transposes and annotation.stated_size:
        annotation.stated_size = annotation.stated_size[::-1]
    size: Size = (1, 1) if annotation.in_fractions else annotation.stated_size or annotation.size
    for shape in annotation.shapes:
        left, top, right, bottom = shape.edges
        if orientation.transposes:
            left, top, right, bottom = top, left, bottom, right
        if orientation.column_step < 0:
            left, right = size[0] - right, size[0] - left
        if orientation.row_step < 0:
            top, bottom = size[1] - bottom, size[1] - top
        shape.edges = left, top, right, bottom
