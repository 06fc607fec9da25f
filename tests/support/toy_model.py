"""A detector whose answers can be worked out by hand: it finds the coloured cells of an 8×8 board."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

import duskdet

NAMES = ["red", "green", "blue"]
CELL, SIDE = 8, 64
# A cell filled with a class's colour gets that class with this score. A white cell gets all three.
LOGITS = np.array([3.0, 2.0, 1.0])
SCORES = 1 / (1 + np.exp(-LOGITS))


@dataclass
class ToyModel:
    cfg: Path
    weights: Path
    names: Path
    data: Path

    @property
    def files(self):
        return self.cfg, self.weights, self.names

    def load(self, **options):
        return duskdet.Detector(*self.files, **{"device": "cpu", **options})

    @property
    def darknet_arguments(self):
        return [str(self.data), str(self.cfg), str(self.weights)]


def write_model(folder, *, names=NAMES, anchor=CELL, net="", channels=3, head="[yolo]"):
    """Each box is a square of side `anchor` around the centre of its cell."""
    toy = ToyModel(*(folder / f"toy.{suffix}" for suffix in ("cfg", "weights", "names", "data")))
    toy.cfg.write_text(
        f"[net]\nwidth={SIDE}\nheight={SIDE}\nchannels={channels}\n{net}\n"
        f"[convolutional]\nfilters=8\nsize={CELL}\nstride={CELL}\nactivation=linear\n"
        f"{head}\nanchors={anchor},{anchor}\nnum=1\nclasses=3\n"
    )
    bias = np.array([0, 0, 0, 0, -20, -10, -10, -10])
    by_channel = np.vstack([np.zeros((4, 3)), np.full(3, 40), np.diag(10 + LOGITS)])[:, :channels]
    values = np.concatenate([bias, by_channel.repeat(CELL**2) / CELL**2])
    toy.weights.write_bytes(np.array([0, 2, 0, 0, 0], "<i4").tobytes() + values.astype("<f4").tobytes())
    toy.names.write_text("\n".join(names) + "\n", encoding="utf-8")
    toy.data.write_text("classes = 3\nnames = toy.names\n")
    return toy


def board(*cells, width=SIDE, height=SIDE):
    """A black BGR image with cells given as (colour, column, row); the colour is a name or "white"."""
    image = np.zeros((height, width, 3), np.uint8)
    for colour, column, row in cells:
        channels = slice(None) if colour == "white" else 2 - NAMES.index(colour)
        image[row * CELL : (row + 1) * CELL, column * CELL : (column + 1) * CELL, channels] = 255
    return image


def label(colour, column, row):
    """The row of a label file for one cell."""
    return [NAMES.index(colour), (column + 0.5) / 8, (row + 0.5) / 8, 1 / 8, 1 / 8]


def save_board(path, *cells, **size):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(board(*cells, **size)[:, :, ::-1]).save(path, quality=100, subsampling=0)
    return path


def cells_of(found):
    """`Detections` as the cells that `board` takes."""
    centres = (found.xyxy[:, :2] + found.xyxy[:, 2:]) / 2 // CELL
    return [(str(name), *map(int, centre)) for name, centre in zip(found.class_name, centres, strict=True)]
