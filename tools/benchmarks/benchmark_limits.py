"""Check that memory stays level in long use, and that cost grows no faster than the job.

    python tools/benchmarks/benchmark_limits.py memory CFG WEIGHTS IMAGE [--device D] [--size 64]
    python tools/benchmarks/benchmark_limits.py growth [--device D]

The exit status is 1 if memory grows, or if ten times the job takes over twenty times as long.
"""

import argparse
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import duskdet
from duskdet._cli import main as run_command
from duskdet._image.drawing import encode_image
from duskdet._image.loading import ImageLike, load_image
from duskdet._image.pixels import Pixels
from duskdet._inference.model import load_model

DETECTIONS, LOADS = 100_000, 1000
ALLOWED_GROWTH_MB, ALLOWED_SLOWING = 4, 20
CELL = 8
Job = Callable[[], object]


def megabytes_in_use(device: str) -> NDArray[np.float64]:
    """On the host, and on the whole GPU."""
    host = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20
    if device == "cpu":
        return np.array([host, 0.0])
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "-i", device[5:]]
    return np.array([host, float(subprocess.check_output(query))])


def memory_is_flat(name: str, job: Callable[[int], object], count: int, device: str) -> bool:
    readings = []
    for index in range(count):
        job(index)
        if (index + 1) % (count // 10) == 0:
            readings.append(megabytes_in_use(device))
    # The allocator's own holdings swing from one reading to the next, so compare the two halves' lowest.
    early, late = np.min(readings[:5], axis=0), np.min(readings[5:], axis=0)
    print(f"{count:>7,} {name:11}host {early[0]:.1f} -> {late[0]:.1f} MB", end=", ")
    print(f"GPU {early[1]:.0f} -> {late[1]:.0f} MB")
    return bool((late - early < ALLOWED_GROWTH_MB).all())


def check_memory(args: argparse.Namespace) -> bool:
    def load() -> duskdet.Detector:
        return duskdet.Detector(args.cfg, args.weights, device=args.device, size=args.size)

    detector, image = load(), load_image(args.image)[::4, ::4].copy()
    forms: list[ImageLike] = [image, image[:50], image[:, ::-1], encode_image(image, ".jpg")]

    def detect(index: int) -> None:
        detector.detect(forms[index % len(forms)], threshold=0.01).to_json()

    level = memory_is_flat("detections", detect, DETECTIONS, detector.device)
    return memory_is_flat("loads", lambda _: load().detect(image), LOADS, detector.device) and level


def write_model(folder: Path, side: int, layers: int = 0) -> tuple[Path, Path]:
    """A network that gives a box with the score 0.25 for each cell, overlapping its neighbours a little."""
    cfg, weights = folder / "model.cfg", folder / "model.weights"
    cfg.write_text(
        f"[net]\nwidth={side}\nheight={side}\nchannels=3\n"
        f"[convolutional]\nfilters=6\nsize={CELL}\nstride={CELL}\nactivation=linear\n"
        + "[convolutional]\nfilters=6\nsize=1\nactivation=leaky\n[shortcut]\nfrom=-2\n" * (layers // 2)
        + "[yolo]\nanchors=10,10\nnum=1\nclasses=1\n"
    )
    values = np.zeros(sum(load_model(cfg).layer_parameters()), "<f4")
    weights.write_bytes(np.array([0, 2, 0, 0, 0], "<i4").tobytes() + values.tobytes())
    return cfg, weights


def blank(side: int) -> Pixels:
    return np.zeros((side, side, 3), np.uint8)


def long_list(folder: Path, count: int, device: str) -> Job:
    cfg, weights = write_model(folder, CELL)
    (first := folder / "0.jpg").write_bytes(encode_image(blank(CELL), ".jpg"))
    for index in range(1, count):
        (folder / f"{index}.jpg").symlink_to(first)
    (folder / "list.txt").write_text("".join(f"{index}.jpg\n" for index in range(count)))
    (folder / "names").write_text("thing")
    words = [
        cfg,
        weights,
        folder / "list.txt",
        "--names",
        folder / "names",
        "--json",
        os.devnull,
        "--device",
        device,
    ]
    return lambda: run_command(["detect", *map(str, words)]) and sys.exit(1)


def many_boxes(folder: Path, count: int, device: str, *, drawn: bool = False) -> Job:
    cells = math.ceil(math.sqrt(count))
    detector, image = duskdet.Detector(*write_model(folder, cells * CELL), device=device), blank(cells * CELL)

    def job() -> None:
        found = detector.detect(image, threshold=0)
        if len(found) != cells**2:
            sys.exit(f"{len(found)} of {cells**2} boxes were reported")
        if drawn:
            found.to_json()
            found.draw(image)

    return job


def deep_cfg(folder: Path, count: int, device: str) -> Job:
    files = write_model(folder, 4 * CELL, count)
    return lambda: duskdet.Detector(*files, device=device).detect(blank(CELL))


def best_seconds(job: Job) -> float:
    times: list[float] = []
    while len(times) < 5 and sum(times) < 1:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def check_growth(args: argparse.Namespace) -> bool:
    jobs: list[tuple[str, int, Callable[[Path, int, str], Job]]] = [
        ("images in a list, to JSON", 100_000, long_list),
        ("boxes, to JSON and a picture", 3000, lambda *given: many_boxes(*given, drawn=True)),
        ("layers, loaded and run", 2000, deep_cfg),
        ("boxes of one class through NMS", 30_000, many_boxes),
    ]
    ratios = []
    for name, count, prepare in jobs:
        seconds = []
        for size in (count // 10, count):
            with tempfile.TemporaryDirectory() as folder:
                seconds.append(best_seconds(prepare(Path(folder), size, args.device)))
        ratios.append(seconds[1] / seconds[0])
        print(
            f"{count:>7,} {name:31}{seconds[1]:8.3f} s; a tenth {seconds[0]:7.4f} s; {ratios[-1]:5.1f} times"
        )
    return max(ratios) < ALLOWED_SLOWING


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    checks = parser.add_subparsers(required=True)
    memory, growth = checks.add_parser("memory"), checks.add_parser("growth")
    for name in ("cfg", "weights", "image"):
        memory.add_argument(name)
    memory.add_argument("--size", type=int, default=64, help="the network's input size; small is quick")
    for one, check in ((memory, check_memory), (growth, check_growth)):
        one.add_argument("--device", default="auto")
        one.set_defaults(check=check)
    args = parser.parse_args()
    return 0 if args.check(args) else 1


if __name__ == "__main__":
    sys.exit(main())
