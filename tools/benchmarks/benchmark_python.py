"""Measure what Python adds to a detection, and the rate at which it can take a folder of JPEGs to JSON.

    python tools/benchmarks/benchmark_python.py CFG WEIGHTS FOLDER [--real [--nvjpeg]]

By default the engine is replaced by a stand-in for a GPU, which returns recorded boxes and only waits. The
decoders are sixteen threads that decode a thumbnail and wait as long as the whole image takes. What is left
is the work under Python's lock, which no number of cores makes faster. With --real nothing is replaced.
"""

import argparse
import contextlib
import io
import itertools
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np
import simplejpeg

import duskdet
from duskdet import _core
from duskdet._cli import main as run_command
from duskdet._detections import Rows
from duskdet._image.loading import load_image
from duskdet._inference import devices

CORES = 16
GPU_BATCH = 32
ENGINE_SECONDS_PER_IMAGE = 50e-6
THUMBNAIL_STEP = 16
LARGE_IMAGES = 320
CALLS, RUNS = 5000, 3


class SimulatedEngine:
    description = "a stand-in"

    def __init__(self, rows: Rows, seconds_per_image: float) -> None:
        self._rows, self._seconds, self._device = rows, seconds_per_image, threading.Lock()

    def batch_size(self, width: int, height: int) -> int:
        return GPU_BATCH

    def take_overflow(self) -> None:
        return None

    def detect(self, images: Sequence[Any], **_: object) -> list[Rows]:
        if self._seconds:
            with self._device:
                time.sleep(self._seconds * len(images))
        return [self._rows] * len(images)


@contextlib.contextmanager
def simulated_gpu(rows: Rows, seconds_per_image: float) -> Iterator[None]:
    with (
        mock.patch.object(devices, "choose_gpu", return_value=0),
        mock.patch.object(_core, "Engine", return_value=SimulatedEngine(rows, seconds_per_image)),
        mock.patch.object(_core, "default_threads", lambda: CORES),
    ):
        yield


def median_seconds(call: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def report_overhead(args: argparse.Namespace, rows: Rows) -> None:
    image = np.zeros((480, 640, 3), np.uint8)
    with simulated_gpu(rows, 0):
        detector = duskdet.Detector(args.cfg, args.weights)
        calls: dict[str, Callable[[], object]] = {
            "Detector.detect(array)": lambda: detector.detect(image),
            "  and reading xyxy": lambda: detector.detect(image).xyxy,
            "  and a loop over the boxes": lambda: list(detector.detect(image)),
            "  and to_json()": lambda: detector.detect(image).to_json(),
            "duskdet.detect(array)": lambda: duskdet.detect(image, cfg=args.cfg, weights=args.weights),
        }
        for name, call in calls.items():
            print(f"{name:32}{median_seconds(call, CALLS) * 1e6:8.1f} µs of Python, {len(rows)} boxes")


def images_per_second(
    args: argparse.Namespace, folder: Path, count: int, flags: Sequence[str] = (), threads: int | None = None
) -> float:
    """The whole command but for loading the model, which the first run does."""
    detector = duskdet.Detector(args.cfg, args.weights, threads=threads)
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch("duskdet._cli.detection.load_detector", return_value=detector),
        contextlib.redirect_stderr(io.StringIO()) as messages,
    ):
        words = ["detect", args.cfg, args.weights, str(folder), "--json", f"{scratch}/found.json", *flags]
        if run_command(words):
            sys.exit(messages.getvalue())
        return count / median_seconds(lambda: run_command(words), RUNS)


def report_folder(args: argparse.Namespace, files: list[Path]) -> None:
    """The folder as it is, and some of its pictures enlarged to 1920x1080."""
    decoders: dict[str, list[str]] = {"CPU": [], "nvJPEG": ["--nvjpeg"]} if args.nvjpeg else {"CPU": []}
    with tempfile.TemporaryDirectory() as large:
        for index, file in enumerate(files[:LARGE_IMAGES]):
            enlarged = cv2.resize(load_image(file), (1920, 1080), interpolation=cv2.INTER_CUBIC)
            cv2.imwrite(f"{large}/{index}.jpg", enlarged)
        sets = {"folder": (args.folder, len(files)), "1080p": (Path(large), len(files[:LARGE_IMAGES]))}
        for name, decoder, threads in itertools.product(sets, decoders, (None, 2)):
            rate = images_per_second(args, *sets[name], decoders[decoder], threads)
            print(f"{name} to JSON, decoded by {decoder}, {threads or 'all'} threads: {rate:,.0f} images/s")


def report_ceiling(args: argparse.Namespace, files: list[Path], rows: Rows) -> None:
    decode, sample = simplejpeg.decode_jpeg, [file.read_bytes() for file in files[:100]]
    seconds = median_seconds(lambda: [decode(content) for content in sample], RUNS) / len(sample)
    thumbnails = [
        simplejpeg.encode_jpeg(decode(content)[::THUMBNAIL_STEP, ::THUMBNAIL_STEP].copy())
        for content in sample
    ]

    def decode_slowly(*arguments: Any, **options: Any) -> Any:
        time.sleep(seconds)
        return decode(*arguments, **options)

    with (
        tempfile.TemporaryDirectory() as folder,
        simulated_gpu(rows, ENGINE_SECONDS_PER_IMAGE),
        mock.patch.object(simplejpeg, "decode_jpeg", decode_slowly),
    ):
        for index in range(len(files)):
            Path(folder, f"{index}.jpg").write_bytes(thumbnails[index % len(thumbnails)])
        rate = images_per_second(args, Path(folder), len(files))
    print(
        f"{'folder to JSON, Python’s ceiling':32}{rate:8,.0f} images/s, {seconds * 1e3:.2f} ms to decode one"
    )


def report_start_up(args: argparse.Namespace, image: Path) -> None:
    command = [sys.executable, "-m", "duskdet", "detect", args.cfg, args.weights, str(image), "--json", "-"]
    seconds = median_seconds(lambda: subprocess.run(command, check=True, capture_output=True), RUNS)
    print(f"{'duskdet detect, start to end':32}{seconds:8.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cfg")
    parser.add_argument("weights")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--real", action="store_true", help="use the real engine and decoders")
    parser.add_argument("--nvjpeg", action="store_true", help="with --real: also decode on the GPU")
    args = parser.parse_args()
    files = sorted(args.folder.rglob("*.jpg"))
    if args.real:
        report_folder(args, files)
    else:
        found = duskdet.Detector(args.cfg, args.weights).detect_batch(files[:8])
        rows = max(found, key=len)._rows
        report_overhead(args, rows)
        report_ceiling(args, files, rows)
    report_start_up(args, files[0])


if __name__ == "__main__":
    main()
