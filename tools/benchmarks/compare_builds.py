"""Show that this build of duskdet is no slower than another: on the CPU, on a GPU, and in training.

    pip install --no-deps --target OLD PATH_OF_AN_OLDER_CHECKOUT
    python tools/benchmarks/compare_builds.py OLD [--only PART ...]

Each build has a process of its own. The two take short turns at each case, so that the machine's swings hit
both alike. A case's change is the median, over those pairs of turns, of the new time over the old. The exit
status is 1 if any case is slower by more than the tolerance. For the models, see benchmark_models.py.
"""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np

import duskdet
from benchmark_models import CPU_BASELINES, GPU_BASELINES, BenchmarkModel, find_model, photograph
from build_worker import Case
from cpu_comparison import REST_SECONDS, Worker
from duskdet import _core
from duskdet._inference.model import load_model

PARTS = ("cpu", "cpu-training", "gpu", "gpu-training")
TRAINED_MODELS = ("partial-yolo-fastest-conv109", "yolov4-tiny-face")
TRAINING_BATCH = {"cpu": 4, "cuda": 64}
TURN_SECONDS = 0.05
MIN_PAIRS = 7


def write_training_folder(model: BenchmarkModel, batch: int, folder: Path) -> tuple[Path, Path]:
    """The .data file and cfg of an endless run on one batch of pictures of FDDB's size."""
    folder.mkdir()
    picture = cv2.resize(photograph(), (450, 400))
    images = [folder / f"{number}.jpg" for number in range(batch)]
    for image in images:
        cv2.imwrite(str(image), picture)
        image.with_suffix(".txt").write_text("0 0.3 0.6 0.25 0.55\n0 0.75 0.2 0.3 0.15\n")
    classes = load_model(model.cfg).classes
    (folder / "train.txt").write_text("".join(f"{image}\n" for image in images))
    (folder / "obj.names").write_text("".join(f"class{number}\n" for number in range(classes)))
    data, cfg = folder / "obj.data", folder / "model.cfg"
    data.write_text(f"classes={classes}\ntrain={folder}/train.txt\nnames={folder}/obj.names\nbackup=backup\n")
    text = model.cfg.read_text(errors="replace")
    for key, value in {"batch": batch, "subdivisions": 1, "max_batches": 100_000, "random": 0}.items():
        text = re.sub(rf"(?m)^{key}\s*=.*", f"{key}={value}", text)
    cfg.write_text(text)
    return data, cfg


def list_cases(part: str, threads: int, scratch: Path) -> Iterator[Case]:
    device = "cuda" if part.startswith("gpu") else "cpu"

    def case(job: str, name: str, batch: int) -> Case:
        model = find_model(name, scratch)
        source, cfg = scratch / "image.npy", model.cfg
        if job == "train":
            source, cfg = write_training_folder(model, batch, scratch / f"{device}-{name}")
        label = f"{device} {job}: {model.label}, batch {batch}"
        return Case(label, job, device, threads, batch, str(cfg), str(model.weights), str(source))

    if part.endswith("training"):
        yield from (case("train", name, TRAINING_BATCH[device]) for name in TRAINED_MODELS)
        return
    if device == "cpu":
        yield from (case("forward", name, 1) for name in CPU_BASELINES)
    else:
        yield from (case("graph", name, batch) for batch in (1, 32) for name in GPU_BASELINES)
    yield from (case("detect", name, 1) for name in ("yolo-fastest-1.1", "yolov3-tiny"))


@contextlib.contextmanager
def start_worker(package: Path, folder: Path) -> Iterator[Worker]:
    folder.mkdir()
    environment = dict(os.environ, PYTHONPATH=str(package.parent), DUSKDET_CACHE="", OPENBLAS_NUM_THREADS="1")
    command = [sys.executable, str(Path(__file__).resolve().with_name("build_worker.py"))]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment, cwd=folder
    ) as process:
        worker = Worker(process, str(package))
        if (imported := Path(worker.answer())) != package:
            raise SystemExit(
                f"Python imports {imported} in the place of {package}. Is it an editable install?"
            )
        yield worker


def time_in_turns(case: Case, workers: Sequence[Worker], seconds: float) -> list[list[float]]:
    """For each worker, the time of one call in each of its turns."""
    for worker in workers:
        worker.send(json.dumps(asdict(case)))
    for worker in workers:
        worker.answer()
    times: list[list[float]] = [[] for _ in workers]
    order, end = list(zip(workers, times, strict=True)), time.perf_counter() + seconds
    while len(times[0]) < MIN_PAIRS or time.perf_counter() < end:
        for worker, own in order:
            time.sleep(REST_SECONDS)
            worker.send(str(TURN_SECONDS))
            own.append(worker.answer())
        order.reverse()
    for worker in workers:
        worker.send("")
    for worker in workers:
        worker.answer()
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("old", type=Path, help="the folder that holds the other build's package `duskdet`")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--matching", default="", metavar="TEXT", help="only cases whose label has this text")
    parser.add_argument("--threads", type=int, default=2, help="for the cases on the CPU (default: 2)")
    parser.add_argument("--seconds", type=float, default=2, help="for each case, at least (default: 2)")
    parser.add_argument("--tolerance", type=float, default=0.03, help="default: 0.03")
    args = parser.parse_args()
    packages = [args.old.resolve() / "duskdet", Path(duskdet.__file__).resolve().parent]
    if not any(packages[0].glob("_core*.so")):
        parser.error(f"{packages[0]} is not a built package")
    if any(part.startswith("gpu") for part in args.only) and not (survey := _core.survey_gpus()).devices:
        parser.error(f"no GPU ({survey.problem}). Pass --only cpu cpu-training")

    print(f"old: {packages[0]}\nnew: {packages[1]}\n")
    print(f"{'Case':62}{'old, ms':>10}{'new, ms':>10}{'change':>9}{'quartiles':>17}{'pairs':>7}")
    changes = []
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        scratch = Path(name)
        np.save(scratch / "image.npy", photograph())
        workers = [stack.enter_context(start_worker(one, scratch / str(k))) for k, one in enumerate(packages)]
        cases = [case for part in args.only for case in list_cases(part, args.threads, scratch)]
        for case in (case for case in cases if args.matching in case.label):
            old, new = time_in_turns(case, workers, args.seconds)
            low, change, high = statistics.quantiles([b / a - 1 for a, b in zip(old, new, strict=True)])
            changes.append(change)
            print(
                f"{case.label:62}{statistics.median(old) * 1e3:10.3f}{statistics.median(new) * 1e3:10.3f}"
                f"{change:+9.1%}{low:+9.1%}{high:+8.1%}{len(old):7}{'  SLOWER' * (change > args.tolerance)}",
                flush=True,
            )
    if not changes:
        parser.error(f"no case has '{args.matching}' in its label")
    slower = sum(change > args.tolerance for change in changes)
    print(f"\n{slower} of {len(changes)} cases are slower by more than {args.tolerance:.0%}.")
    return 1 if slower else 0


if __name__ == "__main__":
    sys.exit(main())
