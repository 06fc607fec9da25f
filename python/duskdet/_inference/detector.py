"""`Detector`: images in, `Detections` out."""

from __future__ import annotations

import contextlib
import difflib
import functools
import numbers
import os
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from duskdet._detections import Detections, Rows
from duskdet._errors import ArgumentError, CfgError, LimitError
from duskdet._image.loading import (
    ChannelOrder,
    ImageLike,
    check_channel_order,
    has_packed_pixels,
    is_on_gpu,
    load_image,
)
from duskdet._inference.engine import LoadedModel, as_size, check_fraction
from duskdet._inference.gpu_jpeg import GpuJpeg, leave_to_gpu
from duskdet._inference.runner import BatchRunner, Failure, Frame, Success
from duskdet._inference.sources import ImageSource, Source, copied, expand
from duskdet._inference.tiling import merge_tiles, plan_tiles
from duskdet._io.datafile import Names, class_names
from duskdet._io.files import AnyPath
from duskdet._models.lookup import find_model
from duskdet._warnings import warn

Classes: TypeAlias = int | str | Iterable[int | str] | None
Tile: TypeAlias = bool | int | tuple[int, int] | None

BUILT_IN_MODEL = Path(__file__).parents[1] / "_builtin" / "face"

# A GPU is busy with a batch of this many input pixels, and its memory still holds the largest networks.
_GPU_BATCH_PIXELS = 32 * 640 * 640
_MAX_CPU_BATCH, _MAX_GPU_BATCH = 8, 32
_MAX_DECODERS = 16


class DetectOptions(NamedTuple):
    """The options of one call, checked."""

    threshold: float
    nms: float
    class_mask: NDArray[np.bool_] | None
    """For each class, whether to report it."""
    channel_order: ChannelOrder
    exif: bool
    tile: tuple[int, int] | None


class Detector:
    """A Darknet detector, loaded once and run on any number of images. Threads may share one.

    >>> detector = Detector("yolov4-tiny.cfg", "yolov4-tiny.weights", "coco.names")
    >>> detector.detect("dog.jpg")
    <duskdet.Detections: dog 87%, truck 81%, bicycle 61%>

    Args:
        cfg, weights: the model's files. Without both, the built-in face model.
        names: a .names file, a .data file or a list. Without it, classes are named by their numbers.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "auto" (fp32 on a CPU, fp16 on a GPU), "fp32", "fp16" or "bf16".
        size: the network's input (width, height), instead of the cfg's.
        letterbox: whether to keep an image's proportions by padding it. None follows the cfg.
        threads: how many CPU threads run the network and decode. None takes all that the process may use.
        tune: time the candidate kernels and keep the winners for later runs.
    """

    def __init__(
        self,
        cfg: AnyPath | None = None,
        weights: AnyPath | None = None,
        names: Names | None = None,
        *,
        device: str = "auto",
        precision: str = "auto",
        size: int | tuple[int, int] | None = None,
        letterbox: bool | None = None,
        threads: int | None = None,
        tune: bool = False,
    ) -> None:
        cfg, weights, names = model_files(cfg, weights, names)
        chosen_size = None if size is None else as_size(size, "size")
        self._loaded = LoadedModel(cfg, weights, device, precision, threads, tune)
        model = self._loaded.model
        if not model.heads:
            raise CfgError(
                f"{self._loaded.cfg} has no [yolo], [Gaussian_yolo], [region] or [detection] layer, so it "
                "finds no boxes. duskdet.Network gives the outputs of such a network."
            )
        self._channels = model.channels
        self._width, self._height = chosen_size or (model.width, model.height)
        model.layer_shapes(self._width, self._height)
        self._letterbox = model.letterbox if letterbox is None else bool(letterbox)
        numbered = map(str, range(model.classes))
        self._names = tuple(
            numbered if names is None else class_names(names, model.classes, self._loaded.cfg)
        )
        # One image keeps two cores busy, and its tensors stay in their caches.
        useful = (
            min(_MAX_CPU_BATCH, self._loaded.threads // 2)
            if self._loaded.gpu < 0
            else min(_MAX_GPU_BATCH, _GPU_BATCH_PIXELS // (self._width * self._height))
        )
        self._batch_size = _power_of_two_up_to(max(1, useful))
        # A CPU's batch takes so long that a video would come in bursts.
        self._frames_at_once = 1 if self._loaded.gpu < 0 else self._batch_size
        self._decoders = min(self._loaded.threads, _MAX_DECODERS)

    @classmethod
    def load(cls, model: AnyPath, *, names: Names | None = None, **options: Any) -> Detector:
        """Load a model folder: one that holds `model.cfg`, `model.weights` and `model.names`.

        `names` replaces the model's own, and the other keywords are those of `Detector`.
        """
        files = find_model(model)
        return cls(files.cfg, files.weights, files.names if names is None else names, **options)

    @property
    def names(self) -> list[str]:
        """The name of each class."""
        return list(self._names)

    @property
    def size(self) -> tuple[int, int]:
        """The network's input (width, height)."""
        return self._width, self._height

    @property
    def letterbox(self) -> bool:
        return self._letterbox

    @property
    def device(self) -> str:
        """The device in use: "cpu" or "cuda:N"."""
        return self._loaded.device

    @property
    def precision(self) -> str:
        """The precision in use: "fp32", "fp16" or "bf16"."""
        return self._loaded.precision

    def __repr__(self) -> str:
        size = f"{self._width}x{self._height}"
        return f"<duskdet.Detector {self._loaded.cfg}, {size}, on {self._loaded.engine.description}>"

    def detect(
        self,
        image: ImageLike,
        *,
        threshold: float = 0.25,
        nms: float = 0.45,
        classes: Classes = None,
        channel_order: ChannelOrder = "bgr",
        exif: bool = True,
        tile: Tile = None,
    ) -> Detections:
        """Find the objects in one image.

        Args:
            image: a path, the bytes of an image file, a PIL image, or an H×W, H×W×3 or H×W×4 array.
            threshold: report scores above this.
            nms: of two boxes of a class that overlap by more than this, keep the better. 0 keeps all.
            classes: the names or numbers of the only classes to report.
            channel_order: that of an array: "bgr" as from OpenCV, or "rgb".
            exif: turn a file upright by its EXIF orientation.
            tile: also search overlapping tiles of this size in pixels, to find small objects in a large
                image. True takes the network's input size.
        """
        options = self._options(threshold, nms, classes, channel_order, exif, tile)
        return self._detect_loaded([self._load(image, options)], options)[0]

    def detect_batch(
        self,
        images: Iterable[ImageLike],
        *,
        threshold: float = 0.25,
        nms: float = 0.45,
        classes: Classes = None,
        channel_order: ChannelOrder = "bgr",
        exif: bool = True,
        tile: Tile = None,
        nvjpeg: bool = False,
    ) -> list[Detections]:
        """As `detect` on each image in turn, but faster. The images may differ in size.

        An image that cannot be read raises an error; `stream` skips it instead.

        With `nvjpeg`, the JPEG engines of the GPU decode ordinary JPEGs. That is faster for large files or
        with few cores, but they do not notice damage in the middle of a file.
        """
        options = self._options(threshold, nms, classes, channel_order, exif, tile)
        shape = getattr(images, "shape", None)
        is_one = isinstance(images, str | bytes | os.PathLike) or (shape is not None and not _is_stack(shape))
        if is_one or not isinstance(images, Iterable):
            raise ArgumentError(
                "detect_batch takes a list of images or an N×H×W×C array. "
                "For one image use detect, and for a folder or a video use stream."
            )
        self._check_nvjpeg(nvjpeg, options)
        is_few = isinstance(images, list | tuple | np.ndarray) and len(images) <= self._batch_size
        if is_few and all(map(self._is_ready, images)):
            return self._detect_loaded(list(images), options)
        found = []
        sources = (ImageSource("", image) for image in copied(images))
        with contextlib.closing(self._runner(options, pictures=False, nvjpeg=nvjpeg).run(sources)) as results:
            for result in results:
                if isinstance(result, Failure):
                    raise result.error
                found.append(result.frame.detections)
        return found

    def stream(
        self,
        source: Source,
        *,
        threshold: float = 0.25,
        nms: float = 0.45,
        classes: Classes = None,
        channel_order: ChannelOrder = "bgr",
        exif: bool = True,
        tile: Tile = None,
    ) -> Generator[Frame, None, None]:
        """A `Frame` for each image of `source`, decoded ahead in bounded memory. Options are as for `detect`.

        `source` is a video, a camera's number, a stream's address, a folder, a pattern such as "*.jpg", a
        text file that lists images, or a Python list of any of these and of images. What cannot be read is
        skipped with a warning; if nothing can be read, that is an error.
        """
        options = self._options(threshold, nms, classes, channel_order, exif, tile)
        return _skipping_failures(self._runner(options).run(expand(source)))

    def _boxes(
        self,
        images: Sequence[Any],
        *,
        threshold: float,
        nms: float,
        bgr: bool = True,
        plain_iou: bool = False,
        nms_in_pixels: bool = False,
    ) -> list[Rows]:
        """The engine's unclipped rows for any number of images from `load_image(image, self._channels)`."""
        found: list[Rows] = []
        while len(found) < len(images):
            batch = list(images[len(found) : len(found) + self._batch_size])
            # Each batch size is a program of its own, so keep to the powers of two. Only a GPU has time to
            # spare for blank images.
            if self._loaded.gpu < 0:
                del batch[_power_of_two_up_to(len(batch)) :]
            count = len(batch)
            if spare := (1 << (count - 1).bit_length()) - count:
                batch += [np.zeros((1, 1, self._channels), np.uint8)] * spare
            try:
                found += self._loaded.run(
                    lambda engine, batch=batch: engine.detect(  # type: ignore[misc]
                        batch,
                        width=self._width,
                        height=self._height,
                        letterbox=self._letterbox,
                        bgr=bgr,
                        threshold=threshold,
                        nms=nms,
                        plain_iou=plain_iou,
                        nms_in_pixels=nms_in_pixels,
                    )
                )[:count]
            except LimitError:
                if count == 1:
                    raise
                self._batch_size = len(batch) // 2
        return found

    def _options(
        self, threshold: float, nms: float, classes: Classes, order: ChannelOrder, exif: bool, tile: Tile
    ) -> DetectOptions:
        check_fraction(threshold, "threshold")
        check_fraction(nms, "nms")
        check_channel_order(order)
        class_mask = None if classes is None else _class_mask(classes, self._names)
        tile_size = (
            None if tile is None or tile is False else self.size if tile is True else as_size(tile, "tile")
        )
        return DetectOptions(threshold, nms, class_mask, order, exif, tile_size)

    def _is_ready(self, image: Any) -> bool:
        """Whether the engine can take `image` as it is."""
        if type(image) is np.ndarray:
            return has_packed_pixels(image, self._channels)
        if not is_on_gpu(image):
            return False
        if self._loaded.gpu < 0:
            raise ArgumentError(
                'the image is on a GPU, but the detector is on the CPU. Copy it over, or pass device="cuda".'
            )
        if len(image.shape) != 3 or image.shape[2] != self._channels:
            raise ArgumentError(
                f"an image on the GPU must be H×W×{self._channels} uint8, not {tuple(image.shape)}."
            )
        return True

    def _load(self, image: ImageLike, options: DetectOptions) -> Any:
        if self._is_ready(image):
            return image
        return load_image(image, self._channels, channel_order=options.channel_order, exif=options.exif)

    def _detect_loaded(self, images: list[Any], options: DetectOptions) -> list[Detections]:
        threshold, nms, class_mask, order, exif, tile = options
        if tile is None:
            found = self._boxes(images, threshold=threshold, nms=nms, bgr=order == "bgr")
        else:
            found = [self._tiled_boxes(image, tile, options) for image in images]
        if class_mask is not None:
            found = [rows[class_mask[rows["class_id"]]] for rows in found]
        return [
            Detections(rows, (image.shape[1], image.shape[0]), self._names, order, exif)
            for rows, image in zip(found, images, strict=True)
        ]

    def _tiled_boxes(self, image: Any, tile: tuple[int, int], options: DetectOptions) -> Rows:
        views = plan_tiles(image.shape[1], image.shape[0], tile)
        crops = [image[top:bottom, left:right] for left, top, right, bottom in views.tolist()]
        found = self._boxes(
            crops, threshold=options.threshold, nms=options.nms, bgr=options.channel_order == "bgr"
        )
        return merge_tiles(views, found, options.nms)

    def _check_nvjpeg(self, nvjpeg: bool, options: DetectOptions) -> None:
        if nvjpeg and (self._loaded.gpu < 0 or self._channels != 3 or options.tile):
            raise ArgumentError(
                "nvjpeg needs a detector on a GPU and a network of three channels, "
                "and cannot search tiles. Leave it out."
            )

    def _runner(
        self, options: DetectOptions, *, pictures: bool = True, nvjpeg: bool = False, frame_step: int = 1
    ) -> BatchRunner:
        """With `pictures`, each frame's image has three channels whatever the network takes.

        With `nvjpeg`, a frame's image may be a `GpuJpeg`.
        """
        self._check_nvjpeg(nvjpeg, options)

        def load(image: Any) -> tuple[Any, Any]:
            if isinstance(image, GpuJpeg):
                image = image.file
            elif nvjpeg and isinstance(image := leave_to_gpu(image, exif=options.exif), GpuJpeg):
                return image, image
            pixels = self._load(image, options)
            if not pictures or self._channels == 3:
                return pixels, pixels
            return load_image(image, channel_order=options.channel_order, exif=options.exif), pixels

        rgb = options.channel_order == "rgb"
        find = functools.partial(self._detect_loaded, options=options)
        return BatchRunner(
            load, find, self._batch_size, self._frames_at_once, self._decoders, rgb, frame_step
        )


def model_files(
    cfg: AnyPath | None, weights: AnyPath | None, names: Names | None
) -> tuple[AnyPath, AnyPath, Names | None]:
    """The files as given, or those of the built-in model if none is."""
    if cfg is not None and weights is not None:
        return cfg, weights, names
    if cfg is not None or weights is not None:
        missing = "weights" if weights is None else "cfg"
        raise ArgumentError(f"cfg and weights come together, but {missing} is missing.")
    cfg, weights, own_names = (
        BUILT_IN_MODEL.with_suffix(suffix) for suffix in (".cfg", ".weights", ".names")
    )
    if not weights.is_file():
        raise ArgumentError("this installation has no built-in face model. Give a cfg and its weights.")
    return cfg, weights, own_names if names is None else names


def _power_of_two_up_to(count: int) -> int:
    return 1 << (count.bit_length() - 1)


def _is_stack(shape: Sequence[int]) -> bool:
    """Whether an array of this shape holds several images: N×H×W×C, N×H×W, or N paths."""
    return len(shape) in (1, 4) or (len(shape) == 3 and shape[2] > 4)


def _class_mask(classes: int | str | Iterable[int | str], names: Sequence[str]) -> NDArray[np.bool_]:
    class_mask = np.zeros(len(names), bool)
    for one in classes if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]:
        if isinstance(one, str) and one in names:
            class_mask |= [name == one for name in names]
        elif isinstance(one, numbers.Integral) and 0 <= int(one) < len(names):
            class_mask[int(one)] = True
        else:
            similar = difflib.get_close_matches(str(one).lower(), names, n=1) if isinstance(one, str) else []
            listed = ", ".join(names[:10]) + ", ..." * (len(names) > 10)
            hint = (
                f"Did you mean {similar[0]!r}?"
                if similar
                else f"Its classes, 0 to {len(names) - 1}, are {listed}."
            )
            if isinstance(one, str) and all(map(str.isdecimal, names)):
                hint = "Its classes have no names: give them with --names (names=), or use numbers."
            raise ArgumentError(f"the model has no class {one!r}. {hint}")
    return class_mask


def _skipping_failures(results: Generator[Success | Failure, None, None]) -> Generator[Frame, None, None]:
    # Failures are held back until there is a frame, since with none the first of them is the error.
    unreported: list[Failure] = []
    frames = failures = 0
    with contextlib.closing(results):
        for result in results:
            if isinstance(result, Failure):
                unreported.append(result)
                failures += 1
            else:
                frames += 1
            while frames and unreported:
                warn(f"skipped: {unreported.pop(0).error}")
            if isinstance(result, Success):
                yield result.frame
    if unreported:
        raise unreported[0].error
    if failures:
        warn(f"{failures} of the sources could not be read and were skipped; {frames} images were searched.")
