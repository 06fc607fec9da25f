"""The network alone on a GPU: duskdet untuned and tuned, and PyTorch in a CUDA graph, eager and compiled."""

import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmark_models import GPU_BASELINES, BenchmarkModel
from duskdet import _core
from duskdet._inference.devices import engine_arguments
from duskdet._inference.model import load_model

REPEATS = {1: 200, 32: 20}
# Both fp16 outputs are compared with duskdet's fp32, by the norm of the difference over that of the tensor.
# Another network would be off by about 1. Single values say little: with seeded weights yolov7's logits pass
# 1,000, and rounding just its input to fp16 moves some of its outputs by 0.7.
MAX_PEER_ERROR, MAX_ERROR_RATIO = 0.1, 1.5
# What an H100 reaches in a large matrix product and a large copy.
PEAK_FLOPS, PEAK_BYTES = 798e12, 3.0e12


@dataclass
class Row:
    """Times are in seconds."""

    name: str
    label: str
    batch: int
    untuned: float = 0
    tuned: float = 0
    tuned_without_cudnn: float = 0
    eager: float = 0
    compiled: float = 0
    peer_error: float = 0
    own_error: float = 0


def load(model: BenchmarkModel, **options: Any) -> tuple[_core.Model, _core.Engine]:
    parsed = load_model(model.cfg)
    arguments: Any = {**engine_arguments("cuda", "fp16"), "cache_folder": b"", "kernels": "", **options}
    return parsed, _core.Engine(parsed, os.fsencode(model.weights), **arguments)


def noise(model: BenchmarkModel, batch: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).random(
        (batch, model.channels, model.height, model.width), dtype=np.float32
    )


def time_peer(
    model: BenchmarkModel, batch: int, at_best: bool, turn: AbstractContextManager[Any], all_compiled: Any
) -> tuple[float, float, list[NDArray[np.float32]]]:
    """Runs in a process of its own. The processes compile side by side, and use the GPU in turns."""
    import torch

    import torch_peer

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    try:
        eager, x = torch_peer.build(model), torch_peer.on_gpu(noise(model, batch))
        with turn:
            eager(x)
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        compiled = torch_peer.compiled(eager, at_best)
        with torch_peer.tuning_in_turns(turn):
            compiled(x)
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
    finally:
        all_compiled.wait()
    with turn:
        eager_seconds, _ = torch_peer.time_in_graph(eager, x, REPEATS[batch])
        seconds, outputs = torch_peer.time_in_graph(compiled, x, REPEATS[batch])
    return eager_seconds, seconds, [output[-1].numpy() for output in outputs]


def measure(
    models: list[BenchmarkModel], scratch: Path, *, peers: bool, peer_at_best: bool, profile: bool
) -> list[Row]:
    cases = [(model, Row(model.name, model.label, batch)) for batch in REPEATS for model in models]
    peer_outputs: list[list[NDArray[np.float32]]] = [[] for _ in cases]
    if peers:
        context = multiprocessing.get_context("spawn")
        with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
            shared = manager.RLock(), manager.Barrier(len(cases))
            futures = [
                pool.submit(time_peer, model, row.batch, peer_at_best, *shared) for model, row in cases
            ]
            for index, ((_, row), future) in enumerate(zip(cases, futures, strict=True)):
                row.eager, row.compiled, peer_outputs[index] = future.result()

    for (model, row), theirs in zip(cases, peer_outputs, strict=True):
        shape = row.batch, model.width, model.height, REPEATS[row.batch]
        tuning = {"tune": True, "cache_folder": os.fsencode(scratch / "cache")}
        row.untuned = load(model)[1].profile(*shape).seconds
        row.tuned_without_cudnn = load(model, kernels="own", **tuning)[1].profile(*shape).seconds
        parsed, engine = load(model, **tuning)
        timed = engine.profile(*shape)
        row.tuned = timed.seconds
        if theirs:
            x, layers = noise(model, row.batch), parsed.default_outputs
            exact = [y[0] for y in load(model, precision="fp32")[1].forward(x[-1:], layers)]
            row.peer_error = error_of(theirs, exact)
            row.own_error = error_of([y[-1] for y in engine.forward(x, layers)], exact)
        if profile:
            print_profile(row, timed)
    return [row for _, row in cases]


def error_of(outputs: list[NDArray[np.float32]], exact: list[NDArray[np.float32]]) -> float:
    return float(
        np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(outputs, exact, strict=True)])
    )


def print_profile(row: Row, profile: _core.Profile) -> None:
    print(f"\n{row.label}, batch {row.batch}\n{'layers':18}{'kernel':36}{'µs':>8}{'roofline':>10}")
    rooflines = [max(step.flops / PEAK_FLOPS, step.bytes / PEAK_BYTES) for step in profile.steps]
    for step, roofline in zip(profile.steps, rooflines, strict=True):
        layers = ",".join(map(str, step.layers))
        print(f"{layers:18}{step.kernel:36}{step.seconds * 1e6:8.1f}{roofline * 1e6:10.1f}")
    print(f"{'in one graph':54}{profile.seconds * 1e6:8.1f}{sum(rooflines) * 1e6:10.1f}", flush=True)


def print_table(rows: list[Row]) -> None:
    columns = "PyTorch | PyTorch, compiled | duskdet | duskdet, tuned | Tuned without cuDNN"
    print(f"\n| Model | Batch | {columns} | Speed-up | PyTorch's error | duskdet's error |")
    print("|---" * 10 + "|")
    for row in rows:
        times = (row.eager, row.compiled, row.untuned, row.tuned, row.tuned_without_cudnn)
        cells = [row.label, str(row.batch), *(f"{seconds * 1e3:.3f}" if seconds else "" for seconds in times)]
        compared = (
            [f"{row.compiled / row.tuned:.2f}×", f"{row.peer_error:.2%}", f"{row.own_error:.2%}"]
            if row.compiled
            else ["", "", ""]
        )
        print(f"| {' | '.join(cells + compared)} |")
    for batch in REPEATS:
        if base := [row for row in baselines(rows, batch) if row.compiled]:
            tuned = statistics.geometric_mean(row.compiled / row.tuned for row in base)
            untuned = statistics.geometric_mean(row.compiled / row.untuned for row in base)
            print(f"Batch {batch}, geometric mean of {len(base)}: {tuned:.2f}× tuned, {untuned:.2f}× untuned")


def check_outputs(rows: list[Row]) -> None:
    def agrees(row: Row) -> bool:
        return row.peer_error <= MAX_PEER_ERROR and row.own_error <= MAX_ERROR_RATIO * row.peer_error

    if wrong := [row.label for row in rows if not agrees(row)]:
        raise SystemExit(f"PyTorch's outputs disagree with ours on {', '.join(wrong)}")


def baselines(rows: list[Row], batch: int) -> list[Row]:
    return [row for row in rows if row.batch == batch and row.name in GPU_BASELINES]


def draw_chart(rows: list[Row], card: str, path: Path) -> None:
    from matplotlib.figure import Figure

    series = [
        ("PyTorch in a CUDA graph", "eager", "#c5c9d0"),
        ("with torch.compile", "compiled", "#8a919c"),
        ("duskdet, tuned", "tuned", "#e8710a"),
    ]
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, batch in zip(figure.subplots(1, 2, sharey=True), REPEATS, strict=True):
        shown = baselines(rows, batch)
        for place, (label, field, colour) in enumerate(series):
            speeds = [row.compiled / getattr(row, field) for row in shown]
            bars = axes.barh(
                np.arange(len(shown)) + 0.27 * (place - 1), speeds, 0.25, color=colour, label=label
            )
            axes.bar_label(
                bars, [f"{getattr(row, field) * 1e3:.3g} ms" for row in shown], padding=3, fontsize=8
            )
        axes.set_yticks(range(len(shown)), [row.label for row in shown])
        axes.set(
            title=f"Batch {batch}", xlabel="Speed, relative to torch.compile", ylim=(len(shown) - 0.5, -0.5)
        )
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(f"{card}, fp16, network only")
    figure.savefig(path, dpi=100)
