"""Score models in int8 and in fp32, after calibrating them on other images.

    python tools/benchmarks/benchmark_int8_accuracy.py WORK [MODEL ...] [--devices cpu cuda]

A MODEL is one of the names below, or a folder that `duskdet fit` made. WORK gets the calibrations, and FDDB
as a training folder. int8 is scored with the plain kernels, which run every quantised layer in integers, and
with those that the device takes by default.
The exit status is 0 if every target is met, and 1 if one is missed.
"""

import argparse
import os
import subprocess
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import duskdet
from benchmark_models import DATA
from duskdet._models.catalog import BUILT_IN
from targets import Target, exit_status, print_table

ALLOWED_LOSS = {"yolov4-tiny-face": 0.5, "face": 0.5, "yolov3-tiny": 1.0, "yolo-fastest-1.1": 1.5}
"""In points of mAP@0.5. A model of `fit` may lose as much as the first."""
ON_COCO = ("yolov3-tiny", "yolo-fastest-1.1")
DENSE = ("yolov4-tiny-face", "face", "yolov3-tiny")


@dataclass(frozen=True)
class Case:
    cfg: Path
    weights: Path
    calibration_images: Path
    scored_on: Path

    def score(self, kernels: str = "", calibration: Path | None = None, device: str = "cpu") -> float:
        precision = "int8" if calibration else "fp32"
        with mock.patch.dict(os.environ, DUSKDET_KERNELS=kernels):
            scores = duskdet.evaluate(
                self.scored_on,
                self.cfg,
                self.weights,
                device=device,
                precision=precision,
                calibration=calibration,
            )
        return 100 * scores.map50


def find_case(name: str, work: Path) -> Case:
    """The COCO sample is too small to give up any images, so its models are calibrated on FDDB's."""
    if name not in ALLOWED_LOSS:
        return Case(*(Path(name, file) for file in ("model.cfg", "model.weights", "train.txt", "obj.data")))
    fddb, folder = work / "fddb", DATA / "models" / name
    if not fddb.exists():
        command = [sys.executable, "-m", "duskdet", "init", "fddb", str(DATA / "data" / "fddb"), str(fddb)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    files = (
        (BUILT_IN.cfg, BUILT_IN.weights)
        if name == "face"
        else (folder / "model.cfg", folder / "model.weights")
    )
    scored_on = DATA / "data" / "coco-val" / "coco.data" if name in ON_COCO else fddb / "obj.data"
    return Case(*files, fddb / "train.txt", scored_on)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("models", nargs="*", default=list(ALLOWED_LOSS), help=", ".join(ALLOWED_LOSS))
    parser.add_argument("--devices", nargs="+", default=["cpu"], help="default: cpu")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "int8 is not worth it")

    rows, targets = [], []
    for name in args.models:
        case = find_case(name, args.work)
        target = args.work / f"{Path(name).name}.int8.json"
        result = duskdet.quantize(case.cfg, case.weights, case.calibration_images, target, device="cpu")
        print(f"{name}\n{result}", flush=True)
        fp32, *int8 = case.score(), case.score("reference", target)
        int8 += [case.score("", target, device) for device in args.devices]
        shares = f"{result.int8_share:.1%}", f"{result.agreement:.1%}"
        rows.append([name, *(f"{score:.2f}" for score in (fp32, *int8)), *shares])
        losses = [fp32 - score for score in int8]
        targets.append(Target(f"{name}: points lost", losses, max, high=ALLOWED_LOSS.get(name, 0.5)))
        if name in DENSE:
            targets.append(Target(f"{name}: share in int8", [result.int8_share], min, low=0.9))
    in_int8 = [f"int8, {kernels}" for kernels in ("plain", *args.devices)]
    print_table("mAP@0.5", ["Model", "fp32", *in_int8, "In int8", "Agreement"], rows)
    print_table("Targets", Target.HEADINGS, [target.row for target in targets])
    return exit_status(targets)


if __name__ == "__main__":
    sys.exit(main())
