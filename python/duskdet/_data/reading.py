"""Reads a source of labelled images, in whichever layout, as one data set."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from duskdet._data.faults import Faults
from duskdet._data.formats import fddb, keras, yolo
from duskdet._data.formats.layouts import LAYOUTS, LabelFiles
from duskdet._data.source.annotations import Labels, kept
from duskdet._data.source.balance import Balance, strike_balance, warn_of_losses
from duskdet._data.source.boxes import check_boxes, measure_images
from duskdet._data.source.class_names import ClassNames, apply_names, find_names, order_names
from duskdet._data.source.descriptions import Description, read_descriptions
from duskdet._data.source.inventory import Source
from duskdet._data.source.lists import described_splits, image_set_splits, listed_splits
from duskdet._data.source.pairing import pair_with_images
from duskdet._data.source.splits import Split, divide
from duskdet._data.source.words import TRAIN
from duskdet._errors import DataError
from duskdet._io.wording import plural


@dataclass(frozen=True)
class DataSet:
    source: Source
    layout: str
    labels: Labels
    names: ClassNames
    split: Split
    balance: Balance

    def summary(self) -> str:
        """What was read, where the names and the split came from, and what became of everything."""
        lines = [
            *(
                f"{plural(len(part), f'{purpose} image')} with "
                f"{plural(sum(len(one.kept_shapes) for one in part), 'box')}"
                for purpose, part in (("training", self.split.train), ("validation", self.split.valid))
            ),
            f"classes: {', '.join(self.names.names)}",
            f"layout: {LAYOUTS[self.layout].title}",
            f"class names: from {self.names.origin}",
            f"split: {self.split.origin}",
            *self.balance.lines(),
        ]
        return "\n".join(self.source.shown(line).replace("\n", "\\n") for line in lines)


def read_data_set(
    source: Source, layout: str | None, names: ClassNames | None, valid_fraction: float | None
) -> DataSet:
    """Warns of all that is left out, and raises one exception for all the errors."""
    faults = Faults(source.shown)
    return faults.unwrap(faults.attempt(_read, source, layout, names, valid_fraction, faults))


def _read(
    source: Source, layout: str | None, given: ClassNames | None, fraction: float | None, faults: Faults
) -> DataSet | None:
    descriptions = read_descriptions(source, faults)
    described = described_splits(descriptions, source, faults)
    is_described = any(one.path == source.entry for one in descriptions)
    if is_described and described and described[0].parts[TRAIN]:
        source.narrow_to(described[0].images)

    files = LabelFiles(source, is_described)
    layout = files.choose(layout, faults)
    labels = _read_labels(layout, files, source, descriptions, given, faults)
    if faults.errors:
        return None
    own_split = pair_with_images(labels, source, faults)
    if layout == "yolo":
        labels.annotations += yolo.backgrounds(labels.annotations, source, files.unread)
        labels.annotations.sort(key=lambda one: one.image if one.match else one.reference.holder)
    files.note_unknown_layouts(labels)

    try:
        if given or not LAYOUTS[layout].read:
            chosen = given or ClassNames(labels.names or [], labels.names_origin)
        else:
            chosen = order_names(labels, source, descriptions, faults)
        names = apply_names(labels, chosen, faults)
        measure_images(labels.annotations, faults)
        check_boxes(labels.annotations, faults)
        usable = kept(labels.annotations)
        with_boxes = {one.image for one in usable if one.kept_shapes}
        _require_enough(len(with_boxes), source)
        stated = [
            described,
            [own_split],
            image_set_splits(source, with_boxes, faults),
            listed_splits(source, {*labels.files, *files.unread, *_places(descriptions)}, faults),
        ]
        split = divide(usable, stated, fraction, faults)
    finally:
        source.set_hidden_aside()
        # What was left out often explains an error.
        warn_of_losses(source, labels, files.unread, files.details, faults)
    return DataSet(source, layout, labels, names, split, strike_balance(source, labels, files.unread))


def _read_labels(
    layout: str,
    files: LabelFiles,
    source: Source,
    descriptions: Sequence[Description],
    given: ClassNames | None,
    faults: Faults,
) -> Labels:
    found = files.by_layout[layout]
    if read := LAYOUTS[layout].read:
        return read(found, faults)
    if layout == "fddb":
        return fddb.read({fold: path for path, fold in found.items()}, source)
    names = given or find_names(source, descriptions, found, faults)
    if layout == "keras":
        return keras.read(found, names)
    return yolo.read(found, source, names, any(one.has_keypoints for one in descriptions), faults)


def _places(descriptions: Sequence[Description]) -> list[Path]:
    return [path for one in descriptions for paths in one.places.values() for path in paths]


def _require_enough(labelled_images: int, source: Source) -> None:
    if not source.images:
        raise DataError(
            f"{source.given} holds labels, but no images. Put the labels and their images into one folder, "
            "and give that."
        )
    if labelled_images < 2:
        raise DataError(
            f"{source.given} holds {labelled_images} usable images with a box. Training and validation need "
            "one each, at the least."
        )
