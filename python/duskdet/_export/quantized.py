"""int8 in ONNX's QDQ form: each rounding is a QuantizeLinear and a DequantizeLinear around float ops."""

from typing import Any

import numpy as np

from duskdet._export.graph import Value

ByteType = tuple[float, int]
"""A scale and a zero point."""


def rounded(x: Value, byte_type: ByteType) -> Value:
    scale, zero_point = x.graph.constant(byte_type[0], np.float32), x.graph.constant(byte_type[1], np.uint8)
    return x.apply("QuantizeLinear", scale, zero_point).apply("DequantizeLinear", scale, zero_point)


def convolution_operands(x: Value, filters: dict[str, Any]) -> tuple[Value, Value]:
    """The input and the weights of a quantised convolution."""
    if len(filters["factors"]):
        x = x * filters["factors"][:, None, None]
    if not filters["reads_bytes"]:
        x = rounded(x, filters["input"])
    graph, scales = x.graph, filters["scales"]
    weights, zeros = (
        graph.constant(filters["weights"], np.int8),
        graph.constant(np.zeros_like(scales), np.int8),
    )
    return x, weights.apply("DequantizeLinear", scales, zeros, axis=0)
