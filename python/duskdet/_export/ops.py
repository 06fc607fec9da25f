"""Each op of the engine's graph, in ONNX. ONNX's own op is used where there is one, as runtimes fuse it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from duskdet._export.graph import Value
from duskdet._export.quantized import convolution_operands

Shape = tuple[int, int, int]

_NORMALIZATION_FLOOR = 1e-4


def _leaky(x: Value, slope: float) -> Value:
    return x.apply("LeakyRelu", alpha=slope)


def _hard_mish(x: Value) -> Value:
    return x * (x * 0.5 + 1).clip(0, 1)


def _gelu(x: Value) -> Value:
    return x * 0.5 * ((x * (x * x * 0.035677 + 0.797885)).apply("Tanh") + 1)


def _flatter_outside(x: Value, low: float, high: float, slope: float, outer_slope: float) -> Value:
    return x.clip(low, high) * (slope - outer_slope) + x * outer_slope


def _stair(x: Value) -> Value:
    steps = (x * 0.5).apply("Floor")
    return steps + (x - steps * 2 - 1).apply("Relu")


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda x: x,
    "leaky": lambda x: _leaky(x, 0.1),
    "relu": lambda x: x.apply("Relu"),
    "relu6": lambda x: x.clip(0, 6),
    "relie": lambda x: _leaky(x, 0.01),
    "ramp": lambda x: x.apply("Relu") + x * 0.1,
    "logistic": lambda x: x.apply("Sigmoid"),
    "loggy": lambda x: (x * 0.5).apply("Tanh"),
    "tanh": lambda x: x.apply("Tanh"),
    "swish": lambda x: x * x.apply("Sigmoid"),
    "mish": lambda x: x.apply("Mish"),
    "hard_mish": _hard_mish,
    "elu": lambda x: x.apply("Elu"),
    "selu": lambda x: x.apply("Selu", alpha=1.6732, gamma=1.0507),
    "gelu": _gelu,
    "hardtan": lambda x: x.clip(-1, 1),
    "lhtan": lambda x: _flatter_outside(x, 0, 1, 1, 0.001),
    "plse": lambda x: _flatter_outside(x, -4, 4, 0.125, 0.01) + 0.5,
    "stair": _stair,
}


@dataclass(frozen=True)
class Operands:
    inputs: list[Value]
    shapes: list[Shape]
    output_shape: Shape
    attributes: dict[str, Any]

    @property
    def x(self) -> Value:
        return self.inputs[0]

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]


def _convolution(op: Operands) -> Value:
    window = {
        "kernel_shape": op["size"],
        "strides": op["stride"],
        "dilations": op["dilation"],
        "pads": op["pads"],
    }
    quantized = op.attributes.get("quantized")
    x, weights = convolution_operands(op.x, quantized) if quantized else (op.x, op["weights"])
    return x.apply("Conv", weights, op["bias"], group=op["groups"], **window)


def _normalize_channels(op: Operands) -> Value:
    channel_axis = op.x.graph.integers([1])
    x = op.x - op.x.apply("ReduceMax", channel_axis) if op["kind"] == "exp_below_max" else op.x
    positive = x.apply("Relu" if op["kind"] == "relu" else "Exp")
    return positive / (positive.apply("ReduceSum", channel_axis) + _NORMALIZATION_FLOOR)


def _pool(op: Operands) -> Value:
    window = {"kernel_shape": op["size"], "strides": op["stride"]}
    if op["kind"] == "mean":
        return op.x.apply("AveragePool", pads=op["pads"], count_include_pad=0, **window)
    return op.x.apply("MaxPool", pads=op["pads"], **window)


def _channel_max(op: Operands) -> Value:
    (channels, height, width), kept = op.shapes[0], op["channels"]
    rounds = -(-channels // kept)
    x = op.x.padded([0] * 4, [0, rounds * kept - channels, 0, 0], float(np.finfo(np.float32).min))
    return x.reshape(-1, rounds, kept, height, width).apply("ReduceMax", x.graph.integers([1]), keepdims=0)


def _enlarged(x: Value, factor: int) -> Value:
    nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return x if factor == 1 else x.apply("Resize", None, [1, 1, factor, factor], **nearest)


def _add(op: Operands) -> Value:
    def weighted(x: Value, index: int, factor: float) -> Value:
        return x * (factor if op["weights"] is None else factor * op["weights"][index][:, None, None])

    total = weighted(op.x, 0, 1)
    for index in range(1, len(op.inputs)):
        term, reached = op.inputs[index], np.array(True)
        if op.shapes[index] != op.output_shape:
            term, reached = _fitted(term, op.shapes[index], op.output_shape)
        total = total * (1 if op["alpha"] == 1 else np.where(reached, op["alpha"], 1))
        total = total + weighted(term, index, op["beta"])
    return total


def _fitted(x: Value, shape: Shape, target: Shape) -> tuple[Value, Any]:
    """A shortcut's source in the shape of its target, and the mask of the places that it reaches."""
    sample, spread = max(shape[2] // target[2], 1), max(target[2] // shape[2], 1)
    enlarged = (shape[0], *(-(-side // sample) * spread for side in shape[1:]))
    channels, height, width = map(min, enlarged, target)
    x = _enlarged(x, spread)[:, :channels, : height * sample : sample, : width * sample : sample]
    x = x.padded([0] * 4, [0, target[0] - channels, target[1] - height, target[2] - width])
    reached = np.zeros(target, bool)
    reached[:channels, :height:spread, :width:spread] = True
    return (x if spread == 1 else x * reached[0]), reached


def _reorg(op: Operands) -> Value:
    # ONNX's ops also make the position within a block the slow part of the channel number.
    (channels, height, width), stride = op["wide_shape"], op["stride"]
    if op["reverse"]:
        deep = op.x.reshape(-1, channels * stride**2, height // stride, width // stride)
        moved = deep.apply("DepthToSpace", blocksize=stride, mode="DCR")
    else:
        moved = op.x.reshape(-1, channels, height, width).apply("SpaceToDepth", blocksize=stride)
    return moved.reshape(-1, *op.output_shape)


def _softmax(op: Operands) -> Value:
    runs = op.x.reshape(-1, op["groups"], int(np.prod(op.shapes[0])) // op["groups"])
    return runs.graph.softmax(runs * (1 / op["temperature"])).reshape(-1, *op.output_shape)


OPS: dict[str, Callable[[Operands], Value]] = {
    "Convolution": _convolution,
    "Activate": lambda op: op.x,
    "NormalizeChannels": _normalize_channels,
    "Pool": _pool,
    "GlobalMean": lambda op: op.x.apply("GlobalAveragePool"),
    "ChannelMax": _channel_max,
    "Concat": lambda op: op.x.graph.concatenate(op.inputs, axis=1),
    "Slice": lambda op: op.x[:, op["begin"] : op["begin"] + op["channels"]],
    "Add": _add,
    "Multiply": lambda op: reduce(Value.__mul__, op.inputs),
    "Upsample": lambda op: _enlarged(op.x, op["stride"]) * op["scale"],
    "Reorg": _reorg,
    "Softmax": _softmax,
}


def translate(name: str, operands: Operands) -> Value:
    value = ACTIVATIONS[operands.attributes.get("activation", "linear")](OPS[name](operands))
    if name == "Convolution" and len(operands.inputs) > 1:
        return ACTIVATIONS[operands["final_activation"]](value + operands.inputs[1])
    return value
