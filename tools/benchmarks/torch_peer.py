"""A Darknet model as PyTorch runs it fastest: fp16, channels last, with batch norm folded."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.nn import functional

from benchmark_models import BenchmarkModel
from duskdet import _core
from duskdet._inference.model import load_model

Tensor = torch.Tensor
Function = Callable[[Tensor], list[Tensor]]

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "leaky": lambda x: functional.leaky_relu(x, 0.1),
    "relu": functional.relu,
    "relu6": functional.relu6,
    "logistic": torch.sigmoid,
    "swish": functional.silu,
    "mish": functional.mish,
}


def on_gpu(values: Any) -> Tensor:
    tensor = torch.as_tensor(values).cuda().half()
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def _operation(op: str, a: dict[str, Any]) -> Callable[..., Tensor]:
    activation = ACTIVATIONS[a.get("activation", "linear")]
    if op == "Convolution":
        # Only parameters are frozen.
        weights, bias = (torch.nn.Parameter(on_gpu(a[name]), False) for name in ("weights", "bias"))
        settings = (a["stride"], a["pads"][:2], a["dilation"], a["groups"])
        return lambda x: activation(functional.conv2d(x, weights, bias, *settings))
    if op == "Pool" and a["kind"] == "max":
        top, left, bottom, right = a["pads"]
        size, stride = a["size"], a["stride"]
        if (top, left) == (bottom, right) or stride != (1, 1):
            return lambda x: functional.max_pool2d(x, size, stride, (top, left), ceil_mode=bottom > top)
        return lambda x: functional.max_pool2d(
            functional.pad(x, (left, right, top, bottom), value=-6e4), size, stride
        )
    if op == "Add" and a["weights"] is None:
        return lambda first, *others: activation(sum(others, first))
    if op == "Concat":
        return lambda *parts: torch.cat(parts, dim=1)
    if op == "Slice":
        begin, end = a["begin"], a["begin"] + a["channels"]
        return lambda x: x[:, begin:end]
    if op == "Upsample" and a["scale"] == 1:
        factor = a["stride"]
        return lambda x: functional.interpolate(x, scale_factor=factor)
    if op == "Activate":
        return activation
    raise SystemExit(f"the PyTorch peer has no {op} like this one")


def build(model: BenchmarkModel) -> Function:
    """From the input to the tensors that feed the heads."""
    parsed = load_model(model.cfg)
    nodes, outputs = _core.inference_graph(
        parsed, os.fsencode(model.weights), parsed.default_outputs, model.width, model.height
    )
    steps = [(_operation(node["op"], node["attributes"]), node["inputs"]) for node in nodes[1:]]
    last_reader = {source: number for number, (_, inputs) in enumerate(steps) for source in inputs}

    def run(x: Tensor) -> list[Tensor]:
        values = {0: x}
        for number, (operation, inputs) in enumerate(steps):
            values[number + 1] = operation(*[values[source] for source in inputs])
            for source in inputs:
                if last_reader[source] == number and source not in outputs:
                    values.pop(source, None)
        return [values[output] for output in outputs]

    return run


def compiled(function: Function, at_best: bool) -> Function:
    from torch._inductor import config

    config.freezing = at_best  # As an option of `compile`, it would come too late for the tracer.
    mode = "max-autotune-no-cudagraphs" if at_best else None  # The caller makes the graph.
    return torch.compile(function, fullgraph=True, dynamic=False, mode=mode)


@contextmanager
def tuning_in_turns(turn: AbstractContextManager[Any]) -> Iterator[None]:
    """The compiler chooses kernels by timing them, for which it needs the card to itself."""
    from torch._inductor.runtime.benchmarking import benchmarker

    timer = benchmarker.benchmark_gpu

    def time_in_turn(kernel: Callable[[], Any], *args: Any, **keywords: Any) -> Any:
        kernel()  # A first call may compile, which must not hold up the other processes.
        torch.cuda.synchronize()
        with turn:
            return timer(kernel, *args, **keywords)

    with mock.patch.object(benchmarker, "benchmark_gpu", time_in_turn):
        yield


def time_in_graph(function: Function, x: Tensor, repeats: int) -> tuple[float, list[Tensor]]:
    """The median seconds of a replay, timed as duskdet times its own graph, and the outputs."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = function(x)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]  # type: ignore[no-untyped-call]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    samples = sorted(marks[i].elapsed_time(marks[i + 1]) / 1e3 for i in range(repeats))
    return samples[repeats // 2], [output.float().cpu() for output in outputs]
