"""darknet.py's calls that go from an image to a list of results."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._detections import Rows
from duskdet._errors import ArgumentError
from duskdet._inference.arguments import check_fraction
from duskdet.darknet._c_types import CPath
from duskdet.darknet._candidates import do_nms_obj
from duskdet.darknet._image import IMAGE, checked_image, read_image
from duskdet.darknet._network import METADATA, NetworkHandle, checked_detector, checked_network
from duskdet.darknet._prediction import get_network_boxes, predict_image, predict_image_letterbox
from duskdet.darknet._results import Box, decode_detection, remove_negatives


@overload
def detect_image(
    network: NetworkHandle,
    class_names: Sequence[str],
    image: IMAGE,
    thresh: float = ...,
    hier_thresh: float = ...,
    nms: float | None = ...,
) -> list[tuple[str, str, Box]]: ...
@overload
def detect_image(
    network: NetworkHandle,
    class_names: METADATA,
    image: IMAGE,
    thresh: float = ...,
    hier_thresh: float = ...,
    nms: float | None = ...,
    debug: bool = ...,
) -> list[tuple[Any, float, Box]]: ...
def detect_image(
    network: NetworkHandle,
    class_names: Sequence[str] | METADATA,
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float | None = 0.45,
    debug: bool = False,
) -> list[tuple[Any, Any, Box]]:
    """(name, percentage as text, centre and size in pixels of `image`) for each box and class, best last.

    Given the result of `load_meta`, as until mid-2020, it returns (name as bytes, score, box), best first.
    """
    nms = nms or 0
    check_fraction(thresh, "thresh")
    check_fraction(nms, "nms")
    names = _names_in(class_names) if isinstance(class_names, METADATA) else class_names
    checked_detector(network, len(names))
    rows, boxes = _detect_boxes(network, checked_image(image, network.model.channels), thresh, nms)
    columns = (rows["class_id"].tolist(), rows["score"].tolist(), (boxes * ((image.w, image.h) * 2)).tolist())
    found = [
        (names[class_id], score, tuple(box))
        for class_id, score, box in zip(*columns, strict=True)
        if class_id not in network.skipped_classes
    ]
    return found if isinstance(class_names, METADATA) else decode_detection(reversed(found))


def _names_in(meta: METADATA) -> Sequence[Any]:
    if not isinstance(meta, METADATA):
        raise ArgumentError(f"expected the result of load_meta, not {type(meta).__name__}.")
    return meta._as_text or meta.names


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
    if letterbox and pixels is None:
        boxes = _core.undo_letterbox(boxes, (image.w, image.h), network.size)
    return rows, boxes


def detect(
    net: NetworkHandle,
    meta: METADATA,
    image: CPath | IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float | None = 0.45,
    debug: bool = False,
) -> list[tuple[Any, float, Box]]:
    """(name as bytes, score, centre and size in pixels), best first.

    A network from `load_net` follows pjreddie's, which letterboxes and applies NMS across classes. Any other
    follows AlexeyAB's, which is `detect_image` on a file.
    """
    names = _names_in(meta)
    checked_detector(net, len(names))
    im = image if isinstance(image, IMAGE) else read_image(image, net.model.channels)
    if not net.follows_pjreddie:
        return detect_image(net, meta, im, thresh, hier_thresh, nms)
    predict_image_letterbox(net, im)
    # Unlike AlexeyAB's, pjreddie's [region] also drops slots by their objectness.
    dets = [one for one in get_network_boxes(net, im.w, im.h, thresh) if one.objectness > thresh]
    if nms:
        check_fraction(nms, "nms")
        do_nms_obj(dets, len(dets), meta.classes, nms)
    return sorted(remove_negatives(dets, names, len(dets)), key=lambda one: -one[1])


def classify(net: NetworkHandle, meta: METADATA, im: IMAGE) -> list[tuple[Any, float]]:
    """(name as bytes, probability) for each class of a classifier, best first. It letterboxes as `detect`."""
    names = _names_in(meta)
    output = (predict_image_letterbox if checked_network(net).follows_pjreddie else predict_image)(net, im)
    if net.heads or len(output) < meta.classes:
        raise ArgumentError(f"{net.cfg} is not a classifier of {meta.classes} classes.")
    return sorted(zip(names, output[: meta.classes], strict=True), key=lambda one: -one[1])
