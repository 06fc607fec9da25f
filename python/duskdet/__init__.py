"""Run and train unmodified Darknet detectors.

>>> import duskdet
>>> detector = duskdet.Detector("yolov4-tiny.cfg", "yolov4-tiny.weights", "coco.names")
>>> for one in detector.detect("dog.jpg"):
...     print(one.class_name, one.confidence, one.xyxy)
"""

import importlib as _importlib
import typing as _typing

from duskdet._core import build_info
from duskdet._detections import Detection, Detections
from duskdet._errors import DuskdetWarning, Error
from duskdet._inference.detect import detect
from duskdet._inference.detector import Detector
from duskdet._inference.network import Network
from duskdet._inference.results import Frame

# Loaded on first use, so that a program which only detects starts sooner.
_LAZY_MODULES = {
    "Evaluation": "_evaluation.result",
    "FitResult": "_fit.result",
    "Quantization": "_quantization.result",
    "Step": "_training.results",
    "Trainer": "_training.trainer",
    "Training": "_training.results",
    "evaluate": "_evaluation.evaluate",
    "fit": "_fit.fit",
    "quantize": "_quantization.quantize",
    "train": "_training.train",
}
__version__: str
if _typing.TYPE_CHECKING:
    from duskdet._evaluation.evaluate import evaluate
    from duskdet._evaluation.result import Evaluation
    from duskdet._fit.fit import fit
    from duskdet._fit.result import FitResult
    from duskdet._quantization.quantize import quantize
    from duskdet._quantization.result import Quantization
    from duskdet._training.results import Step, Training
    from duskdet._training.train import train
    from duskdet._training.trainer import Trainer
else:

    def __getattr__(name: str) -> object:
        if name in ("darknet", "dnn"):
            return _importlib.import_module(f"duskdet.{name}")
        if name == "__version__":
            return _importlib.import_module("importlib.metadata").version("duskdet")
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'duskdet' has no attribute {name!r}")
        return getattr(_importlib.import_module(f"duskdet.{_LAZY_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY_MODULES]


__all__ = [
    "Detection",
    "Detections",
    "Detector",
    "DuskdetWarning",
    "Error",
    "Evaluation",
    "FitResult",
    "Frame",
    "Network",
    "Quantization",
    "Step",
    "Trainer",
    "Training",
    "build_info",
    "detect",
    "evaluate",
    "fit",
    "quantize",
    "train",
]
