"""Measure a 1080p H.264 clip on its way to JSON, beside bare decoding of the same clip.

    python tools/benchmarks/benchmark_video.py [CLIP] [--frames 600] [--device cpu] [--size 32]

Without CLIP, it pans over the sample photograph, with grain, at 30 frames a second and 8 Mbit/s. The model is
the built-in one at so small a size that it is not the bottleneck. The contestants take turns, and each figure
is the median of its runs.
"""

import argparse
import contextlib
import io
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

import duskdet
from duskdet._cli import main as run_command
from duskdet._image.loading import load_image
from duskdet._models.catalog import SAMPLE_PHOTO

WIDTH, HEIGHT, PAN = 1920, 1080, 300
TARGET = 0.9
BARE, ARRAYS, JSON = "PyAV, decoding alone", "PyAV, decoding to BGR arrays", "duskdet detect --json"


def make_clip(path: Path, frames: int) -> None:
    scene = cv2.resize(load_image(SAMPLE_PHOTO), (WIDTH + PAN, HEIGHT + PAN), interpolation=cv2.INTER_CUBIC)
    grain = np.random.default_rng(0).integers(0, 12, scene.shape, np.uint8)
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", 30, {"preset": "superfast", "b": "8M"})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt, codec.thread_type = WIDTH, HEIGHT, "yuv420p", "AUTO"
        for number in range(frames):
            pan, shift = abs(3 * number % (2 * PAN) - PAN), 37 * number % PAN
            picture = cv2.add(scene[pan:, pan:][:HEIGHT, :WIDTH], grain[shift:, shift:][:HEIGHT, :WIDTH])
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(picture, np.uint8), "bgr24")))
        output.mux(stream.encode(None))


def decode_with_pyav(clip: Path, *, to_arrays: bool) -> int:
    count, reformatter = 0, VideoReformatter()
    with av.open(clip) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for frame in container.decode(video=0):
            count += 1
            if to_arrays:
                reformatter.reformat(frame, format="bgr24").to_ndarray()
    return count


def decode_with_opencv(clip: Path) -> None:
    capture = cv2.VideoCapture(str(clip))
    while capture.read()[0]:
        pass


def detect(detector: duskdet.Detector, *words: object) -> None:
    """The whole command but for loading the model."""
    with (
        mock.patch("duskdet._cli.detection.load_detector", return_value=detector),
        contextlib.redirect_stderr(io.StringIO()) as messages,
    ):
        status = run_command(["detect", *map(str, words)])
    if status:
        sys.exit(messages.getvalue())


def report(contestants: dict[str, Callable[[], object]], frames: int, runs: int) -> dict[str, float]:
    wall: dict[str, list[float]] = {name: [] for name in contestants}
    cpu: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(runs):
        for name, run in contestants.items():
            start, cpu_start = time.perf_counter(), time.process_time()
            run()
            wall[name].append(time.perf_counter() - start)
            cpu[name].append(time.process_time() - cpu_start)
    rates = {name: frames / statistics.median(seconds) for name, seconds in wall.items()}
    for name, rate in rates.items():
        print(
            f"{name:36}{rate:8,.0f} frames/s{statistics.median(cpu[name]) / frames * 1e3:8.2f} ms of CPU each"
        )
    return rates


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", nargs="?", type=Path)
    parser.add_argument("--frames", type=int, default=600, help="of the clip that is made")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--size", type=int, default=32, help="the network's input")
    args = parser.parse_args()
    detector = duskdet.Detector(device=args.device, size=args.size)
    with tempfile.TemporaryDirectory() as scratch:
        clip = args.clip or Path(scratch, "clip.mp4")
        if args.clip is None:
            make_clip(clip, args.frames)
        to_json = [clip, "--json", Path(scratch, "found.json")]
        frames = decode_with_pyav(clip, to_arrays=False)
        print(f"{frames} frames, {detector}")
        detect(detector, *to_json)
        contestants: dict[str, Callable[[], object]] = {
            BARE: lambda: decode_with_pyav(clip, to_arrays=False),
            ARRAYS: lambda: decode_with_pyav(clip, to_arrays=True),
            "OpenCV, decoding to BGR arrays": lambda: decode_with_opencv(clip),
            JSON: lambda: detect(detector, *to_json),
            "Detector.stream, with whole frames": lambda: sum(1 for _ in detector.stream(clip)),
        }
        rates = report(contestants, frames, args.runs)
        report(
            {f"{JSON} --save": lambda: detect(detector, *to_json, "--save", Path(scratch, "out"))}, frames, 1
        )
    for peer in (BARE, ARRAYS):
        print(f"{rates[JSON] / rates[peer]:.0%} of the rate of {peer}")
    is_met = rates[JSON] >= TARGET * rates[BARE]
    print(f"The target, {TARGET:.0%} of the former, is {'met' if is_met else 'NOT met'}.")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
