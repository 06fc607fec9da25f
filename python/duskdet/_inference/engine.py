"""A cfg and its weights loaded on a device: what `Detector`, `Network` and the drop-ins run on."""

import os
from collections.abc import Callable, Sequence
from operator import methodcaller
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._errors import ArgumentError
from duskdet._inference.calibration import calibration_for_core, calibration_path
from duskdet._inference.devices import device_name, engine_arguments
from duskdet._inference.model import load_model, weights_file
from duskdet._io.files import AnyPath, as_path
from duskdet._warnings import warn

Result = TypeVar("Result")


class LoadedModel:
    """With the precision "auto", a model that overflows 16 bits goes on in fp32, with a warning."""

    def __init__(
        self,
        cfg: AnyPath,
        weights: AnyPath | _core.Weights,
        device: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        tune: bool = False,
        *,
        calibration: AnyPath | None = None,
        model: _core.Model | None = None,
    ) -> None:
        """`model` is the cfg, if the caller has parsed it already."""
        arguments = engine_arguments(device, precision, threads, tune)
        self.cfg = as_path(cfg, "cfg")
        self.model = model or load_model(self.cfg)
        self.gpu = arguments["gpu"]
        self.threads = arguments["threads"] or _core.default_threads()
        self.weights: Path | None = None
        """None for weights that came from memory."""
        source: bytes | _core.Weights
        if isinstance(weights, _core.Weights):
            source = weights
        else:
            self.weights = weights_file(weights)
            source = os.fsencode(self.weights)
        # The engine settles "auto" itself, as only then may it switch to fp32.
        options: dict[str, Any] = {**arguments, "precision": precision}
        if precision == "int8":
            self.engine = self._int8_engine(calibration, options)
        elif calibration is None:
            self.engine = _core.Engine(self.model, source, **options)
        else:
            raise ArgumentError(
                'a calibration is only for int8. Pass precision="int8" or --precision int8 too.'
            )

    def _int8_engine(self, calibration: AnyPath | None, options: dict[str, Any]) -> _core.Engine:
        if self.weights is None:
            raise ArgumentError("int8 needs the weights as a file, which its calibration is tied to.")
        path = calibration_path(self.weights, calibration)
        with calibration_for_core(path, self.cfg, self.weights) as layers:
            return _core.Engine(self.model, os.fsencode(self.weights), calibration=layers, **options)

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            "a loaded model cannot be pickled or copied. Threads can share it. For another process, pass "
            "the paths of its files, and load it there."
        )

    @property
    def device(self) -> str:
        return device_name(self.gpu)

    @property
    def precision(self) -> str:
        return self.engine.precision

    def run(self, call: Callable[[_core.Engine], Result]) -> Result:
        """`call(engine)`, and the warning if that made the engine switch to fp32."""
        result = call(self.engine)
        if overflow := self.engine.take_overflow():
            name = self.weights or self.cfg
            warn(f"{name} overflows 16 bits, so it now runs in fp32, which is slower. ({overflow})")
        return result

    def batch_size(self, width: int, height: int) -> int:
        """How many images of this input size run best together."""
        return self.engine.batch_size(width, height)

    def detect(self, images: Sequence[Any], **options: Any) -> list[NDArray[np.void]]:
        """`_core.Engine.detect`, a batch at a time: Python sees Ctrl-C only between calls."""
        step = self.batch_size(options["width"], options["height"]) if len(images) > 1 else 1
        if len(images) <= step:
            return self.run(lambda engine: engine.detect(images, **options))
        return [
            rows
            for start in range(0, len(images), step)
            for rows in self.run(methodcaller("detect", images[start : start + step], **options))
        ]
