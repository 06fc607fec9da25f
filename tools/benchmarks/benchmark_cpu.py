"""Compare CPU inference with OpenVINO, ONNX Runtime and OpenCV 4, and profile it against the peak.

    python tools/benchmarks/benchmark_cpu.py [MODEL ...] [--threads 2] [--map]

A peer that is not installed is left out. OpenCV 4 may lie in a folder of its own, named by DUSKDET_OPENCV4.
The exit status is 0 if every target is met, and 1 if one is missed. Otherwise it is 3: some target was not
measured, for lack of a peer, an instruction set or --map.
"""

import argparse
import importlib.util
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import duskdet
from benchmark_models import CPU_BASELINES, DATA, OTHERS, BenchmarkModel, find_model, photograph
from cpu_comparison import EngineSetup, prepare_files, processor_flags, time_in_turns
from cpu_worker import seconds_of
from duskdet import _core
from duskdet._inference.model import load_model
from targets import Target, exit_status, print_table

Record = dict[str, Any]
"""All that was measured on one model, as JSON holds it."""

PEERS = {"openvino": "OpenVINO", "onnxruntime": "ONNX Runtime", "opencv": "OpenCV 4"}
ONNX_PEERS = ("openvino", "onnxruntime")
BATCH, MANY_THREADS = 4, 16
MB = 2**20


def installed_peers() -> list[str]:
    has_opencv4 = "DUSKDET_OPENCV4" in os.environ or cv2.__version__.startswith("4.")
    return [peer for peer in ONNX_PEERS if importlib.util.find_spec(peer)] + ["opencv"] * has_opencv4


def has_bf16() -> bool:
    return "avx512_bf16" in processor_flags()


def list_setups(threads: int, peers: Sequence[str]) -> list[EngineSetup]:
    setups = [EngineSetup(engine, threads) for engine in ("duskdet", *peers)]
    both = [engine for engine in ("duskdet", "openvino") if engine in ("duskdet", *peers)]
    if has_bf16():
        setups += [EngineSetup(engine, threads, precision="bf16") for engine in both]
    if "avx512" in _core.usable_instruction_sets():
        setups += [EngineSetup(engine, threads, limit="avx2") for engine in both]
    if _core.default_threads() >= MANY_THREADS:
        setups += [EngineSetup(engine, MANY_THREADS) for engine in both]
    setups += [EngineSetup("duskdet", 1), EngineSetup("duskdet", threads, batch=BATCH)]
    return list(dict.fromkeys(setups))


def measure_peak(threads: int, folder: Path) -> float:
    """GFLOP/s."""
    tools, best = Path(__file__).parent, _core.usable_instruction_sets()[0]
    flags = {"avx512": ["-mavx512f"], "avx2": ["-mavx2", "-mfma"]}.get(best, [])
    build = [
        os.environ.get("CXX", "c++"),
        "-std=c++20",
        "-O2",
        "-ffp-contract=fast",
        "-pthread",
        *flags,
        f"-DDUSKDET_ISA={best}",
    ]
    subprocess.run(
        [*build, f"-I{tools.parents[1] / 'csrc'}", tools / "peak.cpp", "-o", folder / "peak"], check=True
    )
    return float(subprocess.check_output([folder / "peak", str(threads)]))


def detect_overhead(model: BenchmarkModel, threads: int) -> float:
    """The median of what `detect` takes beyond the network, in pairs of calls on one engine."""
    detector = duskdet.Detector(
        model.cfg, model.weights, device="cpu", threads=threads, size=(model.width, model.height)
    )
    engine, image = detector._loaded.engine, photograph(model.channels)
    x = np.zeros((1, model.channels, model.height, model.width), np.float32)
    layers = detector._loaded.model.default_outputs
    return statistics.median(
        seconds_of(lambda: detector.detect(image)) - seconds_of(lambda: engine.forward(x, layers))
        for _ in range(41)
    )


def measure(model: BenchmarkModel, args: argparse.Namespace, folder: Path) -> Record:
    files = prepare_files(model, folder, onnx=any(peer in ONNX_PEERS for peer in args.peers))
    results = time_in_turns(list_setups(args.threads, args.peers), files, args.rounds)
    engine = _core.Engine(load_model(model.cfg), os.fsencode(model.weights), threads=args.threads)
    profile = engine.profile(1, model.width, model.height, args.rounds)
    return {
        "label": model.label,
        "results": results,
        "steps": [[step.kernel, step.layers, step.seconds, step.flops, step.bytes] for step in profile.steps],
        "own_bytes": profile.weight_bytes + profile.arena_bytes,
        # Seeded weights give a meaningless number of boxes.
        "detect": detect_overhead(model, args.threads) if model.trained else None,
    }


def bf16_map_change(folder: Path) -> float:
    """The worst change on the COCO sample, in points. Without the instructions, they are emulated."""
    changes = []
    for name in ("yolo-fastest-1.1", "yolov3-tiny"):
        model, data = find_model(name, folder), next((DATA / "data" / "coco-val").glob("*.data"))
        scores = []
        for precision in ("fp32", "bf16"):
            os.environ["DUSKDET_KERNELS"] = "" if precision == "fp32" or has_bf16() else "portable"
            scores.append(
                100
                * duskdet.evaluate(data, model.cfg, model.weights, device="cpu", precision=precision).map50
            )
        print(f"{name}: mAP {scores[0]:.2f} in fp32, {scores[1]:.2f} in bf16")
        changes.append(abs(scores[1] - scores[0]))
    del os.environ["DUSKDET_KERNELS"]
    return max(changes)


def print_profile(record: Record, count: int) -> None:
    peak = record["peak"]
    total = sum(step[2] for step in record["steps"])
    slowest = sorted(record["steps"], key=lambda step: -step[2])[:count]
    rows = [
        [
            f"{layers[0]}-{layers[-1]}" if len(layers) > 1 else str(layers[0]),
            kernel,
            f"{seconds * 1e3:.3f}",
            f"{seconds / total:.1%}",
            f"{flops / seconds / 1e9:.0f}",
            f"{flops / seconds / 1e9 / peak:.0%}",
            f"{moved / seconds / 1e9:.1f}",
        ]
        for kernel, layers, seconds, flops, moved in sorted(slowest, key=lambda step: step[1])
    ]
    rate = sum(step[3] for step in record["steps"]) / total / 1e9
    rows.append(["all", "", f"{total * 1e3:.3f}", "100%", f"{rate:.0f}", f"{rate / peak:.0%}", ""])
    header = ["Layers", "Kernel", "ms", "Share", "GFLOP/s", "Of peak", "GB/s"]
    print_table(
        f"{record['label']}: the slowest steps. Rates count a direct convolution's arithmetic.", header, rows
    )


class Report:
    def __init__(self, records: dict[str, Record], threads: int) -> None:
        self._records, self._threads = records, threads
        self._baselines = [record for name, record in records.items() if name in CPU_BASELINES]

    def _figure(self, record: Record, engine: str, key: str = "seconds", **options: Any) -> float:
        """NaN for what was not measured."""
        result = record["results"].get(str(EngineSetup(engine, **{"threads": self._threads, **options})))
        return float(result[key]) if result else np.nan

    def _speedup(
        self, record: Record, peers: Sequence[str] = ONNX_PEERS, key: str = "seconds", **options: Any
    ) -> float:
        """The best peer's figure over ours."""
        best = np.fmin.reduce([self._figure(record, peer, key, **options) for peer in peers])
        return float(best / self._figure(record, "duskdet", key, **options))

    def _print_comparison(self, title: str, key: str, unit: float, **options: Any) -> None:
        first = next(iter(self._records.values()))
        peers = [peer for peer in PEERS if self._figure(first, peer, key, **options) > 0]
        if not self._figure(first, "duskdet", key, **options) > 0:
            return
        rows = [
            [
                record["label"],
                *(
                    _rounded(self._figure(record, engine, key, **options) / unit)
                    for engine in ("duskdet", *peers)
                ),
                "-" if np.isnan(lead := self._speedup(record, key=key, **options)) else f"{lead:.2f}x",
            ]
            for record in self._records.values()
        ]
        print_table(title, ["Model", "duskdet", *(PEERS[peer] for peer in peers), "Lead"], rows)

    def print_figures(self) -> None:
        self._print_comparison(f"fp32, {self._threads} threads, ms", "seconds", 1e-3)
        self._print_comparison("bf16, ms", "seconds", 1e-3, precision="bf16")
        self._print_comparison("Limited to AVX2, ms", "seconds", 1e-3, limit="avx2")
        self._print_comparison(f"{MANY_THREADS} threads, ms", "seconds", 1e-3, threads=MANY_THREADS)
        self._print_comparison("Load to first result, ms", "load", 1e-3)
        self._print_comparison("Peak memory of the process, MB", "peak_bytes", MB)
        settings: list[dict[str, int]] = [{"threads": 1}, {}, {"batch": BATCH}]
        rows = [
            [
                record["label"],
                *(
                    _rounded(self._figure(record, "duskdet", "seconds", **options) * 1e3)
                    for options in settings
                ),
                "" if record["detect"] is None else f"{record['detect'] * 1e3:+.2f}",
            ]
            for record in self._records.values()
        ]
        print_table(
            "duskdet, ms an image",
            ["Model", "1 thread", f"{self._threads} threads", f"Batch of {BATCH}", "detect() adds"],
            rows,
        )
        errors = [
            result["error"]
            for record in self._records.values()
            for name, result in record["results"].items()
            if "fp32" in name
        ]
        print(f"\nAll fp32 outputs agree with ours to {max(errors):.1g} of a tensor's largest value.")

    def check_targets(self) -> list[Target]:
        models, mean = self._baselines, statistics.geometric_mean

        def leads(peers: Sequence[str], **options: Any) -> list[float]:
            """Over the best of `peers`. NaN unless all of them were measured."""
            return [
                float(np.min([self._speedup(one, [peer], **options) for peer in peers])) for one in models
            ]

        fp32, avx2 = leads(ONNX_PEERS), "avx2" if "avx512" in _core.usable_instruction_sets() else ""
        bf16, has_amx = leads(["openvino"], precision="bf16"), "amx_bf16" in processor_flags()
        overheads = [record["detect"] * 1e3 for record in models if record["detect"] is not None]
        batches = [self._figure(one, "duskdet", batch=BATCH) / self._figure(one, "duskdet") for one in models]
        return [
            Target("fp32: mean lead over the faster of OpenVINO and ONNX Runtime", fp32, mean, low=1.4),
            Target("fp32: least lead", fp32, min, low=1),
            Target("fp32: least lead over OpenCV 4", leads(["opencv"]), min, low=1),
            Target("bf16: mean lead over OpenVINO", bf16, mean, low=1.25 if has_amx else 1.1),
            *[Target("bf16 on AMX: least lead over OpenVINO", bf16, min, low=1)] * has_amx,
            Target("AVX2: least lead over OpenVINO", leads(["openvino"], limit=avx2), min, low=1),
            Target("detect(): most ms beyond the network", overheads, max, high=0.6),
            Target("Load to first boxes: least lead", leads(ONNX_PEERS, key="load"), min, low=1),
            Target(
                "Peak memory: most share of the allowance", list(map(self._memory_share, models)), max, high=1
            ),
            Target(f"Batch of {BATCH}: most time an image over that of batch 1", batches, max, high=1),
        ]

    def _memory_share(self, record: Record) -> float:
        """The allowance is half of the lighter peer's peak, or else weights, arena and 60 MB."""
        peak = self._figure(record, "duskdet", "peak_bytes")
        return float(
            np.fmin(2 / self._speedup(record, key="peak_bytes"), peak / (record["own_bytes"] + 60 * MB))
        )


def _rounded(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "models",
        nargs="*",
        default=[*CPU_BASELINES, *OTHERS],
        help="names or cfg files, each with an optional @WIDTHxHEIGHT",
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=installed_peers())
    parser.add_argument("--rounds", type=int, default=5, help="turns of each engine")
    parser.add_argument("--steps", type=int, default=12, help="rows of each profile")
    parser.add_argument("--map", action="store_true", help="also compare bf16's accuracy with fp32's")
    parser.add_argument(
        "--results",
        type=Path,
        help="keep the figures in this JSON file, and measure only the models that it lacks",
    )
    args = parser.parse_args()

    kept = json.loads(args.results.read_text()) if args.results and args.results.exists() else {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        peak = measure_peak(args.threads, folder)
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [
            "This processor"
        ]
        kernels = _core.usable_instruction_sets()[0]
        print(f"{processor[0]}, {kernels}: at most {peak:.0f} GFLOP/s on {args.threads} threads", flush=True)
        for model in args.models:
            if model not in kept:
                kept[model] = measure(find_model(model, folder), args, folder) | {"peak": peak}
            if args.results:
                args.results.write_text(json.dumps(kept))
            if args.steps:
                print_profile(kept[model], args.steps)
        report = Report({model: kept[model] for model in args.models}, args.threads)
        report.print_figures()
        changes = [bf16_map_change(folder)] if args.map else []
    targets = [*report.check_targets(), Target("bf16: most change of mAP in points", changes, max, high=0.3)]
    print_table("Targets, on the baseline models", Target.HEADINGS, [target.row for target in targets])
    return exit_status(targets)


if __name__ == "__main__":
    sys.exit(main())
