"""A loaded model with the options of one call: from an image in any form to its `Detections`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._detections import Detections, Rows
from duskdet._errors import ArgumentError
from duskdet._image.loading import ImageLike, has_packed_pixels, is_on_gpu, load_image
from duskdet._image.pixels import ChannelOrder, Pixels
from duskdet._inference.engine import LoadedModel
from duskdet._inference.tiling import merge_tiles, plan_tiles
from duskdet._shutdown import delaying_exit


@dataclass(slots=True)
class Predictor:
    """Its options have been checked. One is made for every call, so it is only a record."""

    loaded: LoadedModel
    size: tuple[int, int]
    channels: int
    letterbox: bool
    names: Sequence[str]
    threshold: float
    nms: float
    channel_order: ChannelOrder
    exif: bool = True
    class_mask: NDArray[np.bool_] | None = None
    """For each class, whether to report it."""
    tile: tuple[int, int] | None = None
    nms_across_classes: bool = False
    nms_in_pixels: bool = False

    @property
    def batch_size(self) -> int:
        return self.loaded.batch_size(*self.size)

    def rows_read(self, image_size: tuple[int, int]) -> list[int]:
        """The only rows of an image of this width and height that `detect` looks at."""
        if self.tile is not None:
            return list(range(image_size[1]))
        return _core.rows_read(image_size, self.size, self.letterbox)

    def is_ready(self, image: Any) -> bool:
        """Whether the engine can take `image` as it is."""
        if type(image) is np.ndarray:
            return has_packed_pixels(image, self.channels)
        if not is_on_gpu(image):
            return False
        if self.loaded.gpu < 0:
            raise ArgumentError(
                'the image is on a GPU, but the detector is on the CPU. Copy it over, or pass device="cuda".'
            )
        if len(shape := image.shape) != 3 or shape[2] != self.channels:
            raise ArgumentError(f"an image on the GPU must be H×W×{self.channels} uint8, not {tuple(shape)}.")
        return True

    def is_ready_stack(self, images: Any) -> bool:
        """Whether `images` is one N×H×W×C array on the GPU that the engine can take as it is."""
        is_whole = self.tile is None and self.loaded.gpu >= 0 and is_on_gpu(images)
        return is_whole and tuple(images.shape)[3:] == (self.channels,)

    def load(self, image: ImageLike) -> Any:
        """`image` as the engine takes it."""
        if self.is_ready(image):
            return image
        return self.pixels(image, self.channels)

    def pixels(self, image: ImageLike, channels: int) -> Pixels:
        with delaying_exit():
            return load_image(image, channels, channel_order=self.channel_order, exif=self.exif)

    def detect(self, images: Sequence[Any]) -> list[Detections]:
        """For any number of images from `load`."""
        return self._detect(images, [image.shape for image in images])

    def detect_stack(self, images: Any) -> list[Detections]:
        """For an array that `is_ready_stack`. It is never taken apart, as each image's view costs time."""
        count, *shape = images.shape
        return self._detect(images, [shape] * count)

    def _detect(self, images: Sequence[Any], shapes: Sequence[Sequence[int]]) -> list[Detections]:
        if self.tile is None and self.class_mask is None:
            found = self._rows(images, self.nms, self.nms_across_classes)
        else:
            found = list(map(self._selected, self._rows_of_all_classes(images)))
        return [
            Detections(rows, (shape[1], shape[0]), self.names, self.channel_order, self.exif)
            for rows, shape in zip(found, shapes, strict=True)
        ]

    def _rows(self, images: Sequence[Any], nms: float, across_classes: bool = False) -> list[Rows]:
        return self.loaded.detect(
            images,
            width=self.size[0],
            height=self.size[1],
            letterbox=self.letterbox,
            bgr=self.channel_order == "bgr",
            threshold=self.threshold,
            nms=nms,
            nms_across_classes=across_classes,
            nms_in_pixels=self.nms_in_pixels,
        )

    def _rows_of_all_classes(self, images: Sequence[Any]) -> list[Rows]:
        if self.tile is None:
            return self._rows(images, 0 if self.nms_across_classes else self.nms)
        return [self._tiled_rows(image, self.tile) for image in images]

    def _tiled_rows(self, image: Any, tile: tuple[int, int]) -> Rows:
        views = plan_tiles(image.shape[1], image.shape[0], tile)
        crops = [image[top:bottom, left:right] for left, top, right, bottom in views.tolist()]
        return merge_tiles(views, self._rows(crops, self.nms), self.nms)

    def _selected(self, rows: Rows) -> Rows:
        """NMS across classes comes last: an unwanted class, or a piece cut by a seam, hides nothing."""
        if self.class_mask is not None:
            rows = rows[self.class_mask[rows["class_id"]]]
        if self.nms_across_classes and self.nms > 0:
            xyxy = _core.edges(rows, 1, 1, False)
            rows = rows[_core.non_max_suppression(xyxy, rows["score"], self.nms, self.loaded.model)]
        return rows
