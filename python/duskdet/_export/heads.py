"""The heads of `csrc/math/heads.h` in ONNX's ops. The first axis is the batch, of any length."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._export.graph import Value

_TOWARD_CENTRE = {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}


class Slots(NamedTuple):
    """Each is N × slots × k, with the slots of a cell together and the cells row by row."""

    boxes: Value
    """Centre and size, as fractions of the network's input."""
    confidence: Value
    """The factor of each class's probability in its score."""
    class_inputs: Value


def decode(head: _core.Head, x: Value, shape: Sequence[int], network_size: tuple[int, int]) -> Slots:
    """The slots of `x`, the tensor that feeds `head`, one image of which has the (C, H, W) `shape`."""
    rows, columns = head.grid(shape)
    if head.is_flat:
        of_cells, objectness, box = _yolov1_parts(head, x, shape)
        of_slots = of_cells.reshape(-1, rows * columns, 1, head.classes) * np.ones(
            (head.slots, 1), np.float32
        )
        class_inputs = of_slots.reshape(-1, rows * columns * head.slots, head.classes)
        offsets, confidence = box[:, :, :2], objectness
        sizes = box[:, :, 2:] * box[:, :, 2:] if head.square_sizes else box[:, :, 2:]
    else:
        entries = _activate(head, x, shape)
        objectness, class_inputs = entries.objectness, entries.class_inputs
        offsets, confidence = entries.offsets, objectness
        if entries.uncertainties is not None:
            first, second, third, fourth = (entries.uncertainties[:, :, i : i + 1] for i in range(4))
            confidence = objectness * (1 - (first + second + third + fourth) * 0.25)
        unit = (columns, rows) if head.anchors_in_cells else network_size
        anchors = np.array([head.anchors[index] for index in head.mask], np.float32) / np.array(
            unit, np.float32
        )
        growth = entries.sizes * entries.sizes * 4 if head.new_coords else x.graph.exp(entries.sizes)
        sizes = growth * np.tile(anchors, (rows * columns, 1))

    centres = (offsets + _cell_corners(rows, columns, head.slots)) * (
        1 / np.array([columns, rows], np.float32)
    )
    if shift := _TOWARD_CENTRE[head.point]:
        centres = centres + sizes * shift
    return Slots(x.graph.concatenate([centres, sizes]), confidence, class_inputs)


def scores(head: _core.Head, confidence: Value, class_inputs: Value) -> Value:
    """The score of each class."""
    return confidence * _probabilities(head, class_inputs)


def _probabilities(head: _core.Head, class_inputs: Value) -> Value:
    if head.class_activation == "softmax":
        return class_inputs.graph.softmax(class_inputs)
    return class_inputs.graph.sigmoid(class_inputs) if head.class_activation == "logistic" else class_inputs


def own_output(head: _core.Head, x: Value, shape: Sequence[int]) -> Value:
    """The head's own output tensor, which a later layer may read."""
    channels, rows, columns = shape
    if head.is_flat:
        cells = math.prod(head.grid(shape))
        lengths = (cells * head.classes, cells * head.slots, 4 * cells * head.slots)
        class_inputs, objectness, box = _yolov1_parts(head, x, shape)
        parts = zip((_probabilities(head, class_inputs), objectness, box), lengths, strict=True)
        return x.graph.concatenate([part.reshape(-1, length) for part, length in parts]).reshape(-1, *shape)
    offsets, sizes, uncertainties, objectness, class_inputs = _activate(head, x, shape)
    box = x.graph.concatenate([offsets, sizes])
    if uncertainties is not None:
        box = x.graph.concatenate([part[:, :, i : i + 1] for i in range(4) for part in (box, uncertainties)])
    entries = x.graph.concatenate([box, objectness, _probabilities(head, class_inputs)])
    return entries.reshape(-1, rows, columns, channels).transpose(0, 3, 1, 2)


class _Entries(NamedTuple):
    offsets: Value
    sizes: Value
    uncertainties: Value | None
    objectness: Value
    class_inputs: Value


def _activate(head: _core.Head, x: Value, shape: Sequence[int]) -> _Entries:
    channels, rows, columns = shape
    raw = x.transpose(0, 2, 3, 1).reshape(-1, rows * columns * head.slots, channels // head.slots)

    def squash(part: Value) -> Value:
        return part if head.new_coords else x.graph.sigmoid(part)

    step = head.coordinate_step
    offsets = squash(raw[:, :, 0 : 2 * step : step])
    if head.scale_xy != 1:
        offsets = offsets * head.scale_xy - (head.scale_xy - 1) / 2
    return _Entries(
        offsets,
        sizes=raw[:, :, 2 * step : 4 * step : step],
        uncertainties=squash(raw[:, :, 1:8:2]) if step == 2 else None,
        objectness=squash(raw[:, :, 4 * step : 4 * step + 1]),
        class_inputs=raw[:, :, head.first_class_entry :],
    )


def _yolov1_parts(head: _core.Head, x: Value, shape: Sequence[int]) -> tuple[Value, Value, Value]:
    """The class inputs of each cell, and the objectness and box of each slot."""
    cells = math.prod(head.grid(shape))
    slots = cells * head.slots
    flat, split = x.reshape(-1, shape[0] * shape[1] * shape[2]), cells * head.classes
    return (
        flat[:, :split].reshape(-1, cells, head.classes),
        flat[:, split : split + slots].reshape(-1, slots, 1),
        flat[:, split + slots :].reshape(-1, slots, 4),
    )


def _cell_corners(rows: int, columns: int, slots: int) -> NDArray[np.float32]:
    """The column and row of each slot's cell."""
    row, column = np.divmod(np.arange(rows * columns).repeat(slots), columns)
    return np.stack([column, row], axis=1).astype(np.float32)
