"""`DetectionModel`: OpenCV's `cv2.dnn_DetectionModel`, with its resize and its rounding."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._errors import ArgumentError, CfgError
from duskdet._image.opencv import opencv
from duskdet._inference.arguments import as_size, check_fraction
from duskdet._shutdown import delaying_exit
from duskdet.dnn._net import Blob, Net, readNet

Scalar: TypeAlias = float | Sequence[float]
DetectResult: TypeAlias = (
    tuple[NDArray[np.int32], NDArray[np.float32], NDArray[np.int32]] | tuple[tuple[()], tuple[()], tuple[()]]
)


class DetectionModel:
    """
    >>> model = DetectionModel("yolov4-tiny.cfg", "yolov4-tiny.weights")
    >>> model.setInputParams(scale=1 / 255, size=(416, 416), swapRB=True)
    >>> class_ids, scores, boxes = model.detect(image, 0.5, 0.4)
    """

    def __init__(
        self, model: Net | str | os.PathLike[str], config: str | os.PathLike[str] | None = ""
    ) -> None:
        self._net = model if isinstance(model, Net) else readNet(model, config)
        self._net._nms_in_heads = False
        self._across_classes = False
        self._blob_options: dict[str, Any] = {}
        self.setInputParams()

    def setInputParams(
        self,
        scale: Scalar = 1.0,
        size: Sequence[int] = (0, 0),
        mean: Scalar = 0,
        swapRB: bool = False,
        crop: bool = False,
    ) -> None:
        """Without a `size`, the cfg's is used."""
        self.setInputScale(scale).setInputMean(mean).setInputSwapRB(swapRB).setInputCrop(crop)
        self.setInputSize(size if any(size) else (self._net._model.width, self._net._model.height))

    def setInputSize(self, size: int | Sequence[int], height: int | None = None) -> DetectionModel:
        return self._set_options(size=as_size(size if height is None else (size, height), "size"))

    def setInputScale(self, scale: Scalar) -> DetectionModel:
        factors = set(np.ravel(scale)[:3].tolist())
        if len(factors) != 1:
            raise ArgumentError(f"a Darknet model takes one scale for all channels, 1 / 255, not {scale!r}.")
        return self._set_options(scalefactor=factors.pop())

    def setInputMean(self, mean: Scalar) -> DetectionModel:
        return self._set_options(mean=mean)

    def setInputSwapRB(self, swapRB: bool) -> DetectionModel:
        return self._set_options(swapRB=bool(swapRB))

    def setInputCrop(self, crop: bool) -> DetectionModel:
        return self._set_options(crop=bool(crop))

    def setNmsAcrossClasses(self, value: bool) -> DetectionModel:
        self._across_classes = bool(value)
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    def setPreferableBackend(self, backendId: int) -> DetectionModel:
        self._net.setPreferableBackend(backendId)
        return self

    def setPreferableTarget(self, targetId: int) -> DetectionModel:
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self, useWinograd: bool) -> DetectionModel:
        self._net.enableWinograd(useWinograd)
        return self

    def _set_options(self, **options: object) -> DetectionModel:
        self._blob_options.update(options)
        return self

    def predict(self, frame: NDArray[Any]) -> tuple[Blob, ...]:
        """The network's outputs for one image."""
        return self._run(frame, list(self._net.getUnconnectedOutLayersNames()))

    def _run(self, frame: NDArray[Any], names: list[str]) -> tuple[Blob, ...]:
        cv2 = opencv()
        try:
            with delaying_exit():
                blob = cv2.dnn.blobFromImage(frame, **self._blob_options)
        except cv2.error:
            found = f"{frame.dtype} of shape {frame.shape}" if isinstance(frame, np.ndarray) else repr(frame)
            raise ArgumentError(
                f"the frame must be an H×W×3 uint8 array, as from cv2.imread, not {found}."
            ) from None
        self._net.setInput(blob)
        return self._net.forward(names)

    def detect(
        self, frame: NDArray[Any], confThreshold: float = 0.5, nmsThreshold: float = 0.0
    ) -> DetectResult:
        """The best class of each box, its score, and its left, top, width and height in whole pixels.

        With nothing found, each of the three is an empty tuple.
        """
        check_fraction(confThreshold, "confThreshold")
        check_fraction(nmsThreshold, "nmsThreshold")
        if not self._net._heads:
            raise CfgError(f"{self._net._files[0]} has no [yolo] or [region] layer, so it finds no boxes.")
        outputs = self._run(frame, [self._net._output_names[number] for number in self._net._heads])
        heads = [rows[rows[:, 5:].max(axis=1) >= np.float32(confThreshold)] for rows in outputs]
        class_ids = np.concatenate([rows[:, 5:].argmax(axis=1) for rows in heads]).astype(np.int32)
        scores = np.concatenate([rows[:, 5:].max(axis=1) for rows in heads])
        boxes = _to_pixel_rects(
            np.concatenate([rows[:, :4] for rows in heads]), frame.shape[1], frame.shape[0]
        )
        kept = list(range(len(boxes)))
        if nmsThreshold > 0:
            xyxy, groups = (
                np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
                class_ids * (not self._across_classes),
            )
            members = (
                np.flatnonzero((groups == group) & (scores > confThreshold)) for group in np.unique(groups)
            )
            kept = [
                int(member[index])
                for member in members
                for index in _core.non_max_suppression(xyxy[member], scores[member], nmsThreshold)
            ]
        return (class_ids[kept], scores[kept], boxes[kept]) if kept else ((), (), ())


def _to_pixel_rects(boxes: NDArray[np.float32], width: int, height: int) -> NDArray[np.int32]:
    """A box that starts outside the image is moved in with its size kept, as OpenCV has it."""
    size = np.array([width, height], np.int32)
    pixels = (boxes * np.tile(size, 2).astype(np.float32)).clip(-(2**30), 2**30).astype(np.int32)
    corner = (pixels[:, :2] - pixels[:, 2:] // 2).clip(0, size - 1)
    return np.hstack([corner, pixels[:, 2:].clip(1, size - corner)])
