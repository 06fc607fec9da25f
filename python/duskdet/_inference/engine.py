"""A cfg and its weights loaded on a device: what `Detector`, `Network` and the drop-ins run on."""

import numbers
import os
from collections.abc import Callable, Sequence
from operator import methodcaller
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._errors import ArgumentError, LimitError, NumericError, WeightsError
from duskdet._inference.devices import engine_arguments
from duskdet._inference.model import load_model
from duskdet._io.filekind import FileKind, file_kind, wrong_kind
from duskdet._io.files import AnyPath, as_path, existing_file, file_stamp
from duskdet._warnings import warn

Result = TypeVar("Result")

# A GPU is busy with a batch of this many input pixels, and its memory still holds the largest networks.
_GPU_BATCH_PIXELS = 32 * 640 * 640
_MAX_CPU_BATCH, _MAX_GPU_BATCH = 8, 32


class LoadedModel:
    """With the precision "auto", a model that overflows 16 bits is loaded again in fp32."""

    def __init__(
        self,
        cfg: AnyPath,
        weights: AnyPath,
        device: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        tune: bool = False,
        *,
        model: _core.Model | None = None,
    ) -> None:
        """`model` is the cfg, if the caller has parsed it already."""
        self._arguments = engine_arguments(device, precision, threads, tune)
        self._may_widen = precision == "auto" and self._arguments["precision"] != "fp32"
        self.cfg = as_path(cfg, "cfg")
        self.model = model or load_model(self.cfg)
        self.weights = weights_file(weights)
        self._stamp = file_stamp(self.weights)
        self.gpu = self._arguments["gpu"]
        self.threads = self._arguments["threads"] or _core.default_threads()
        self._max_batch = _MAX_CPU_BATCH if self.gpu < 0 else _MAX_GPU_BATCH
        try:
            self.engine = self._load(self.weights)
        except NumericError as overflow:
            if not self._may_widen:
                raise
            self._widen(overflow)

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            "a loaded model cannot be pickled or copied. Threads can share it. For another process, pass "
            "the paths of its files, and load it there."
        )

    @property
    def device(self) -> str:
        return "cpu" if self.gpu < 0 else f"cuda:{self.gpu}"

    @property
    def precision(self) -> str:
        return self._arguments["precision"]

    def run(self, call: Callable[[_core.Engine], Result]) -> Result:
        engine = self.engine
        try:
            return call(engine)
        except NumericError as overflow:
            # Another thread may have replaced the engine meanwhile.
            if engine is self.engine:
                if not self._may_widen or file_stamp(Path(self._stamp[0])) != self._stamp:
                    raise
                self._widen(overflow)
        return call(self.engine)

    def batch_size(self, width: int, height: int) -> int:
        """How many images of this input size run best together."""
        # One image keeps two cores busy, and its tensors stay in their caches.
        useful = self.threads // 2 if self.gpu < 0 else _GPU_BATCH_PIXELS // (width * height)
        return _power_of_two_up_to(max(1, min(useful, self._max_batch)))

    def detect(self, images: Sequence[Any], **options: Any) -> list[NDArray[np.void]]:
        """`_core.Engine.detect` for any number of images."""
        if len(images) == 1:
            return self.run(lambda engine: engine.detect(images, **options))
        found: list[NDArray[np.void]] = []
        while len(found) < len(images):
            size = self.batch_size(options["width"], options["height"])
            batch = list(images[len(found) : len(found) + size])
            # Each batch size is a program of its own, so keep to the powers of two. Only a GPU has time to
            # spare for blank images.
            if self.gpu < 0:
                del batch[_power_of_two_up_to(len(batch)) :]
            count = len(batch)
            if spare := (1 << (count - 1).bit_length()) - count:
                batch += [np.zeros((1, 1, self.model.channels), np.uint8)] * spare
            try:
                found += self.run(methodcaller("detect", batch, **options))[:count]
            except LimitError:
                if count == 1:
                    raise
                self._max_batch = len(batch) // 2
        return found

    def _load(self, weights: Path) -> _core.Engine:
        return _core.Engine(self.model, os.fsencode(weights), **self._arguments)

    def _widen(self, overflow: NumericError) -> None:
        self._arguments["precision"] = "fp32"
        self.engine = self._load(Path(self._stamp[0]))
        self._may_widen = False
        warn(f"{self.weights} overflows 16 bits, so it now runs in fp32, which is slower. ({overflow})")


def _power_of_two_up_to(count: int) -> int:
    return 1 << (count.bit_length() - 1)


def weights_file(weights: AnyPath) -> Path:
    path = existing_file(weights, "weights")
    if (kind := file_kind(path)) in (FileKind.CFG, FileKind.DATA, FileKind.IMAGE, FileKind.VIDEO):
        raise WeightsError(wrong_kind(path, kind, FileKind.WEIGHTS.value))
    return path


def check_fraction(value: float, name: str) -> None:
    # Plain floats come first, as the test against an abstract class is slow.
    is_number = type(value) is float or isinstance(value, numbers.Real)
    if not (is_number and 0 <= value <= 1):
        hint = f" For {value}%, pass {value / 100:g}." if is_number and 1 < value <= 100 else ""
        raise ArgumentError(f"{name} must be a number from 0 to 1, not {value!r}.{hint}")


def as_size(size: object, name: str) -> tuple[int, int]:
    """(width, height) from a pair, or from one number for a square."""
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(
        isinstance(side, numbers.Integral) and 0 < int(side) < 2**31 for side in sides
    ):
        raise ArgumentError(f"{name} must be (width, height) or one number, in whole pixels, not {size!r}.")
    return int(sides[0]), int(sides[1])
