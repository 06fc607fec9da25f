"""Show where the time of a training step goes, by kind of work and by layer.

  python tools/benchmarks/profile_training.py CFG [--device cuda] [--batch 16] [--size 416] [--jobs 40]

Each kernel is timed apart, on blank images. On a GPU that leaves out the packing of filters, and hides that
weight gradients run beside the other kernels. Whole steps, with their update, are then timed on noise.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from duskdet import _core
from duskdet._data.cfg_editor import NET, CfgEditor
from duskdet._training.trainer import open_trainer

IMAGES, BOXES_PER_IMAGE = 32, 8


def print_kinds(jobs: list[_core.JobProfile]) -> None:
    kinds: dict[str, list[float]] = defaultdict(list)
    for job in jobs:
        kinds[job.name] += job.seconds
        kinds["all"] += job.seconds
    print(f"{'ms':>9} {'share':>6} {'kernels':>7}  work")
    for name, seconds in sorted(kinds.items(), key=lambda kind: -sum(kind[1])):
        print(f"{1e3 * sum(seconds):9.3f} {sum(seconds) / sum(kinds['all']):6.1%} {len(seconds):7}  {name}")


def print_slowest(jobs: list[_core.JobProfile], count: int) -> None:
    print(f"\n{'µs':>9} {'layer':>6}  work, shapes, and the µs of each kernel")
    for job in sorted(jobs, key=lambda job: -sum(job.seconds))[:count]:
        kernels = " + ".join(f"{1e6 * seconds:.1f}" for seconds in job.seconds)
        print(f"{1e6 * sum(job.seconds):9.1f} {job.layer:6}  {job.name}, {job.shapes}: {kernels}")


def time_steps(trainer: _core.Trainer, model: _core.Model, seconds: float) -> float:
    """The seconds of a step, in the fastest of the rounds that fit the time."""
    random = np.random.default_rng(0)
    count = IMAGES * BOXES_PER_IMAGE
    places, sizes = random.uniform(0.2, 0.8, (count, 2)), random.uniform(0.05, 0.3, (count, 2))
    trainer.set_labels(IMAGES, np.column_stack([np.arange(count) % IMAGES, np.zeros(count), places, sizes]))
    for index in range(IMAGES):
        trainer.cache_image(index, random.integers(0, 256, (480, 640, model.channels), np.uint8))
    steps, times, end = 1 if trainer.borrows_images else 50, list[float](), time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(steps):
            trainer.step({})
        trainer.finish()
        times.append((time.perf_counter() - start) / steps)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cfg", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--size", type=int, help="the input's side (default: the cfg's)")
    parser.add_argument("--jobs", type=int, default=40, help="how many of the slowest to list")
    parser.add_argument("--seconds", type=float, default=2, help="for the whole steps")
    args = parser.parse_args()

    cfg = CfgEditor(args.cfg)
    cfg.set_keys({NET: {"batch": args.batch, "subdivisions": 1}})
    if args.size:
        cfg.set_size(args.size, args.size)
    trainer = open_trainer(
        cfg.model,
        None,
        device=args.device,
        precision=args.precision,
        seed=0,
        threads=args.threads,
        gpu_cache_bytes=-1,
    )
    print(
        f"{args.cfg.name}, {args.batch} images of {cfg.model.width}x{cfg.model.height}, {trainer.description}"
    )
    jobs = trainer.profile()
    print_kinds(jobs)
    print_slowest(jobs, args.jobs)
    print(f"\nA whole step takes {1e3 * time_steps(trainer, cfg.model, args.seconds):.3f} ms.")


if __name__ == "__main__":
    main()
