"""`Detector`: images in, `Detections` out."""

from __future__ import annotations

import contextlib
import difflib
import numbers
import os
from collections.abc import Generator, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from duskdet._detections import Detections
from duskdet._errors import ArgumentError, CfgError
from duskdet._image.loading import ImageLike, check_channel_order
from duskdet._image.pixels import ChannelOrder
from duskdet._inference.arguments import as_size, check_fraction
from duskdet._inference.engine import LoadedModel
from duskdet._inference.predictor import Predictor
from duskdet._inference.results import Failure, Frame, Success
from duskdet._inference.runner import BatchRunner, Results
from duskdet._inference.sources import ImageSource, Source, expand, may_reuse_items
from duskdet._io.datafile import Names, class_names
from duskdet._io.files import AnyPath
from duskdet._models.catalog import BUILT_IN
from duskdet._models.lookup import find_model
from duskdet._video.frames import Notice
from duskdet._video.live import RECONNECT_SECONDS, VideoOptions
from duskdet._warnings import warn

Classes: TypeAlias = int | str | Iterable[int | str] | None
Tile: TypeAlias = bool | int | tuple[int, int] | None


class Detector:
    """A Darknet detector, loaded once and run on any number of images. Threads may share one.

    >>> detector = Detector("yolov4-tiny.cfg", "yolov4-tiny.weights", "coco.names")
    >>> detector.detect("dog.jpg")
    <duskdet.Detections: dog 87%, truck 81%, bicycle 61%>

    Args:
        cfg, weights: the model's files. Without both, the built-in face model.
        names: a .names, .data or YAML file, or a list. Without it, classes are named by their numbers.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "auto" (fp32 on a CPU, fp16 on a GPU), "fp32", "fp16", "bf16" or "int8".
        size: the network's input (width, height), instead of the cfg's.
        letterbox: whether to keep an image's proportions by padding it. None follows the cfg.
        threads: how many CPU threads run the network and decode. None takes all that the process may use.
        tune: time the candidate kernels and keep the winners for later runs.
        calibration: for int8, the file that `quantize` wrote. None is the one beside the weights.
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
        calibration: AnyPath | None = None,
    ) -> None:
        cfg, weights, names = model_files(cfg, weights, names)
        chosen_size = None if size is None else as_size(size, "size")
        self._loaded = LoadedModel(cfg, weights, device, precision, threads, tune, calibration=calibration)
        model = self._loaded.model
        if not model.heads:
            raise CfgError(
                f"{self._loaded.cfg} has no [yolo], [Gaussian_yolo], [region] or [detection] layer, so it "
                "finds no boxes. duskdet.Network gives the outputs of such a network."
            )
        self._channels = model.channels
        self._size = chosen_size or (model.width, model.height)
        model.layer_shapes(*self._size)
        self._letterbox = model.letterbox if letterbox is None else bool(letterbox)
        numbered = map(str, range(model.classes))
        self._names = tuple(
            numbered if names is None else class_names(names, model.classes, self._loaded.cfg)
        )

    @classmethod
    def load(cls, model: AnyPath, *, names: Names | None = None, **options: Any) -> Detector:
        """Load a folder that holds `model.cfg`, `model.weights` and `model.names`, or a model by its name.

        A name such as "yolov4-tiny" is downloaded the first time.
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
        return self._size

    @property
    def letterbox(self) -> bool:
        return self._letterbox

    @property
    def device(self) -> str:
        """The device in use: "cpu" or "cuda:N"."""
        return self._loaded.device

    @property
    def precision(self) -> str:
        """The precision in use: "fp32", "fp16", "bf16" or "int8"."""
        return self._loaded.precision

    def __repr__(self) -> str:
        size = f"{self._size[0]}x{self._size[1]}"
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
        nms_across_classes: bool = False,
    ) -> Detections:
        """Find the objects in one image.

        Args:
            image: a path, the bytes of an image file, a PIL image, or an H×W, H×W×3 or H×W×4 array.
            threshold: report scores above this.
            nms: of two boxes of a class that overlap by more than this, keep the better. 0 keeps all.
            classes: the names or numbers of the only classes to report.
            channel_order: that of an array: "bgr" as from OpenCV, or "rgb".
            exif: turn a file upright by its EXIF orientation.
            tile: also detect in overlapping tiles of this size in pixels, to find small objects in a large
                image. True takes the network's input size.
            nms_across_classes: let boxes of different classes suppress each other too, so that one object
                gets one row.
        """
        predictor = self._predictor(threshold, nms, nms_across_classes, classes, channel_order, exif, tile)
        return predictor.detect([predictor.load(image)])[0]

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
        nms_across_classes: bool = False,
    ) -> list[Detections]:
        """As `detect` on each image in turn, but faster. The images may differ in size.

        An image that cannot be read raises an error; `stream` skips it instead.

        With `nvjpeg`, the JPEG engines of the GPU decode ordinary JPEGs. That is faster for large files or
        with few cores, but they do not notice damage in the middle of a file.
        """
        predictor = self._predictor(threshold, nms, nms_across_classes, classes, channel_order, exif, tile)
        shape = getattr(images, "shape", None)
        is_one = isinstance(images, str | bytes | os.PathLike) or (shape is not None and not _is_stack(shape))
        if is_one or not isinstance(images, Iterable):
            raise ArgumentError(
                "detect_batch takes a list of images or an N×H×W×C array. "
                "For one image use detect, and for a folder or a video use stream."
            )
        if predictor.is_ready_stack(images):
            return predictor.detect_stack(images)
        runner = BatchRunner(predictor, pictures=False, nvjpeg=nvjpeg)
        is_few = isinstance(images, list | tuple | np.ndarray) and len(images) <= predictor.batch_size
        if is_few and all(map(predictor.is_ready, images)):
            return predictor.detect(list(images))
        found = []
        borrowed = may_reuse_items(images)
        with contextlib.closing(runner.run(ImageSource("", image, borrowed) for image in images)) as results:
            for result in results:
                if isinstance(result, Failure):
                    raise result.error
                assert isinstance(result, Success)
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
        nms_across_classes: bool = False,
        latest: bool = False,
        reconnect: float = RECONNECT_SECONDS,
    ) -> Generator[Frame, None, None]:
        """A `Frame` for each image of `source`, decoded ahead in bounded memory. Options are as for `detect`.

        `source` is a video, a camera's number, a stream's address, a folder, a pattern such as "*.jpg", a
        text file that lists images, or a Python list of any of these and of images. What cannot be read is
        skipped with a warning; if nothing can be read, that is an error.

        Live sources come after the others, and are read side by side. With `latest`, each gives its newest
        frame, and drops those that came while the caller was busy. One that breaks off is tried again for
        `reconnect` seconds, and is then an error, which is raised once the others have ended.
        """
        predictor = self._predictor(threshold, nms, nms_across_classes, classes, channel_order, exif, tile)
        return _frames(
            BatchRunner(predictor, video=VideoOptions(bool(latest), reconnect)).run(expand(source))
        )

    def _predictor(
        self,
        threshold: float,
        nms: float,
        nms_across_classes: bool,
        classes: Classes,
        channel_order: ChannelOrder,
        exif: bool,
        tile: Tile,
    ) -> Predictor:
        check_fraction(threshold, "threshold")
        check_fraction(nms, "nms")
        check_channel_order(channel_order)
        return Predictor(
            self._loaded,
            self._size,
            self._channels,
            self._letterbox,
            self._names,
            threshold,
            nms,
            channel_order,
            exif,
            None if classes is None else _class_mask(classes, self._names),
            None if tile is None or tile is False else self._size if tile is True else as_size(tile, "tile"),
            bool(nms_across_classes),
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
    cfg, weights, own_names = BUILT_IN
    if not weights.is_file():
        raise ArgumentError("this installation has no built-in face model. Give a cfg and its weights.")
    return cfg, weights, own_names if names is None else names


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


def _frames(results: Results) -> Generator[Frame, None, None]:
    """What cannot be read is a warning, but an error if nothing can, or if a live source is lost for good."""
    # Failures are held back until there is a frame, since with none the first of them is the error.
    unreported: list[Failure] = []
    lost: Failure | None = None
    frames = failures = 0
    with contextlib.closing(results):
        for result in results:
            if isinstance(result, Notice):
                warn(result.message)
            elif isinstance(result, Failure):
                unreported.append(result)
                failures += 1
                lost = result if result.was_live else lost
            else:
                frames += 1
                while unreported:
                    warn(f"skipped: {unreported.pop(0).error}")
                yield result.frame
    fatal = lost or (unreported[0] if unreported and not frames else None)
    for failure in unreported if frames else ():
        if failure is not fatal:
            warn(f"skipped: {failure.error}")
    if fatal:
        raise fatal.error
    if failures:
        warn(f"{failures} of the sources could not be read and were skipped; {frames} images were read.")
