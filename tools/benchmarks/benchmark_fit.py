"""Run `duskdet fit` with its defaults on public data sets, and hold its accuracy and time to their targets.

    python tools/benchmarks/benchmark_fit.py --device cuda [--sets raccoon] [--seeds 3] [-- FIT_FLAG ...]

The sets are folders in `data` of the test data (DUSKDET_TEST_DATA). A time is that of the whole command. The
exit status is 1 if a target is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmark_models import DATA
from targets import Target, exit_status, print_table

LEAST_AP = {
    "cuda": {"raccoon": 61, "bccd": 62, "chess": 79},
    "cpu": {"raccoon": 50, "bccd": 55, "chess": 70},
}
LEAST_AP50 = {("cpu", "raccoon"): 90}
MOST_SECONDS = {"cuda": 30, "cpu": 600}
CPU_THREADS = 2


class Run(NamedTuple):
    ap: float
    ap50: float
    seconds: float


def run_fit(name: str, device: str, seed: int, flags: Sequence[str]) -> Run:
    words = ["--device", device, "--seed", str(seed), *flags]
    if device == "cpu":
        words += ["--threads", str(CPU_THREADS)]
    with tempfile.TemporaryDirectory() as scratch:
        out, began = Path(scratch, "out"), time.perf_counter()
        command = [sys.executable, "-m", "duskdet", "fit", str(DATA / "data" / name), str(out), *words]
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - began
        if done.returncode:
            raise SystemExit(done.stderr)
        scores = json.loads((out / "report.json").read_bytes())["coco"]
    run = Run(100 * scores["AP"], 100 * scores["AP50"], seconds)
    plan = next(line for line in done.stdout.splitlines() if line.startswith("Training for"))
    print(f"{name}, seed {seed}: AP {run.ap:.1f}, AP50 {run.ap50:.1f}, {seconds:.0f} s. {plan}", flush=True)
    return run


def targets_of(name: str, device: str, runs: Sequence[Run]) -> list[Target]:
    aps, ap50s, seconds = zip(*runs, strict=True)
    targets = [
        Target(f"{name}: mean AP", aps, statistics.mean, low=LEAST_AP[device][name]),
        Target(f"{name}: mean seconds", seconds, statistics.mean, high=MOST_SECONDS[device]),
    ]
    if least := LEAST_AP50.get((device, name)):
        targets.append(Target(f"{name}: mean AP50", ap50s, statistics.mean, low=least))
    return targets


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=LEAST_AP, required=True)
    parser.add_argument("--sets", nargs="+", choices=LEAST_AP["cpu"], default=list(LEAST_AP["cpu"]))
    parser.add_argument("--seeds", type=int, default=3, help="default: 3")
    parser.add_argument("flags", nargs="*", help="for `fit`, after --")
    args = parser.parse_args()
    targets = []
    for name in args.sets:
        runs = [run_fit(name, args.device, seed, args.flags) for seed in range(args.seeds)]
        targets += targets_of(name, args.device, runs)
    print_table("Targets", Target.HEADINGS, [target.row for target in targets])
    return exit_status(targets)


if __name__ == "__main__":
    sys.exit(main())
