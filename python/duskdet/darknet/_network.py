"""darknet.py's functions that load and run a network."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._detections import Rows
from duskdet._errors import ArgumentError, CfgError
from duskdet._image.drawing import Colour
from duskdet._inference import heads
from duskdet._inference.devices import choose_gpu
from duskdet._inference.engine import LoadedModel, check_fraction
from duskdet._io.datafile import DataFile, read_names
from duskdet._io.files import AnyPath, as_path
from duskdet.darknet._candidates import (
    DETECTION,
    DETNUMPAIR,
    Prediction,
    candidates,
    do_nms_obj,
    undo_letterbox,
)
from duskdet.darknet._image import IMAGE, checked_image, read_image
from duskdet.darknet._results import Box, class_colors, decode_detection, remove_negatives

_device = "auto"


@dataclass(frozen=True)
class METADATA:
    classes: int
    names: list[bytes]


class NetworkHandle:
    """A loaded network. Each thread has its own last prediction."""

    def __init__(self, cfg: AnyPath, weights: AnyPath) -> None:
        self._loaded: LoadedModel | None = LoadedModel(cfg, weights, _device)
        self._load_arguments = (as_path(cfg).absolute(), as_path(weights).absolute(), self._loaded.device)
        self.model = self._loaded.model
        self.heads = self.model.heads
        self.size = self.model.width, self.model.height
        self.per_thread = threading.local()

    @property
    def loaded(self) -> LoadedModel:
        self._loaded = loaded = self._loaded or LoadedModel(*self._load_arguments)
        return loaded

    def release(self) -> None:
        self._loaded = None

    def forward(self, x: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        """The input of each head, else the last layer's output."""
        return self.loaded.run(lambda engine: engine.forward(x, self.model.default_outputs))

    def input_for(self, image: IMAGE, letterbox: bool) -> NDArray[np.float32]:
        return _core.resize(checked_image(image, self.model.channels)._planes(), *self.size, letterbox)[None]


class LastLayerOutput:
    """The floats of the last layer. Few callers read them, so a head is activated only when they do."""

    def __init__(self, head: _core.Head | None, x: NDArray[np.float32]) -> None:
        self._head, self._x = head, x

    @cached_property
    def _values(self) -> NDArray[np.float32]:
        return np.ravel(heads.own_output(self._head, self._x, self._x.shape[1:]) if self._head else self._x)

    def __len__(self) -> int:
        return self._x.size

    def __getitem__(self, index: int | slice) -> Any:
        return self._values[index].tolist()


def _checked_network(net: object) -> NetworkHandle:
    if not isinstance(net, NetworkHandle):
        hint = " load_network returns (network, class_names, colors)." * isinstance(net, tuple)
        raise ArgumentError(
            f"expected a network from load_network or load_net, not {type(net).__name__}.{hint}"
        )
    return net


def set_gpu(i: int) -> None:
    """Choose the GPU of the networks that are loaded from now on; -1 is the CPU."""
    global _device
    # Scripts choose GPU 0 without looking, and Darknet's CPU build lets them.
    device = "cpu" if i < 0 else "auto" if i == 0 else f"cuda:{i}"
    choose_gpu(device)
    _device = device


def load_net(cfg: AnyPath, weights: AnyPath, clear: int = 0) -> NetworkHandle:
    """`clear` concerns training only."""
    return NetworkHandle(cfg, weights)


def load_net_custom(cfg: AnyPath, weights: AnyPath, clear: int = 0, batch: int = 1) -> NetworkHandle:
    """The network runs on a batch of any size, whatever `batch` is."""
    return NetworkHandle(cfg, weights)


def load_meta(data: AnyPath) -> METADATA:
    file = DataFile(data)
    classes = file.integer("classes")
    names = read_names(file.names_file()) if classes is None else file.class_names(classes, file.path)
    return METADATA(len(names), [name.encode("utf-8", "surrogateescape") for name in names])


def load_network(
    config_file: AnyPath, data_file: AnyPath, weights: AnyPath, batch_size: int = 1
) -> tuple[NetworkHandle, list[str], dict[str, Colour]]:
    """The network, the names of its classes, and a colour for each name."""
    data, network = DataFile(data_file), NetworkHandle(config_file, weights)
    classes = network.model.classes
    names = data.class_names(classes, as_path(config_file)) if classes else read_names(data.names_file())
    return network, names, class_colors(names)


def free_network_ptr(net: NetworkHandle) -> None:
    """Give the network's memory back at once. If it is used again, it is loaded again."""
    _checked_network(net).release()


def network_width(net: NetworkHandle) -> int:
    return _checked_network(net).size[0]


def network_height(net: NetworkHandle) -> int:
    return _checked_network(net).size[1]


def detect_image(
    network: NetworkHandle,
    class_names: Sequence[str],
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[tuple[str, str, Box]]:
    """(name, percentage as text, centre and size in pixels of `image`) for each box and class, best last."""
    check_fraction(thresh, "thresh")
    check_fraction(nms, "nms")
    _check_detects(_checked_network(network), len(class_names))
    rows, boxes = _detect_boxes(network, checked_image(image, network.model.channels), thresh, nms)
    columns = (rows["class_id"].tolist(), rows["score"].tolist(), (boxes * ((image.w, image.h) * 2)).tolist())
    found = [(class_names[index], score, tuple(box)) for index, score, box in zip(*columns, strict=True)]
    return decode_detection(reversed(found))


def _check_detects(network: NetworkHandle, count: int) -> None:
    if not network.heads:
        raise CfgError(f"{network.loaded.cfg} has no [yolo] or [region] layer, so it finds no boxes.")
    if count < network.model.classes:
        raise ArgumentError(
            f"there are {count} names, but {network.loaded.cfg} has {network.model.classes} classes."
        )


def _detect_boxes(
    network: NetworkHandle, image: IMAGE, threshold: float, nms: float
) -> tuple[Rows, NDArray[np.float32]]:
    """The engine's rows, and their centres and sizes as fractions of the image."""
    (width, height), letterbox, pixels = network.size, network.model.letterbox, image._pixels
    if pixels is None:
        x = network.input_for(image, letterbox)
        (rows,) = network.loaded.run(lambda engine: engine.boxes(x, threshold=threshold, nms=nms))
    else:
        (rows,) = network.loaded.run(
            lambda engine: engine.detect(
                [pixels],
                width=width,
                height=height,
                letterbox=letterbox,
                bgr=False,
                threshold=threshold,
                nms=nms,
            )
        )
    boxes = np.stack([rows[field] for field in "xywh"], axis=1)
    return rows, undo_letterbox(
        boxes, (image.w, image.h), network.size
    ) if letterbox and pixels is None else boxes


def _predict(net: NetworkHandle, image: IMAGE, letterbox: bool) -> LastLayerOutput:
    outputs = _checked_network(net).forward(net.input_for(image, letterbox))
    net.per_thread.prediction = Prediction(
        net.heads, [x[0] for x in outputs[: len(net.heads)]], net.size, letterbox
    )
    return LastLayerOutput(net.heads[-1] if net.heads else None, outputs[-1])


def predict_image(net: NetworkHandle, im: IMAGE) -> LastLayerOutput:
    """Run the network on the stretched image, for `get_network_boxes`."""
    return _predict(net, im, False)


def predict_image_letterbox(net: NetworkHandle, im: IMAGE) -> LastLayerOutput:
    """Run the network on the letterboxed image, for `get_network_boxes`."""
    return _predict(net, im, True)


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
    prediction: Prediction | None = getattr(_checked_network(net).per_thread, "prediction", None)
    if prediction is None:
        raise ArgumentError("there is no prediction to take boxes from. Call predict_image first.")
    found = _candidates(
        prediction, (w, h), thresh, map, relative, prediction.letterboxed if letter is None else letter
    )
    if pnum is not None:
        # ctypes.byref() gives an object that cannot be indexed.
        counter = getattr(pnum, "_obj", None)
        if counter is None:
            pnum[0] = len(found)
        else:
            counter.value = len(found)
    return found


def _candidates(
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
    return candidates(prediction, size, thresh, relative=bool(relative), letterboxed=bool(letter))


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
    _check_detects(_checked_network(net), net.model.classes)
    if (checked_image(im, net.model.channels).w, im.h) != net.size:
        raise ArgumentError(f"the images must have the network's size, {net.size}, not {im.w, im.h}.")
    outputs = net.forward(im._planes(batch, im.c, im.h, im.w))
    predictions = (
        Prediction(net.heads, list(inputs), net.size, False) for inputs in zip(*outputs, strict=True)
    )
    found = [_candidates(prediction, (w, h), thresh, map, relative, letter) for prediction in predictions]
    return [DETNUMPAIR(len(dets), dets) for dets in found]


def detect(
    net: NetworkHandle,
    meta: METADATA,
    image: AnyPath | IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[tuple[bytes, float, Box]]:
    """pjreddie's: (name, score, centre and size in pixels), best first; letterboxed, class-blind NMS."""
    check_fraction(nms, "nms")
    _check_detects(_checked_network(net), meta.classes)
    im = image if isinstance(image, IMAGE) else read_image(image, net.model.channels)
    predict_image_letterbox(net, im)
    # Unlike AlexeyAB's, pjreddie's [region] also drops slots by their objectness.
    dets = [one for one in get_network_boxes(net, im.w, im.h, thresh) if one.objectness > thresh]
    if nms:
        do_nms_obj(dets, len(dets), meta.classes, nms)
    return sorted(remove_negatives(dets, meta.names, len(dets)), key=lambda one: -one[1])


def classify(net: NetworkHandle, meta: METADATA, im: IMAGE) -> list[tuple[bytes, float]]:
    """pjreddie's: (name, probability) for each class of a classifier, best first."""
    output = predict_image_letterbox(net, im)
    if net.heads or len(output) < meta.classes:
        raise ArgumentError(f"{net.loaded.cfg} is not a classifier of {meta.classes} classes.")
    return sorted(zip(meta.names, output[: meta.classes], strict=True), key=lambda one: -one[1])
