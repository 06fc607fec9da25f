"""The layers into which OpenCV turns a cfg, and the rows that its heads give."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._geometry import corners
from duskdet._inference.nms import suppressed_indices

# OpenCV's prefix for a layer's name, and its type.
_SECTIONS = {
    "convolutional": ("conv", "Convolution"),
    "connected": ("fullyConnected", "InnerProduct"),
    "maxpool": ("pool", "Pooling"),
    "avgpool": ("avgpool", "Pooling"),
    "dropout": ("identity", "Identity"),
    "cost": ("identity", "Identity"),
    "shortcut": ("shortcut", "Eltwise"),
    "upsample": ("upsample", "Resize"),
    "reorg": ("reorg", "Reorg"),
    "sam": ("sam", "Eltwise"),
    "scale_channels": ("scale_channels", "Scale"),
    "softmax": ("softmax", "Softmax"),
}
_ACTIVATION_TYPES = {"leaky": "ReLU", "relu": "ReLU", "logistic": "Sigmoid", "tanh": "TanH"}
# OpenCV zeroes the scores up to the cfg's `thresh`, or else these.
_REGION_THRESHOLD, _YOLO_THRESHOLD = 0.001, 0.2
_REGION_NMS = 0.4


@dataclass(frozen=True)
class Layer:
    name: str
    type: str
    cfg_index: int
    """Of the cfg's layer that this is a part of."""

    def outputNameToIndex(self, outputName: str) -> int:
        """Only the input layer names its output. Scripts ask it for `im_info`, to tell Faster R-CNN."""
        return -1 if self is INPUT_LAYER and outputName != "data" else 0


INPUT_LAYER = Layer("_input", "", -1)


def opencv_layers(model: _core.Model) -> list[Layer]:
    """In OpenCV's order, in which batch norm and the activation are layers of their own."""
    heads = {head.layer for head in model.heads}
    layers = []
    for number, (layer, section) in enumerate(zip(model.layers, model.sections[1:], strict=True)):
        if number in heads:
            name = "detection_out" if layer.kind == "region" else f"yolo_{number}"
            parts = [(f"permute_{number}", "Permute"), (name, "Region")]
        elif layer.kind == "route":
            parts = _route_layers(number, len(layer.sources), section.integer("groups", 1) > 1)
        else:
            prefix, kind = _SECTIONS.get(layer.kind, (layer.kind, layer.kind))
            parts = [(f"{prefix}_{number}", kind)]
            if section.flag("batch_normalize"):
                parts.append((f"bn_{number}", "BatchNorm"))
            if (activation := section.word("activation", "linear")) != "linear":
                parts.append(
                    (f"{activation}_{number + 1}", _ACTIVATION_TYPES.get(activation, activation.title()))
                )
        layers += [Layer(name, kind, number) for name, kind in parts]
    return layers


def output_layers(model: _core.Model) -> list[int]:
    """The cfg's heads, and its other layers that nothing reads."""
    read = {source for layer in model.layers for source in layer.sources}
    return sorted({head.layer for head in model.heads} | set(range(len(model.layers))).difference(read))


def flat_layers(model: _core.Model) -> set[int]:
    """The cfg's layers whose output OpenCV gives as N×C: [connected], and all that read only such layers."""
    flat: set[int] = set()
    for number, layer in enumerate(model.layers):
        keeps_rank = layer.kind not in ("convolutional", "upsample")
        if layer.kind == "connected" or (keeps_rank and flat.issuperset(layer.sources)):
            flat.add(number)
    return flat


def _route_layers(number: int, sources: int, sliced: bool) -> list[tuple[str, str]]:
    if sources == 1:
        return [(f"slice_{number}", "Slice") if sliced else (f"identity_{number}", "Identity")]
    slices = [(f"slice_{number}_{source}", "Slice") for source in range(sources if sliced else 0)]
    return [*slices, (f"concat_{number}", "Concat")]


def head_rows(
    model: _core.Model, head: _core.Head, x: NDArray[np.float32], size: tuple[int, int], *, nms_in_head: bool
) -> NDArray[np.float32]:
    """A row for each slot: centre, size, objectness and the score of each class. One image has no batch axis.

    With `nms_in_head` the head suppresses overlapping boxes where OpenCV's does.
    """
    section, is_region = model.sections[head.layer + 1], head.kind == "region"
    threshold = section.real("thresh", _REGION_THRESHOLD if is_region else _YOLO_THRESHOLD)
    nms = _REGION_NMS if is_region else section.real("nms_threshold", 0)
    rows = _core.decode_head(head, x, *size, threshold)
    if nms_in_head and nms > 0:
        for image in rows:
            _suppress(image, nms)
    return rows[0] if len(rows) == 1 else rows


def _suppress(rows: NDArray[np.float32], threshold: float) -> None:
    xyxy = corners(rows[:, :4].astype(np.float64))
    for scores in rows[:, 5:].T:
        scores[suppressed_indices(xyxy, scores, threshold)] = 0
