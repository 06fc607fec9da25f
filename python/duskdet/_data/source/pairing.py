"""Gives each annotation its image, and each image one annotation."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from duskdet._data.faults import Fault, Faults
from duskdet._data.source.annotations import Annotation, Labels, Reason, kept
from duskdet._data.source.inventory import Source
from duskdet._data.source.lists import StatedSplit, names_of
from duskdet._data.source.matching import stem_key
from duskdet._data.source.words import split_named_in

NO_IMAGE = Reason("without an image", "Put the images into the source, under the names that the labels have.")
_UNREAD_FORMAT = Reason("with an image in a format that cannot be read", "Convert it to JPEG or PNG.")
_UNREAD_SUFFIXES = (".heic", ".heif", ".jxl", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".exr", ".npy")
AMBIGUOUS = Reason(
    "with a name that fits several images", "Keep the labels in folders named like the images'."
)
_REPEATED = Reason("repeating other labels", is_loss=False)
_CONFLICTING = Reason("conflicting with other labels of their image", "Remove those that are out of date.")
_OTHER_NAME = Fault("Label files that name another image than their own", "The name of the file counts.")


def pair_with_images(labels: Labels, source: Source, faults: Faults) -> StatedSplit:
    """Returns the split that the annotations themselves state."""
    annotations = kept(labels.annotations)
    if not all(one.match for one in annotations):
        # Those that have their images show where the others' would be.
        for one, match in zip(
            annotations, source.locate([one.reference for one in annotations]), strict=True
        ):
            one.match = one.match or match

    claims: dict[Path, list[Annotation]] = defaultdict(list)
    unread_images = {stem_key(path.stem): path for path in source.with_suffix(*_UNREAD_SUFFIXES)}
    for one in annotations:
        if one.match is None:
            stem = PureWindowsPath(
                one.reference.holder if one.reference.is_by_stem else one.reference.written
            ).stem
            if unread := unread_images.get(stem_key(stem)):
                one.leave_out(_UNREAD_FORMAT, f"{one.where}: {unread}")
            else:
                one.leave_out(NO_IMAGE)
        elif len(one.match.images) > 1:
            one.leave_out(AMBIGUOUS, f"{one.where} could mean {one.image} or {one.match.images[1]}")
        else:
            claims[one.image].append(one)
            _check_stated_name(one, source, faults)

    files = list(
        dict.fromkeys(one.file for one in labels.annotations if one.file and split_named_in(one.subset))
    )
    stated = StatedSplit(labels.split_origin or (f"the names of {names_of(files)}" if files else ""))
    for image, claimants in claims.items():
        for split in _keep_strongest(claimants):
            stated.parts[split].add(image)
    return stated


def _check_stated_name(annotation: Annotation, source: Source, faults: Faults) -> None:
    """A file that is named after one image may name another within it."""
    reference = annotation.reference
    *_, name = reference.written.replace("\\", "/").split("/")
    if (
        reference.is_by_stem
        and stem_key(name) != stem_key(annotation.image.name)
        and source.index.has_stem(name)
    ):
        faults.add(_OTHER_NAME, f"{annotation.where} names {name}, but goes with {annotation.image}")


def _keep_strongest(claimants: Sequence[Annotation]) -> set[str]:
    """Leave out all but one of an image's annotations. Returns the splits that they put the image in."""

    def strength(one: Annotation) -> tuple[tuple[int, ...], bool]:
        assert one.match is not None
        return one.match.strength, bool(split_named_in(one.subset))

    used = max(claimants, key=strength)
    splits = {split_named_in(used.subset)} - {""}
    for one in claimants:
        if one is used:
            continue
        one.is_superseded, split = True, split_named_in(one.subset)
        if split and splits and split not in splits and strength(one) < strength(used):
            one.leave_out(NO_IMAGE)
            continue
        splits |= {split} - {""}
        if one.shapes == used.shapes:
            one.leave_out(_REPEATED)
        elif one.where == used.where:
            one.leave_out(_CONFLICTING, f"{used.file} has several entries for {used.image}, and one is used")
        else:
            one.leave_out(_CONFLICTING, f"{used.image} gets those of {used.where}, not of {one.where}")
    return splits
