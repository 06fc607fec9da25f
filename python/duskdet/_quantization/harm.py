"""How much int8 changes a model's boxes, and which layers are better left in float."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from duskdet import _core
from duskdet._detections import Rows
from duskdet._geometry import ious
from duskdet._inference.calibration import LayerCalibration
from duskdet._quantization.inputs import Tensor

THRESHOLD, NMS, SAME_BOX_IOU = 0.25, 0.45, 0.5
_CANDIDATE_THRESHOLD = 0.05
# Layers go back to float until the harm of the others adds up to no more than this...
_TOLERATED_HARM = 0.001
# ...or until they have this share of the arithmetic.
_MAX_FLOAT_SHARE = 0.1


def candidates(engine: _core.Engine, inputs: Iterable[Tensor]) -> list[Rows]:
    """Each image's boxes before NMS, down to a low score."""
    return [engine.boxes(x, threshold=_CANDIDATE_THRESHOLD, nms=0)[0] for x in inputs]


def harm(expected: Sequence[Rows], actual: Sequence[Rows]) -> float:
    """The squared change of the candidates' scores and places, as a share of their squared scores."""
    change = total = 0.0
    for before, after in zip(expected, actual, strict=True):
        _, old, new = np.intersect1d(_keys(before), _keys(after), return_indices=True)
        moved = before["score"][old] * (1 - ious(_edges(before[old]), _edges(after[new])))
        # A candidate that only one side has was at most at the threshold on the other.
        unpaired = (
            np.concatenate([np.delete(before, old), np.delete(after, new)])["score"] - _CANDIDATE_THRESHOLD
        )
        rescored = before["score"][old] - after["score"][new]
        change += sum(float(np.square(part).sum()) for part in (moved, unpaired, rescored))
        total += float(np.square(before["score"]).sum())
    return change / total


def with_harms(
    layers: Sequence[LayerCalibration], measure: Callable[[list[LayerCalibration]], float]
) -> list[LayerCalibration]:
    """Runs each layer alone in int8, and notes the harm that `measure` gives for that."""
    alone = ([replace(other, in_float=other is not layer) for other in layers] for layer in layers)
    return [
        replace(layer, harm=float(f"{measure(trial):.3g}"))
        for layer, trial in zip(layers, alone, strict=True)
    ]


def leave_worst_in_float(layers: Sequence[LayerCalibration], flops: Sequence[int]) -> list[LayerCalibration]:
    """The worst do most harm for their arithmetic. A layer that does less than the average is never one."""
    remaining, allowance = sum(layer.harm for layer in layers), _MAX_FLOAT_SHARE * sum(flops)
    average, worst = remaining / len(layers), set()
    for layer in sorted(layers, key=lambda layer: layer.harm / flops[layer.layer], reverse=True):
        if remaining > _TOLERATED_HARM and layer.harm >= average and flops[layer.layer] <= allowance:
            worst.add(layer.layer)
            remaining -= layer.harm
            allowance -= flops[layer.layer]
    return [replace(layer, in_float=layer.layer in worst) for layer in layers]


def count_shared_boxes(first: Rows, second: Rows) -> int:
    """How many boxes of `first` have one of their own in `second`, of their class and in their place."""
    overlaps = ious(_edges(first)[:, None], _edges(second)[None])
    overlaps[first["class_id"][:, None] != second["class_id"]] = 0
    shared = 0
    for row in overlaps:
        if row.max(initial=0) >= SAME_BOX_IOU:
            overlaps[:, row.argmax()] = 0
            shared += 1
    return shared


def _keys(rows: Rows) -> NDArray[np.int64]:
    keys: NDArray[np.int64] = rows["slot"].astype(np.int64) << 32 | rows["class_id"].astype(np.int64)
    return keys


def _edges(rows: Rows) -> NDArray[np.float32]:
    return _core.edges(rows, 1, 1, False)
