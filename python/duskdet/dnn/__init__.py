"""OpenCV's Darknet reader, which OpenCV 5 has dropped, on duskdet's engine.

>>> from duskdet import dnn  # In place of `from cv2 import dnn`.
>>> net = dnn.readNetFromDarknet("yolov4-tiny.cfg", "yolov4-tiny.weights")
>>> net.setInput(dnn.blobFromImage(image, 1 / 255, (416, 416), swapRB=True))
>>> outputs = net.forward(net.getUnconnectedOutLayersNames())

Any other name, such as `blobFromImage`, `NMSBoxes` or `DNN_TARGET_CUDA`, is that of `cv2.dnn`.
"""

from typing import Any

from duskdet._image.opencv import opencv as _opencv
from duskdet.dnn._detection_model import DetectionModel
from duskdet.dnn._net import Net, readNet, readNetFromDarknet

__all__ = ["DetectionModel", "Net", "readNet", "readNetFromDarknet"]


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(_opencv().dnn, name):
        raise AttributeError(f"neither duskdet.dnn nor this OpenCV's cv2.dnn has {name!r}")
    return getattr(_opencv().dnn, name)
