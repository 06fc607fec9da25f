"""Train a cfg from scratch on FDDB's folds 1-8, and report speed, memory and the scores on folds 9-10.

  python tools/recipes/train_on_fddb.py FDDB OUT cfg/tiny-yolo-face.cfg

It then runs `duskdet detector test`, with the cfg as it was trained, on the CPU and on each family of GPU
kernels. The exit status is 1 unless all find the same faces.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import duskdet
from duskdet._data.cfg_editor import CfgEditor

COMMAND = [sys.executable, "-m", "duskdet"]
THRESHOLD = 0.25
# In fp32 only the order of sums differs, which moves a score or an edge by far less.
TOLERANCE = 1e-3


def train_and_score(data: Path, cfg: Path, args: argparse.Namespace) -> Path:
    began = time.monotonic()
    run = duskdet.train(data, cfg, device=args.device, precision=args.precision)
    print(
        f"{run.images_per_second:,.0f} images/s, checkpoints included; {time.monotonic() - began:.1f} s from "
        f"the call to its return; at most {run.peak_bytes / 1e9:.2f} GB on the device",
        flush=True,
    )
    print(duskdet.evaluate(data, cfg, run.weights, metric="fddb", device=args.device), flush=True)
    return run.weights


def detector_test(files: list[Path], images: list[Path], kernels: str) -> NDArray[np.float64]:
    """Rows of image, score, cx, cy, w, h. Without `kernels`, on the CPU."""
    found = files[0].with_name(f"found-{kernels or 'cpu'}.json")
    flags = [
        "-dont_show",
        "-out",
        str(found),
        "--precision",
        "fp32",
        "--device",
        "cuda" if kernels else "cpu",
    ]
    outcome = subprocess.run(
        [*COMMAND, "detector", "test", *map(str, files), *flags],
        input=b"".join(os.fsencode(image) + b"\n" for image in images),
        capture_output=True,
        env={**os.environ, "DUSKDET_KERNELS": kernels},
    )
    if outcome.returncode != 0:
        raise SystemExit(outcome.stderr.decode(errors="replace"))
    rows = [
        [frame["frame_id"], one["confidence"], *one["relative_coordinates"].values()]
        for frame in json.loads(found.read_text())
        for one in frame["objects"]
    ]
    return np.array(rows).reshape(-1, 6)


def unmatched(rows: NDArray[np.float64], others: NDArray[np.float64]) -> int:
    """A score within the tolerance of the threshold may fall on either side."""
    clear = rows[rows[:, 1] > THRESHOLD + TOLERANCE]
    return int((abs(clear[:, None] - others).max(axis=2).min(axis=1, initial=1) > TOLERANCE).sum())


def compare_devices(files: list[Path], count: int) -> bool:
    folder = files[0].parent
    images = [folder / line for line in (folder / "valid.txt").read_text().splitlines()[:count]]
    on_cpu = detector_test(files, images, "")
    print(f"CPU: {len(on_cpu)} faces in {len(images)} images")
    families = ["own", "cudnn"] if duskdet.build_info()["cudnn"] else ["own"]
    agree = len(on_cpu) > 0
    for kernels in families if duskdet._core.survey_gpus().devices else []:
        on_gpu = detector_test(files, images, kernels)
        differences = unmatched(on_cpu, on_gpu) + unmatched(on_gpu, on_cpu)
        print(f"GPU, {kernels} kernels: {len(on_gpu)} faces, {differences} without a twin within {TOLERANCE}")
        agree &= differences == 0
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path, metavar="FDDB", help="holds FDDB-folds/ and originalPics/")
    parser.add_argument("out", type=Path, metavar="OUT", help="the training folder, made if it is not there")
    parser.add_argument("cfg", type=Path, metavar="CFG")
    parser.add_argument("--iterations", type=int, help="fit the schedule to this length (default: unchanged)")
    parser.add_argument("--weights", type=Path, help="do not train, and compare the devices on these")
    parser.add_argument("--compare", type=int, default=20, metavar="N", help="on N images; 0 to skip it")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    args = parser.parse_args()

    data, cfg = args.out.absolute() / "obj.data", args.cfg.absolute()
    if not data.exists():
        subprocess.run(
            [*COMMAND, "init", "fddb", args.source, args.out], check=True, stdout=subprocess.DEVNULL
        )
    if args.iterations:
        editor = CfgEditor(cfg)
        editor.set_schedule(args.iterations)
        cfg = data.with_name(f"{cfg.stem}-{args.iterations}.cfg")
        cfg.write_text(editor.text)
    weights = args.weights.absolute() if args.weights else train_and_score(data, cfg, args)
    return 0 if not args.compare or compare_devices([data, cfg, weights], args.compare) else 1


if __name__ == "__main__":
    sys.exit(main())
