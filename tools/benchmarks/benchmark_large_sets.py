"""Time the check, a training step and the mAP on very large sets, each also at a tenth of the size.

  python tools/benchmarks/benchmark_large_sets.py

The images are tiny and generated, so that the times are those of the bookkeeping and not of a network. They
are processor time over all threads, which other programs disturb least.
"""

import argparse
import contextlib
import io
import tempfile
import time
import warnings
from pathlib import Path

import cv2
import numpy as np

import duskdet
from duskdet._cli import main as run_command

STEPS = 20
CFG = f"""[net]
width=512
height=512
channels=3
batch=4
max_batches={STEPS}
learning_rate=1e-6
[convolutional]
filters=6
size=8
stride=8
activation=linear
[yolo]
classes=1
anchors=8,8
max=3000
"""


def write_set(folder: Path, images: int, boxes: int) -> tuple[Path, Path]:
    rng = np.random.default_rng(0)
    picture = cv2.imencode(".jpg", rng.integers(0, 256, (32, 32, 3), np.uint8))[1].tobytes()
    for number in range(images):
        (folder / f"{number}.jpg").write_bytes(picture)
        centres = rng.uniform(0.01, 0.99, (boxes, 2)).tolist()
        (folder / f"{number}.txt").write_text("".join(f"0 {x:f} {y:f} 0.016 0.016\n" for x, y in centres))
    for name, count in (("train", images), ("valid", 4)):
        (folder / f"{name}.txt").write_text("".join(f"{number}.jpg\n" for number in range(count)))
    (folder / "set.names").write_text("speck\n")
    (folder / "set.data").write_text(f"train=train.txt\nvalid=valid.txt\nnames=set.names\nbackup={folder}\n")
    (folder / "set.cfg").write_text(CFG)
    return folder / "set.data", folder / "set.cfg"


def measure(images: int, boxes: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        data, cfg = write_set(Path(folder), images, boxes)
        began = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()) as report:
            if run_command(["check", str(data), str(cfg)]) != 0:
                raise SystemExit(report.getvalue())
        checking = time.process_time() - began
        clock: list[float] = []
        run = duskdet.train(
            data, cfg, device="cpu", threads=1, on_step=lambda _: clock.append(time.process_time())
        )
        began = time.process_time()
        scored = duskdet.evaluate(data, cfg, run.weights, device="cpu").images
        scoring = (time.process_time() - began) / scored
    step = np.median(np.diff(clock))
    return f"{images:7,}  {boxes:10,}  {checking:8.2f}  {step * 1e3:8.1f}  {scoring * 1e3:16.1f}"


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    warnings.simplefilter("ignore", duskdet.DuskdetWarning)
    print(" images  boxes each  check, s  step, ms  map, ms an image")
    for sizes in ((10_000, 1), (100_000, 1), (4, 300), (4, 3000)):
        print(measure(*sizes), flush=True)


if __name__ == "__main__":
    main()
