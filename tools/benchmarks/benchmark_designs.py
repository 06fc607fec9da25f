"""Time the networks of `fit` beside yolov4-tiny, all with seeded weights and one input size.

    python tools/benchmarks/benchmark_designs.py --device cuda [--size 416] [--classes 3]

The networks take turns, and each figure is the median of its turns. Inference is the network alone. The exit
status is 1 if the default design is slower in it than yolov4-tiny.
"""

import argparse
import math
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmark_models import find_model
from duskdet import _core
from duskdet._fit.backbones import NONE
from duskdet._fit.designs import DESIGNS
from duskdet._fit.networks import load_network
from duskdet._fit.profile import DataProfile
from duskdet._fit.schedule import MIN_ITERATIONS, USUAL_BATCH, Schedule
from duskdet._inference.devices import choose_gpu
from duskdet._inference.model import load_model
from duskdet._training.trainer import open_trainer
from targets import Target, exit_status, print_table

DEFAULT, PEER = "nano", "yolov4-tiny"
BATCHES = {"cpu": (1,), "cuda": (1, 32)}
CPU_THREADS, TURNS, REPEATS = 2, 5, 10


def write_cfg(name: str, side: int, classes: int, folder: Path) -> Path:
    """As `fit` writes it, for a set of random boxes."""
    rng = np.random.default_rng(0)
    boxes = np.column_stack([np.arange(500) % classes, rng.uniform(0.1, 0.6, (500, 4))])
    profile = DataProfile(classes, len(boxes), (side, side), boxes, 1)
    schedule = Schedule((side, side), USUAL_BATCH, MIN_ITERATIONS)
    (cfg := folder / f"{name}.cfg").write_text(load_network(name, NONE).cfg_text(profile, schedule), "utf-8")
    return cfg


def stopwatches(cfg: Path, device: str) -> list[Callable[[], float]]:
    """One for inference at each batch size, and one for a training step."""
    model, weights = load_model(cfg), find_model(str(cfg), cfg.parent / "seeded").weights
    gpu = choose_gpu(device)
    engine = _core.Engine(
        model, os.fsencode(weights), gpu=gpu, precision="fp32" if gpu < 0 else "fp16", threads=CPU_THREADS
    )

    def infer(batch: int) -> float:
        return engine.profile(batch, model.width, model.height, REPEATS).seconds

    trainer = open_trainer(model, None, device=device, precision="auto", seed=0, threads=CPU_THREADS)
    return [*(partial(infer, batch) for batch in BATCHES[device]), trainer.time_step]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=BATCHES, required=True)
    parser.add_argument("--size", type=int, default=416)
    parser.add_argument("--classes", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cfgs = {name: write_cfg(name, args.size, args.classes, Path(scratch)) for name in (*DESIGNS, PEER)}
        watches = {name: stopwatches(cfg, args.device) for name, cfg in cfgs.items()}
        models = {name: load_model(cfg) for name, cfg in cfgs.items()}
    turns = [{name: [watch() for watch in own] for name, own in watches.items()} for _ in range(TURNS)]
    times = {name: np.median([turn[name] for turn in turns], axis=0).tolist() for name in cfgs}
    batches = [f"Batch {batch}" for batch in BATCHES[args.device]]
    print_table(
        f"Milliseconds at {args.size}x{args.size}",
        ["Network", "Million weights", "GFLOPs", *batches, f"Training step of {USUAL_BATCH}"],
        (
            [
                name,
                f"{sum(model.layer_parameters()) / 1e6:.1f}",
                f"{math.fsum(model.layer_flops(args.size, args.size)) / 1e9:.1f}",
                *(f"{seconds * 1e3:.2f}" for seconds in times[name]),
            ]
            for name, model in models.items()
        ),
    )
    targets = [
        Target(f"{batch}: {DEFAULT}'s time over {PEER}'s", [own / peer], statistics.mean, high=1)
        for batch, own, peer in zip(batches, times[DEFAULT], times[PEER], strict=False)
    ]
    print_table("Targets", Target.HEADINGS, [target.row for target in targets])
    return exit_status(targets)


if __name__ == "__main__":
    sys.exit(main())
