"""The whole path on a GPU: latency from Python, start-up, memory, a folder of JPEGs, and 16-bit accuracy."""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from numpy.typing import NDArray

import duskdet
from benchmark_models import DATA, BenchmarkModel, find_model, photograph
from benchmark_python import median_seconds

CANDIDATES = 100


def threshold_for(detector: duskdet.Detector, image: NDArray[np.uint8]) -> tuple[float, int]:
    """A threshold that leaves about 100 candidates, and how many it leaves."""
    for threshold in np.arange(0.98, 0, -0.02):
        scores = detector.detect(image, threshold=threshold, nms=0).confidence
        if len(scores) > CANDIDATES:
            chosen = float(scores[CANDIDATES])
            return chosen, len(detector.detect(image, threshold=chosen, nms=0))
    raise SystemExit("the model finds too little to time")


def report_latency(scratch: Path) -> None:
    print("\ndetect(), from a 640x480 array on the host to boxes")
    image = photograph()
    for name in ("yolov4-tiny", "yolov4"):
        model = find_model(name, scratch)
        for tune in (False, True):
            with mock.patch.dict(os.environ, DUSKDET_CACHE=""):
                detector = duskdet.Detector(
                    model.cfg, model.weights, device="cuda", precision="fp16", tune=tune
                )
            threshold, count = threshold_for(detector, image)
            seconds = median_seconds(partial(detector.detect, image, threshold=threshold), 500)
            setting = f"{'tuned' if tune else 'untuned'}, threshold {threshold:.4f}, {count} candidates"
            print(f"  {model.label:20}{seconds * 1e3:7.3f} ms  {setting}", flush=True)


def measure_cold_start(model: BenchmarkModel, cache: str, tune: bool) -> tuple[float, int]:
    """Seconds and bytes of GPU memory from a bare CUDA context to the first boxes. Runs in a new process."""
    os.environ["DUSKDET_CACHE"] = cache
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    if (
        driver.cuInit(0)
        or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or driver.cuCtxSetCurrent(context)
    ):
        raise SystemExit("cannot make a CUDA context")

    def free_bytes() -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        if driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)):
            raise SystemExit("cannot read the GPU's memory")
        return free.value

    image, free_before, start = photograph(), free_bytes(), time.perf_counter()
    detector = duskdet.Detector(model.cfg, model.weights, device="cuda", precision="fp16", tune=tune)
    detector.detect(image, threshold=0.9)
    return time.perf_counter() - start, free_before - free_bytes()


def report_start(scratch: Path) -> None:
    model = find_model("yolov4", scratch)
    print(f"\nLoad to first boxes, {model.label}, beyond the CUDA context")
    with tempfile.TemporaryDirectory() as cache:
        for label, tune in (("empty cache", False), ("tuning", True), ("warm cache", False)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                seconds, memory = pool.submit(measure_cold_start, model, cache, tune).result()
            print(f"  {label:20}{seconds:7.2f} s {memory / 1e6:7.0f} MB", flush=True)


def files_of(name: str) -> tuple[Path, Path]:
    return DATA / "models" / name / "model.cfg", DATA / "models" / name / "model.weights"


def offers_nvjpeg() -> bool:
    try:
        duskdet.Detector(device="cuda").detect_batch([DATA / "data/photos/dog.jpg"], nvjpeg=True)
    except duskdet.Error as error:
        print(f"  {error}")
        return False
    return True


def report_folder() -> None:
    print("\nyolov4-tiny-face on FDDB", flush=True)
    tool = Path(__file__).with_name("benchmark_python.py")
    folder = DATA / "data/fddb/originalPics"
    flags = ["--real", "--nvjpeg"] if offers_nvjpeg() else ["--real"]
    subprocess.run([sys.executable, tool, *files_of("yolov4-tiny-face"), folder, *flags], check=True)


def report_accuracy() -> None:
    print(f"\n{'mAP@0.5, %':44}{'fp32':>8}{'fp16':>8}{'bf16':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        fddb = Path(scratch, "fddb")
        command = [sys.executable, "-m", "duskdet", "init", "fddb", str(DATA / "data/fddb"), str(fddb)]
        subprocess.run(command, check=True, capture_output=True)
        sets = {"coco-val": DATA / "data/coco-val/coco.data", "FDDB folds 9-10": next(fddb.glob("*.data"))}
        for name, images in (
            ("yolo-fastest-1.1", "coco-val"),
            ("yolov3-tiny", "coco-val"),
            ("yolov4-tiny-face", "FDDB folds 9-10"),
        ):
            cfg, weights = files_of(name)
            if not weights.exists():
                continue
            scores = [
                duskdet.evaluate(sets[images], cfg, weights, device="cuda", precision=precision).map50
                for precision in ("fp32", "fp16", "bf16")
            ]
            print(
                f"  {f'{name} on {images}':42}" + "".join(f"{100 * score:8.2f}" for score in scores),
                flush=True,
            )
