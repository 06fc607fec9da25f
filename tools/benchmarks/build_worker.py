"""Times one build of duskdet for compare_builds.py. It uses only what every release so far has had.

It reads a case as a line of JSON, and answers once that is warm. Each further line asks for a turn of so many
seconds, and is answered with the median time of a call. An empty line ends the case.
"""

import contextlib
import json
import os
import statistics
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import duskdet
from duskdet import _core

WARM_UP_SECONDS, WARM_UP_CALLS = 0.2, 2


@dataclass(frozen=True)
class Case:
    label: str
    job: str
    device: str
    threads: int
    batch: int
    cfg: str
    weights: str
    source: str
    """An image as an .npy file, or for training a .data file."""


class EndOfCase(Exception):
    pass


def answer(value: object) -> None:
    print(json.dumps(value), flush=True)


class Stopwatch:
    """A job calls `lap` after each call. Between turns that blocks, so a training run can be paused too."""

    def __init__(self) -> None:
        self._laps: list[float] = []
        self._has_ended = False
        self._min_laps, self._last = WARM_UP_CALLS, time.perf_counter()
        self._end = self._last + WARM_UP_SECONDS

    def lap(self, seconds: float | None = None) -> None:
        """`seconds` replaces the time by the clock."""
        if self._has_ended:
            return  # Training on a GPU still reports the step that was under way.
        now = time.perf_counter()
        self._laps.append(seconds or now - self._last)
        if now >= self._end and len(self._laps) >= self._min_laps:
            # The first call of a turn finds cold caches and sleeping threads.
            answer(statistics.median(self._laps[1:] or self._laps))
            if not (request := sys.stdin.readline().strip()):
                self._has_ended = True
                raise EndOfCase
            self._laps, self._min_laps, self._end = [], 1, time.perf_counter() + float(request)
        self._last = time.perf_counter()


def forward(case: Case, threads: int | None) -> None:
    model = _core.Model(Path(case.cfg).read_text(errors="replace"), case.cfg)
    network = duskdet.Network(case.cfg, case.weights, device=case.device, threads=threads)
    x = np.random.default_rng(0).random((case.batch, model.channels, model.height, model.width), np.float32)
    stopwatch = Stopwatch()
    while True:
        network.forward(x)
        stopwatch.lap()


def graph(case: Case, threads: int | None) -> None:
    """The network alone, by the GPU's own clock."""
    model = _core.Model(Path(case.cfg).read_text(errors="replace"), case.cfg)
    engine = _core.Engine(model, os.fsencode(case.weights), gpu=0, precision="fp16")
    stopwatch = Stopwatch()
    while True:
        stopwatch.lap(
            engine.profile(case.batch, model.width, model.height, 20 if case.batch == 1 else 3).seconds
        )


def detect(case: Case, threads: int | None) -> None:
    detector = duskdet.Detector(case.cfg, case.weights, device=case.device, threads=threads)
    image, stopwatch = np.load(case.source), Stopwatch()
    while True:
        detector.detect(image)
        stopwatch.lap()


def train(case: Case, threads: int | None) -> None:
    stopwatch = Stopwatch()
    duskdet.train(
        case.source, case.cfg, device=case.device, threads=threads, on_step=lambda _: stopwatch.lap()
    )


JOBS = {job.__name__: job for job in (forward, graph, detect, train)}


def main() -> None:
    warnings.simplefilter("ignore", duskdet.DuskdetWarning)
    answer(str(Path(duskdet.__file__).resolve().parent))
    cores = sorted(os.sched_getaffinity(0))
    while line := sys.stdin.readline():
        case = Case(**json.loads(line))
        threads = case.threads if case.device == "cpu" else None
        # Both builds get the same cores, as those of a virtual machine are not alike.
        os.sched_setaffinity(0, cores[:threads])
        with contextlib.suppress(EndOfCase):
            JOBS[case.job](case, threads)
        answer(None)


if __name__ == "__main__":
    main()
