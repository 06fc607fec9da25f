"""Times several engines on one model, in turns, so that the machine's swings hit them all alike."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np

from benchmark_models import BenchmarkModel, photograph
from duskdet import _core
from duskdet._inference.model import load_model

TURN_SECONDS = 0.15
REST_SECONDS = 0.03
"""For the threads of the engine before to stop spinning."""
TOLERANCE = {"fp32": 1e-3, "bf16": 0.15, "int8": 0.5}
"""Of a tensor's largest value. It shows that the same network ran; the tests judge accuracy."""

Limit = Literal["", "avx2", "avx512"]
"""The best of our instruction sets that an engine may use. Both keep it off AMX."""
ONEDNN_LIMITS = {"avx2": "AVX2", "avx512": "AVX512_CORE_VNNI"}


@dataclass(frozen=True)
class EngineSetup:
    engine: str
    threads: int
    precision: str = "fp32"
    limit: Limit = ""
    batch: int = 1

    def __str__(self) -> str:
        return (
            f"{self.engine} {self.precision} threads={self.threads} batch={self.batch} {self.limit}".strip()
        )


class Result(TypedDict):
    seconds: float
    """The median for one image."""
    load: float
    peak_bytes: int
    error: float


def processor_flags() -> set[str]:
    return set(Path("/proc/cpuinfo").read_text().split())


def prepare_files(model: BenchmarkModel, folder: Path, *, onnx: bool) -> dict[str, Any]:
    """The settings that all workers share."""
    image = photograph(model.channels)
    planes = np.ascontiguousarray(image[..., ::-1].transpose(2, 0, 1) / 255, np.float32)
    np.save(folder / "image.npy", image)
    np.save(folder / "input.npy", _core.resize(planes, model.width, model.height, False)[None])
    if onnx:
        from duskdet._export import export_onnx

        export_onnx(
            model.cfg, model.weights, folder / "model.onnx", size=(model.width, model.height), raw=True
        )
    return {
        "cfg": str(model.cfg),
        "weights": str(model.weights),
        "size": [model.width, model.height],
        # Seeded weights would give boxes by the hundred thousand.
        "threshold": 0.25 if model.trained else 1.0,
        "layers": load_model(model.cfg).default_outputs,
        "onnx": str(folder / "model.onnx"),
        "image": str(folder / "image.npy"),
        "input": str(folder / "input.npy"),
        "output": str(folder / "output.npz"),
    }


class Worker:
    def __init__(self, process: "subprocess.Popen[str]", name: str) -> None:
        self._process, self._name = process, name

    def send(self, line: str) -> None:
        print(line, file=self._process.stdin, flush=True)

    def answer(self) -> Any:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"{self._name} stopped: see its message above.")
        return json.loads(line)

    def take_turn(self) -> list[float]:
        time.sleep(REST_SECONDS)
        self.send(str(TURN_SECONDS))
        return list(self.answer())


@contextlib.contextmanager
def start_worker(setup: EngineSetup, files: dict[str, Any]) -> Iterator[Worker]:
    environment = dict(os.environ, OPENBLAS_NUM_THREADS="1")
    if setup.limit:
        environment |= {"DUSKDET_KERNELS": setup.limit, "ONEDNN_MAX_CPU_ISA": ONEDNN_LIMITS[setup.limit]}
    if setup.engine == "opencv" and "DUSKDET_OPENCV4" in environment:
        environment["PYTHONPATH"] = environment["DUSKDET_OPENCV4"]
    command = [
        sys.executable,
        str(Path(__file__).with_name("cpu_worker.py")),
        json.dumps(files | vars(setup)),
    ]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        yield Worker(process, str(setup))


def time_in_turns(setups: list[EngineSetup], files: dict[str, Any], rounds: int) -> dict[str, Result]:
    """Every setup's outputs must equal the first one's."""
    results: dict[str, Result] = {}
    expected: list[Any] = []
    with contextlib.ExitStack() as stack:
        workers = {}
        for setup in setups:
            workers[setup] = stack.enter_context(start_worker(setup, files))
            report = workers[setup].answer()
            with np.load(files["output"]) as arrays:
                outputs = list(arrays.values())
            expected = expected or outputs
            error = max(
                float(np.abs(a - b).max() / np.abs(b).max()) for a, b in zip(outputs, expected, strict=True)
            )
            if not error <= TOLERANCE[setup.precision]:
                raise SystemExit(f"{setup} is off by {error:.2g} on {files['cfg']}.")
            results[str(setup)] = Result(
                seconds=0, load=report["load"], peak_bytes=report["peak_bytes"], error=error
            )
        times: dict[EngineSetup, list[float]] = {setup: [] for setup in setups}
        for _ in range(rounds):
            for setup, worker in workers.items():
                times[setup] += worker.take_turn()
    for setup in setups:
        results[str(setup)]["seconds"] = statistics.median(times[setup]) / setup.batch
    return results
