"""The user's images, as tensors for the network."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._errors import ArgumentError, DataError, Error
from duskdet._image.loading import ImageLike, load_image
from duskdet._inference.sources import LazyImage, Source, VideoSource, expand, snapshot

Tensor = NDArray[np.float32]

MIN_IMAGES, MAX_IMAGES = 16, 160
_HOLD_OUT_EVERY = 4


@dataclass(frozen=True)
class Inputs:
    """Images are decoded anew in each pass, so that they take no memory."""

    images: list[ImageLike]
    model: _core.Model

    def __len__(self) -> int:
        return len(self.images)

    def __iter__(self) -> Iterator[Tensor]:
        model = self.model
        for image in self.images:
            planes = load_image(image, model.channels).transpose(2, 0, 1)
            if model.channels >= 3:
                planes = planes[[2, 1, 0, *range(3, model.channels)]]
            scaled = np.divide(planes, 255, dtype=np.float32)
            yield _core.resize(scaled, model.width, model.height, model.letterbox)[None]

    def spread(self, count: int) -> "Inputs":
        """At most so many, from all parts of the list."""
        count = min(count, len(self))
        return Inputs([self.images[i * len(self) // count] for i in range(count)], self.model)

    def split(self) -> tuple["Inputs", "Inputs"]:
        """Those to calibrate on, and those to hold out."""
        kept = [image for i, image in enumerate(self.images, start=1) if i % _HOLD_OUT_EVERY]
        return Inputs(kept, self.model), Inputs(
            self.images[_HOLD_OUT_EVERY - 1 :: _HOLD_OUT_EVERY], self.model
        )


def choose_inputs(source: Source, model: _core.Model) -> Inputs:
    """Each is read once here, so that a broken one is met before the work."""
    inputs = Inputs(_distinct_images(source), model).spread(MAX_IMAGES)
    if (count := sum(1 for _ in inputs)) < MIN_IMAGES:
        raise DataError(
            f"calibration needs at least {MIN_IMAGES} different images, and was given {count}. "
            "Give a folder or a list of about 100 like those that the model will see. They need no labels."
        )
    return inputs


def _distinct_images(source: Source) -> list[ImageLike]:
    """A file that is listed twice counts once, or it could be both calibrated on and held out."""
    images: list[ImageLike] = []
    files: set[str] = set()
    for entry in expand(source):
        if isinstance(entry, VideoSource):
            raise ArgumentError(
                f"{entry.location} is a video. Save some of its frames as images, and give those."
            )
        if isinstance(entry.image, Error):
            raise entry.image
        if entry.name and not entry.is_borrowed:
            if (file := os.path.realpath(entry.name)) in files:
                continue
            files.add(file)
        image = entry.image.load() if isinstance(entry.image, LazyImage) else entry.image
        images.append(snapshot(image) if entry.is_borrowed else image)
    return images
