"""OpenCV's Darknet reader, which OpenCV 5 has dropped, on duskdet's engine.

>>> from duskdet import dnn  # In place of `from cv2 import dnn`.
>>> net = dnn.readNetFromDarknet("yolov4-tiny.cfg", "yolov4-tiny.weights")
>>> net.setInput(dnn.blobFromImage(image, 1 / 255, (416, 416), swapRB=True))
>>> outputs = net.forward(net.getUnconnectedOutLayersNames())

Any other name, such as `blobFromImage`, `NMSBoxes` or `DNN_TARGET_CUDA`, is that of `cv2.dnn`. So a script
that spells out `cv2.dnn.` runs unchanged after `cv2.dnn = dnn`.
"""

import importlib as _importlib
from typing import Any

from duskdet._image.opencv import opencv as _opencv
from duskdet.dnn._detection_model import DetectionModel
from duskdet.dnn._net import Net, readNet, readNetFromDarknet

__all__ = ["DetectionModel", "Net", "readNet", "readNetFromDarknet"]

# OpenCV 4's constants that OpenCV 5 has dropped or moved.
_OPENCV_4_CONSTANTS = {
    "DNN_BACKEND_HALIDE": 1,
    "DNN_LAYOUT_UNKNOWN": 0,
    "DNN_LAYOUT_ND": 1,
    "DNN_LAYOUT_NCHW": 2,
    "DNN_LAYOUT_NCDHW": 3,
    "DNN_LAYOUT_NHWC": 4,
    "DNN_LAYOUT_NDHWC": 5,
    "DNN_LAYOUT_PLANAR": 6,
}


def __getattr__(name: str) -> Any:
    if name in _OPENCV_4_CONSTANTS:
        return _OPENCV_4_CONSTANTS[name]
    if not name.startswith("_"):
        _opencv()
        # Not the attribute of cv2, which may have been set to this module.
        if hasattr(original := _importlib.import_module("cv2.dnn"), name):
            return getattr(original, name)
    raise AttributeError(f"neither duskdet.dnn nor this OpenCV's cv2.dnn has {name!r}")
