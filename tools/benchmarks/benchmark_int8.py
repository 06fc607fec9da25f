"""Compare int8 on a CPU with our own fp32, and with OpenVINO's int8 as NNCF quantises it.

    pip install openvino nncf onnx
    python tools/benchmarks/benchmark_int8.py [MODEL ...] [--threads 2]

A processor with AMX is measured once more with both engines limited to AVX-512 VNNI.
The exit status is 0 if every target is met, 1 if one is missed, and 3 if one was not measured.
"""

import argparse
import importlib.util
import math
import os
import statistics
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import duskdet
from benchmark_models import CPU_BASELINES, DATA, BenchmarkModel, find_model
from cpu_comparison import EngineSetup, Limit, prepare_files, processor_flags, time_in_turns
from duskdet._inference.calibration import write_calibration
from duskdet._inference.engine import LoadedModel
from duskdet._inference.model import load_model
from duskdet._quantization.inputs import MIN_IMAGES, Inputs
from duskdet._quantization.ranges import calibrate
from targets import Target, exit_status, print_table

DEPTHWISE = "yolo-fastest-1.1"
Seconds = dict[str, dict[EngineSetup, float]]
"""By the model's name."""


def quantize_for_duskdet(model: BenchmarkModel, inputs: Inputs, target: Path) -> None:
    """Seeded weights give meaningless boxes, so no harm is measured, and all their layers are quantised."""
    if model.trained:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", duskdet.DuskdetWarning)
            duskdet.quantize(model.cfg, model.weights, inputs.images, target, device="cpu")
    else:
        engine = LoadedModel(model.cfg, model.weights, "cpu", "fp32").engine
        layers = calibrate(engine, inputs.model, model.weights, inputs.spread(2))
        write_calibration(target, layers, model.weights)


def quantize_for_openvino(onnx: str, inputs: Inputs, target: Path) -> None:
    # Both would otherwise report their usage over the network.
    os.environ["NNCF_CI"] = "1"
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import nncf
    import openvino

    quantized = nncf.quantize(
        openvino.Core().read_model(onnx),
        nncf.Dataset(list(inputs)),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(inputs),
    )
    openvino.save_model(quantized, target, compress_to_fp16=False)


def list_setups(threads: int, limits: list[Limit], with_openvino: bool) -> list[EngineSetup]:
    engines = ["duskdet", *["openvino"] * with_openvino]
    return [
        EngineSetup("duskdet", threads),
        *(EngineSetup(engine, threads, "int8", limit) for limit in limits for engine in engines),
    ]


def measure(
    model: BenchmarkModel, setups: list[EngineSetup], rounds: int, folder: Path
) -> dict[EngineSetup, float]:
    with_openvino = any(setup.engine == "openvino" for setup in setups)
    files = prepare_files(model, folder, onnx=with_openvino)
    files |= {"calibration": str(folder / f"{model.name}.json"), "nncf": str(folder / f"{model.name}.xml")}
    images = sorted((DATA / "data" / "coco-val" / "images").glob("*.jpg"))[:MIN_IMAGES]
    inputs = Inputs(list(images), load_model(model.cfg))
    quantize_for_duskdet(model, inputs, Path(files["calibration"]))
    if with_openvino:
        quantize_for_openvino(
            files["onnx"], inputs if model.trained else inputs.spread(2), Path(files["nncf"])
        )
    results = time_in_turns(setups, files, rounds)
    return {setup: results[str(setup)]["seconds"] for setup in setups}


def report(seconds: Seconds, threads: int, limit: Limit) -> list[Target]:
    """Prints the table for one limit of the instruction set."""
    fp32, int8 = EngineSetup("duskdet", threads), EngineSetup("duskdet", threads, "int8", limit)
    peer = EngineSetup("openvino", threads, "int8", limit)
    gains = {name: times[fp32] / times[int8] for name, times in seconds.items()}
    leads = {name: times.get(peer, math.nan) / times[int8] for name, times in seconds.items()}
    rows = [
        [
            name,
            *(f"{times.get(setup, math.nan) * 1e3:.2f}" for setup in (fp32, int8, peer)),
            f"{gains[name]:.2f}x",
            f"{leads[name]:.2f}x",
        ]
        for name, times in seconds.items()
    ]
    title = f"limited to {limit}" if limit else "unlimited"
    header = ["Model", "fp32", "int8", "OpenVINO int8", "Over fp32", "Over OpenVINO"]
    print_table(f"{threads} threads, {title}, ms", header, rows)

    def on_baselines(figures: dict[str, float], counts: Callable[[str], bool] = bool) -> list[float]:
        has_vnni = processor_flags() & {"avx512_vnni", "avx_vnni"}
        return [figures.get(name, math.nan) for name in CPU_BASELINES if has_vnni and counts(name)]

    mean = statistics.geometric_mean
    return [
        Target(f"{title}: mean lead over OpenVINO", on_baselines(leads), mean, low=1.15),
        Target(
            f"{title}: mean gain on the dense models", on_baselines(gains, DEPTHWISE.__ne__), mean, low=1.7
        ),
        Target(f"{title}: least gain", on_baselines(gains), min, low=1),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", default=CPU_BASELINES, help="names or cfg files")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="turns of each engine")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the quantised models there")
    args = parser.parse_args()

    limits: list[Limit] = ["", "avx512"] if "amx_int8" in processor_flags() else [""]
    setups = list_setups(args.threads, limits, all(map(importlib.util.find_spec, ("openvino", "nncf"))))
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        seconds = {
            name: measure(find_model(name, folder), setups, args.rounds, folder) for name in args.models
        }
    targets = [target for limit in limits for target in report(seconds, args.threads, limit)]
    print_table("Targets, on a processor with VNNI", Target.HEADINGS, [target.row for target in targets])
    return exit_status(targets)


if __name__ == "__main__":
    sys.exit(main())
