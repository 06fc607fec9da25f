"""The input size, the batch and the length of a run, chosen for a data set and the work that may be spent."""

import math
from dataclasses import dataclass

import numpy as np

from duskdet._fit.profile import DataProfile, Size

STRIDE = 32
USUAL_BATCH = 16
# A side is the root of an area, in pixels. Small objects are those at this percentile.
_SMALL_PERCENTILE = 10
_GOOD_OBJECT_SIDE, _LEAST_OBJECT_SIDE = 32, 14
_GOOD_SIDES, _LEAST_SIDES = (384, 512), (192, 416)
# With less work than the larger of these needs, more steps on a smaller input are the better use of it.
_WANTED_SAMPLES, _WANTED_EPOCHS = 20_000, 30
_FULL_SAMPLES, _FULL_EPOCHS, _MAX_EPOCHS, _MIN_EPOCHS = 40_000, 100, 1_000, 10
MIN_ITERATIONS = 10


@dataclass(frozen=True)
class Schedule:
    size: Size
    batch: int
    iterations: int
    subdivisions: int = 1
    freezes_stem: bool = False
    """Whether a pretrained backbone stays as it is up to stride 8, which saves a third of a step."""


def usual_batch(ranks: int) -> int:
    """Each rank gets an equal share, and at least four images."""
    return math.ceil(max(USUAL_BATCH, 4 * ranks) / ranks) * ranks


def choose_size(profile: DataProfile, pixels: float) -> Size:
    """`pixels` is how many of them the whole run may take in. The size keeps the images' shape."""
    small = profile.object_side(_SMALL_PERCENTILE)
    good = np.clip(_GOOD_OBJECT_SIDE / small, *_GOOD_SIDES)
    least = np.clip(_LEAST_OBJECT_SIDE / small, *_LEAST_SIDES)
    width, height = profile.image_size
    # Enlarging an image adds no detail.
    useful = max(math.sqrt(width * height), least)
    samples = max(_WANTED_SAMPLES, _WANTED_EPOCHS * profile.images)
    side = min(max(math.sqrt(pixels / samples), least), good, useful)
    stretch = math.sqrt(width / height)
    return _whole_cells(side * stretch), _whole_cells(side / stretch)


def _whole_cells(length: float) -> int:
    return max(round(length / STRIDE), 2) * STRIDE


def usual_iterations(profile: DataProfile, size: Size, batch: int, pixels: float) -> int:
    """As many as pay, or as `pixels` allow, but enough to see a large set several times."""
    full = min(max(_FULL_SAMPLES, _FULL_EPOCHS * profile.images), _MAX_EPOCHS * profile.images)
    samples = max(min(full, pixels / math.prod(size)), _MIN_EPOCHS * profile.images)
    return max(round(samples / batch), MIN_ITERATIONS)


def iterations_of_epochs(profile: DataProfile, batch: int, epochs: int) -> int:
    return math.ceil(epochs * profile.images / batch)
