"""Small labelled sets for the tests of training and evaluation, and a way to run commands on them."""

import contextlib
import io
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

import duskdet
from duskdet._cli import main

SIDE = 48
SHAPE_NAMES = ["square", "disc"]
LONG_RUN = 20_000
"""Iterations: too many to finish before a test stops them, and few enough to end if it fails to."""
MODERN_RECIPE = {
    "optimizer": "adamw",
    "clip_norm": 1,
    "ema_alpha": 0.99,
    "ema_ramp": 10,
    "assignment": "aligned",
    "augment": "affine",
    "mosaic": 1,
    "augment_until": 110,
}
COMMAND = [sys.executable, "-m", "duskdet"]


@dataclass
class CommandResult:
    status: int
    out: str
    err: str


def command(*words):
    """Run `duskdet` in this process."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main([str(word) for word in words])
    return CommandResult(status, out.getvalue(), err.getvalue())


def child_environment():
    """Lets a child process import the same package from any folder."""
    folders = [str(Path(duskdet.__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, folders))}


def start(words, folder, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": child_environment()}
    return subprocess.Popen([str(word) for word in words], cwd=folder, **{**pipes, **options})


def write_list(folder, name, images, labels):
    """BGR images and their rows of class, cx, cy, w, h, as NAME/*.png and the list NAME.txt."""
    (folder / name).mkdir(parents=True, exist_ok=True)
    for number, (image, rows) in enumerate(zip(images, labels, strict=True)):
        cv2.imwrite(str(folder / name / f"{number}.png"), image)
        (folder / name / f"{number}.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    (folder / f"{name}.txt").write_text("".join(f"{name}/{number}.png\n" for number in range(len(images))))


def draw_shapes(rng):
    """A noisy picture with a red square in one half and a green disc in the other, and its labels."""
    image, rows = rng.integers(0, 70, (SIDE, SIDE, 3), np.uint8), []
    for half, class_id in enumerate(rng.permutation(2).tolist()):
        radius = int(rng.integers(6, 11))
        x = half * SIDE // 2 + int(rng.integers(radius, SIDE // 2 - radius))
        y = int(rng.integers(radius, SIDE - radius))
        if class_id == 0:
            image[y - radius : y + radius, x - radius : x + radius] = (40, 40, 230)
        else:
            cv2.circle(image, (x, y), radius, (40, 230, 40), -1)
        rows.append([class_id, x / SIDE, y / SIDE, 2 * radius / SIDE, 2 * radius / SIDE])
    return image, rows


def write_fit_source(folder, images=16, seed=0):
    """A YOLO export that states its split and its classes."""
    rng = np.random.default_rng(seed)
    for name, count in (("train", images), ("valid", 6)):
        write_list(folder, name, *zip(*(draw_shapes(rng) for _ in range(count)), strict=True))
        (folder / f"{name}.txt").unlink()
    (folder / "data.yaml").write_text(f"train: train\nval: valid\nnames: {SHAPE_NAMES}\n")
    return folder


def shapes_cfg(classes=2, head="", **net):
    settings = {"width": SIDE, "height": SIDE, "channels": 3, "batch": 8, "max_batches": 12}
    settings |= {"learning_rate": 0.005, "burn_in": 4, "policy": "sgdr", "saturation": 1.2, **net}
    body = "".join(
        f"[convolutional]\nfilters={filters}\nsize=3\nstride={stride}\npad=1\nbatch_normalize=1\n"
        "activation=leaky\n"
        for filters, stride in ((8, 2), (16, 2), (16, 2), (16, 1))
    )
    return (
        "[net]\n"
        + "".join(f"{key}={value}\n" for key, value in settings.items())
        + f"{body}[convolutional]\nfilters={5 + classes}\nsize=1\nactivation=linear\n"
        + f"[yolo]\n{head}\nclasses={classes}\nnum=1\nanchors=16,16\njitter=0.1\n"
    )


@dataclass
class ShapeSet:
    folder: Path
    data: Path
    cfg: Path

    @property
    def files(self):
        return self.data, self.cfg

    def saved(self, label, suffix=".weights"):
        return self.folder / "backup" / f"shapes_{label}{suffix}"


def write_shape_set(folder, images=12, data="", **net):
    """A folder that is ready to train on. `data` is further lines of the .data file."""
    rng = np.random.default_rng(0)
    for name, count in (("train", images), ("valid", 7)):
        write_list(folder, name, *zip(*(draw_shapes(rng) for _ in range(count)), strict=True))
    (folder / "shapes.names").write_text("\n".join(SHAPE_NAMES))
    (folder / "shapes.cfg").write_text(shapes_cfg(**net))
    (folder / "shapes.data").write_text(
        f"{data}\nclasses=2\ntrain=train.txt\nvalid=valid.txt\nnames=shapes.names\nbackup={folder}/backup\n"
    )
    return ShapeSet(folder, folder / "shapes.data", folder / "shapes.cfg")
