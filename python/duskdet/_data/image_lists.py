"""From a list of images to the images' paths and boxes."""

import os
from dataclasses import dataclass
from pathlib import Path

from duskdet._data.faults import Fault, Faults
from duskdet._data.labels import LabelReader, box_table
from duskdet._errors import DataError
from duskdet._geometry import Floats
from duskdet._io.paths import PathResolver, label_candidates, read_image_list
from duskdet._io.text import read_lines

ABSENT_IMAGE = Fault("Listed images that were not found", "They are skipped.")
UNREADABLE_IMAGE = Fault("Images that cannot be read", "They are skipped.")


@dataclass(frozen=True)
class ListedImage:
    image: Path
    boxes: Floats
    """Rows of class, cx, cy, w, h."""
    line: int
    """Its place in the list."""


def find_images(listing: Path, faults: Faults) -> list[tuple[int, Path]]:
    """The line and path of each listed image that exists. A list without any is an error."""
    entries = read_image_list(listing)
    if not entries:
        raise DataError(f"{listing} is empty. Write the path of one image on each line.")
    for entry in entries:
        if entry.path is None:
            faults.add(ABSENT_IMAGE, f"{listing}:{entry.line}: {entry.written}")
    return [(entry.line, entry.path) for entry in entries if entry.path]


def read_labelled_list(listing: Path, classes: int, faults: Faults) -> list[ListedImage]:
    """The listed images with their labels. An image that is listed twice comes twice."""
    images = find_images(listing, faults)
    errors_before = faults.errors
    reader = LabelReader(classes, faults)
    labels = {image: reader.for_image(image) for image in dict.fromkeys(image for _, image in images)}
    reader.finish(listing)
    if faults.errors == errors_before and not any(map(len, labels.values())):
        raise DataError(f"{listing}: no label file of its {len(images):,} images holds a box. Label some.")
    return [ListedImage(image, labels[image], line) for line, image in images]


def read_difficult(listing: Path, valid: Path, classes: int, faults: Faults) -> dict[int, Floats]:
    """The boxes that scoring ignores, by line of `valid`. `listing` only leads to label files."""
    entries, images = read_lines(listing, "a list of images"), read_lines(valid, "a list of images")
    if len(entries) != len(images):
        raise DataError(
            f"{listing} has {len(entries):,} entries, but {valid} has {len(images):,}. "
            "The `difficult` list needs one for each image, in the same order."
        )
    resolver, reader = PathResolver(listing), LabelReader(classes, faults)
    boxes = {}
    for (_, written), (line, _) in zip(entries, images, strict=True):
        places = (resolver.find_as_written(str(p), os.path.isfile) for p in label_candidates(Path(written)))
        found = next(filter(None, places), None)
        boxes[line] = reader.read(found) if found else box_table()
    reader.finish(listing)
    return boxes
