"""A cfg and its weights loaded on a device: what `Detector`, `Network` and the drop-ins run on."""

import numbers
import os
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

from duskdet import _core
from duskdet._errors import ArgumentError, NumericError, WeightsError
from duskdet._inference.devices import engine_arguments
from duskdet._inference.model import load_model
from duskdet._io.filekind import FileKind, file_kind, wrong_kind
from duskdet._io.files import AnyPath, as_path, existing_file, file_stamp
from duskdet._warnings import warn

Result = TypeVar("Result")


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
        self._weights = weights_file(weights)
        self._stamp = file_stamp(self._weights)
        self.gpu = self._arguments["gpu"]
        self.threads = self._arguments["threads"] or _core.default_threads()
        try:
            self.engine = self._load(self._weights)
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

    def _load(self, weights: Path) -> _core.Engine:
        return _core.Engine(self.model, os.fsencode(weights), **self._arguments)

    def _widen(self, overflow: NumericError) -> None:
        self._arguments["precision"] = "fp32"
        self.engine = self._load(Path(self._stamp[0]))
        self._may_widen = False
        warn(f"{self._weights} overflows 16 bits, so it now runs in fp32, which is slower. ({overflow})")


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
