"""What the choices of `fit` need to know of a data set."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from duskdet._data.faults import Faults
from duskdet._data.image_lists import read_labelled_list
from duskdet._geometry import Floats
from duskdet._io.datafile import DataFile

Size = tuple[int, int]


@dataclass(frozen=True)
class DataProfile:
    classes: int
    images: int
    image_size: Size
    """The median width and height."""
    boxes: Floats
    """Of all training images: rows of class, cx, cy, w, h, in fractions."""
    max_boxes: int
    """In one image."""

    def object_side(self, percentile: float) -> float:
        """The root of a box's area, as a share of the root of its image's."""
        return float(np.percentile(np.sqrt(self.boxes[:, 3] * self.boxes[:, 4]), percentile))


def read_profile(data_path: Path, image_size: Size) -> DataProfile:
    data, faults = DataFile(data_path), Faults()
    classes = data.integer("classes") or 1
    # The check before training reports the faults of these labels.
    images = read_labelled_list(data.file("train"), classes, faults)
    if faults.errors:
        faults.report()
    boxes = [image.boxes for image in images]
    return DataProfile(classes, len(images), image_size, np.concatenate(boxes), max(map(len, boxes)))
