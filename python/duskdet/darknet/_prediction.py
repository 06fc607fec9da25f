"""darknet.py's low-level calls: run the network, then take its candidates."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._errors import ArgumentError
from duskdet._inference.arguments import check_fraction
from duskdet.darknet._c_types import float_array, float_count, store_int
from duskdet.darknet._candidates import DETECTION, DETNUMPAIR, Prediction, candidates
from duskdet.darknet._image import IMAGE, checked_image
from duskdet.darknet._network import NetworkHandle, checked_detector, checked_network


class LastLayerOutput:
    """The floats of the last layer. Few callers read them, so a head is activated only when they do."""

    def __init__(self, head: _core.Head | None, x: NDArray[np.float32]) -> None:
        self._head, self._x = head, x

    @cached_property
    def _values(self) -> NDArray[np.float32]:
        return np.ravel(_core.activate_head(self._head, self._x) if self._head else self._x)

    def __len__(self) -> int:
        return self._x.size

    def __getitem__(self, index: int | slice) -> Any:
        return self._values[index].tolist()


def _predict(net: NetworkHandle, x: NDArray[np.float32], letterboxed: bool) -> LastLayerOutput:
    outputs = net.forward(x)
    head_inputs = [output[0] for output in outputs[: len(net.heads)]]
    net.per_thread.prediction = Prediction(net.heads, head_inputs, net.size, letterboxed)
    return LastLayerOutput(net.heads[-1] if net.heads else None, outputs[-1])


def network_predict(net: NetworkHandle, data: Any) -> LastLayerOutput:
    """Run the network on planar floats of its own size, for `get_network_boxes`."""
    width, height = checked_network(net).size
    return _predict(net, float_array(data, (1, net.model.channels, height, width)), False)


def predict_image(net: NetworkHandle, im: IMAGE) -> LastLayerOutput:
    """Run the network on the stretched image, for `get_network_boxes`."""
    return _predict(net, checked_network(net).input_for(im, False), False)


def predict_image_letterbox(net: NetworkHandle, im: IMAGE) -> LastLayerOutput:
    """Run the network on the letterboxed image, for `get_network_boxes`."""
    return _predict(net, checked_network(net).input_for(im, True), True)


def get_network_boxes(
    net: NetworkHandle,
    w: int,
    h: int,
    thresh: float,
    hier: float = 0.5,
    map: object = None,
    relative: int = 0,
    pnum: Any = None,
    letter: int | None = None,
) -> list[DETECTION]:
    """The candidates of the last prediction, for a `w`×`h` image. Their count goes to `pnum[0]`.

    `letter` says whether the image was letterboxed. Without it, the prediction itself tells.
    """
    prediction: Prediction | None = getattr(checked_network(net).per_thread, "prediction", None)
    if prediction is None:
        raise ArgumentError("there is no prediction to take boxes from. Call predict_image first.")
    letter = prediction.letterboxed if letter is None else letter
    found = _candidates(net, prediction, (w, h), thresh, map, relative, letter)
    store_int(pnum, len(found))
    return found


def _candidates(
    net: NetworkHandle,
    prediction: Prediction,
    size: tuple[int, int],
    thresh: float,
    class_map: object,
    relative: int,
    letter: int,
) -> list[DETECTION]:
    check_fraction(thresh, "thresh")
    if class_map:
        raise ArgumentError("`map` is for YOLO9000's class trees, which are not supported. Pass None.")
    if min(size) < 1:
        raise ArgumentError(f"the image's size must be positive, not {size[0]}×{size[1]}.")
    return candidates(
        prediction, size, thresh, net.skipped_classes, relative=bool(relative), letterboxed=bool(letter)
    )


def network_predict_batch(
    net: NetworkHandle,
    im: IMAGE,
    batch: int,
    w: int,
    h: int,
    thresh: float,
    hier: float = 0.5,
    map: object = None,
    relative: int = 0,
    letter: int = 0,
) -> list[DETNUMPAIR]:
    """The candidates of each image, before NMS. `im.data` holds the whole batch at the network's size."""
    outputs = checked_detector(net).forward(_batch_input(net, checked_image(im, net.model.channels), batch))
    predictions = (
        Prediction(net.heads, list(inputs), net.size, False) for inputs in zip(*outputs, strict=True)
    )
    found = [_candidates(net, one, (w, h), thresh, map, relative, letter) for one in predictions]
    return [DETNUMPAIR(len(dets), dets) for dets in found]


def _batch_input(net: NetworkHandle, im: IMAGE, batch: int) -> NDArray[np.float32]:
    """Darknet ignores the size that `im` states, and its own example states the photographs' size."""
    (width, height), count = net.size, float_count(im.data)
    if batch < 1:
        raise ArgumentError(f"a batch has at least one image, not {batch}.")
    if (im.w, im.h) != net.size:
        if count is None and im.w * im.h < width * height:
            raise ArgumentError(
                f"the IMAGE is {im.w}×{im.h}, so its pointer may not hold images of the network's size. "
                f"Resize them to {width}×{height}, and state that size."
            )
        if count is not None and (count % (im.c * height * width) or count == batch * im.c * im.h * im.w):
            raise ArgumentError(
                f"the images must have the network's size, {width}×{height}, but the IMAGE holds "
                f"{count:,} floats and states {im.w}×{im.h}. Resize each image first."
            )
    return float_array(im.data, (batch, im.c, height, width))
