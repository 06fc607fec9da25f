"""Writing a Darknet model as an ONNX file."""

import json
import math
import os
from collections.abc import Sequence
from typing import Any

import onnx

from duskdet import _core
from duskdet._errors import LimitError
from duskdet._export import heads as heads_module
from duskdet._export.graph import Graph, Value
from duskdet._export.ops import Operands, translate
from duskdet._export.quantized import rounded
from duskdet._inference.calibration import calibration_for_core, calibration_path
from duskdet._inference.model import load_model, weights_file
from duskdet._io.datafile import Names, class_names
from duskdet._io.files import AnyPath, as_path, write_file

FORMAT_VERSION = 1
"""Of the inputs, outputs and metadata that we write."""
# The first opset with Mish, and the file version of its time, so that older runtimes can read the file.
_OPSET, _IR_VERSION = 18, 8
_MAX_PARAMETERS = 2_100_000_000 // 4


def export_onnx(
    cfg: AnyPath,
    weights: AnyPath,
    target: AnyPath,
    *,
    names: Names | None = None,
    size: tuple[int, int] | None = None,
    batch: int | None = 1,
    raw: bool = False,
    layers: Sequence[int] | None = None,
    calibration: AnyPath | None = None,
) -> onnx.ModelProto:
    """Write `target`, and return what it holds. A `batch` of None is dynamic. A `calibration` makes it int8.

    The outputs are `boxes` and `scores`. With `raw`, or if the model has no head, they are `layer_<i>` for
    each of `layers`, by default those that feed the heads.
    """
    model = load_model(cfg)
    size = size or (model.width, model.height)
    if (parameters := sum(model.layer_parameters())) > _MAX_PARAMETERS:
        raise LimitError(
            f"{as_path(cfg)} has {parameters:,} parameters, and an ONNX file holds 2 GB at most."
        )
    metadata = _metadata(model, None if names is None else class_names(names, model.classes, as_path(cfg)))
    raw = raw or not model.heads
    wanted = [head.input_layer for head in model.heads]
    if raw:
        wanted = list(dict.fromkeys(layers or model.default_outputs))
    weights = weights_file(weights)
    path = None if calibration is None else calibration_path(weights, calibration)
    with calibration_for_core(path, as_path(cfg), weights) as quantized:
        nodes, output_nodes = _core.inference_graph(model, os.fsencode(weights), wanted, *size, quantized)

    graph = Graph()
    values = _translate_nodes(graph, nodes, model)
    tensors = [(values[node], nodes[node]["shape"]) for node in output_nodes]
    outputs: dict[str, tuple[Value, Sequence[int]]]
    if raw:
        outputs = {f"layer_{layer}": tensor for layer, tensor in zip(wanted, tensors, strict=True)}
    else:
        outputs = _decoded_outputs(graph, model, tensors, size)
        metadata |= _decoding_metadata(model)
    for name, (value, _) in outputs.items():
        graph.add("Identity", value, name=name)

    def declare(name: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [batch or "batch", *shape])

    declared = [declare(name, shape) for name, (_, shape) in outputs.items()]
    body = onnx.helper.make_graph(graph.nodes, "darknet", [declare("images", nodes[0]["shape"])], declared)
    opsets = [onnx.helper.make_opsetid("", _OPSET)]
    exported = onnx.helper.make_model(
        body, producer_name="duskdet", opset_imports=opsets, ir_version=_IR_VERSION
    )
    exported.graph.initializer.extend(graph.constants)
    onnx.helper.set_model_props(exported, {key: json.dumps(value) for key, value in metadata.items()})
    write_file(as_path(target, "the ONNX file"), exported.SerializeToString())
    return exported


def _translate_nodes(graph: Graph, nodes: list["_core.Node"], model: _core.Model) -> list[Value]:
    heads = {head.layer: head for head in model.heads}
    values = [Value(graph, "images")]
    for node in nodes[1:]:
        graph.scope = f"layer_{node['layer']}"
        inputs, shapes = [values[i] for i in node["inputs"]], [nodes[i]["shape"] for i in node["inputs"]]
        if node["op"] == "ActivateHead":
            values.append(heads_module.own_output(heads[node["layer"]], inputs[0], shapes[0]))
        else:
            values.append(translate(node["op"], Operands(inputs, shapes, node["shape"], node["attributes"])))
        if node["byte_type"]:
            values[-1] = rounded(values[-1], node["byte_type"])
    return values


def _decoded_outputs(
    graph: Graph, model: _core.Model, tensors: Sequence[tuple[Value, Sequence[int]]], size: tuple[int, int]
) -> dict[str, tuple[Value, Sequence[int]]]:
    boxes, scores, count = [], [], 0
    for head, (value, shape) in zip(model.heads, tensors, strict=True):
        graph.scope = f"layer_{head.layer}"
        slots = heads_module.decode(head, value, shape, size)
        boxes.append(slots.boxes)
        of_head = heads_module.scores(head, slots.confidence, slots.class_inputs)
        scores.append(of_head.padded([0, 0, 0], [0, 0, model.classes - head.classes]))
        count += head.slots * math.prod(head.grid(shape))
    return {
        "boxes": (graph.concatenate(boxes, axis=1), (count, 4)),
        "scores": (graph.concatenate(scores, axis=1), (count, model.classes)),
    }


def _metadata(model: _core.Model, names: list[str] | None) -> dict[str, Any]:
    preprocessing = {
        "layout": "NCHW",
        "channels": {1: "grey", 3: "RGB", 4: "RGBA"}.get(model.channels, "as trained"),
        "scale": 1 / 255,
        "resize": "letterbox" if model.letterbox else "stretch",
        "interpolation": "bilinear, corners aligned",
        **({"fill": 0.5} if model.letterbox else {}),
    }
    numbered = [str(index) for index in range(model.classes)]
    return {"duskdet_format": FORMAT_VERSION, "names": names or numbered, "preprocessing": preprocessing}


def _decoding_metadata(model: _core.Model) -> dict[str, Any]:
    nms = {
        "kind": model.nms_kind,
        **({"beta": round(model.nms_beta, 6)} if model.nms_kind == "distance" else {}),
    }
    return {"boxes": "cx, cy, w, h as fractions of the input; before NMS", "nms": nms}
