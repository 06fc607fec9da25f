"""What a call costs beyond the network, by the wall clock, for images that are on the GPU already."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import duskdet
from benchmark_models import GPU_BASELINES, BenchmarkModel, find_model, photograph
from benchmark_python import median_seconds
from duskdet import _core
from gpu_network import REPEATS
from gpu_pipeline import CANDIDATES, threshold_for
from targets import print_table

BATCH, TURNS, REST_SECONDS = 32, 3, 0.1


def added_seconds(
    call: Callable[[], object], engine: _core.Engine, model: BenchmarkModel, batch: int
) -> float:
    """The card's clock follows its load, so the call and the network take turns, each after a rest."""
    repeats, added = REPEATS[batch] // 4, []
    for _ in range(TURNS):
        time.sleep(REST_SECONDS)
        whole = median_seconds(call, repeats)
        time.sleep(REST_SECONDS)
        added.append(whole - engine.profile(batch, model.width, model.height, repeats).seconds)
    return statistics.median(added)


def report_calls(scratch: Path) -> None:
    import torch

    rows = []
    for name in GPU_BASELINES:
        model = find_model(name, scratch)
        detector = duskdet.Detector(model.cfg, model.weights, device="cuda", precision="fp16")
        image = np.asarray(cv2.resize(photograph(), (model.width, model.height)), np.uint8)
        threshold, _ = threshold_for(detector, image)
        stack: Any = torch.from_numpy(image).cuda().repeat(BATCH, 1, 1, 1)
        engine = detector._loaded.engine
        for label, level in ("None", 1.0), (str(CANDIDATES), threshold):
            calls: list[tuple[int, Callable[[], object]]] = [
                (1, partial(detector.detect, stack[0], threshold=level)),
                (BATCH, partial(detector.detect_batch, stack, threshold=level)),
                (BATCH, partial(detector.detect_batch, list(stack), threshold=level)),
            ]
            cells = [f"{1e6 * added_seconds(call, engine, model, batch):.0f}" for batch, call in calls]
            rows.append([model.label, label, *cells])
    header = ["Model", "Candidates in an image", "detect", f"A stack of {BATCH}", f"A list of {BATCH}"]
    print_table("Microseconds that a call adds to the network", header, rows)


def report_nms() -> None:
    """The built-in model at a threshold of 0 hands every slot to NMS."""
    image = np.random.default_rng(0).integers(0, 256, (640, 640, 3), np.uint8)
    settings = 0.45, 0.1, 0.01, 0.0001
    rows = []
    for side in (640, 1280, 2560):
        detect = partial(duskdet.Detector(device="cuda", size=side).detect, image, threshold=0)
        times = [median_seconds(partial(detect, nms=nms), 5) for nms in settings]
        rows.append([str(len(detect(nms=0))), *(f"{1e3 * seconds:.1f}" for seconds in times)])
    print_table("Milliseconds for a call", ["Candidates", *(f"nms={nms}" for nms in settings)], rows)
