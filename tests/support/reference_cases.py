"""Networks whose tensors and boxes were recorded from Darknet. Their weights and inputs come from a seed."""

import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

RECORDED = Path(__file__).resolve().parents[1] / "recorded"
DATA = Path(os.environ.get("DUSKDET_TEST_DATA", RECORDED.parents[2] / "shared"))
_RECORDED_COUNTS = {"layers": 56, "training": 8}


def _parameters(paths):
    return [pytest.param(path, id=f"{path.parent.name}/{path.stem}") for path in paths]


def files(pattern):
    """Parameters for a test over files of DATA. Without that folder there is one, which skips."""
    absent = pytest.param(None, marks=pytest.mark.skip(reason="no test data: set DUSKDET_TEST_DATA"))
    return _parameters(sorted(DATA.glob(pattern))) or [absent]


def recorded(folder):
    """Parameters for a test over the repository's own cases. To lack one is an error, never a skip."""
    found, expected = sorted((RECORDED / folder).glob("*.cfg")), _RECORDED_COUNTS[folder]
    assert len(found) == expected, f"{RECORDED / folder} has {len(found)} cases, and should have {expected}"
    return _parameters(found)


def inference_cases():
    return recorded("layers") + files("reference/zoo/*.cfg")


def training_cases():
    own = recorded("training")
    names = {case.id for case in own}
    return own + [case for case in files("reference/training/*.cfg") if case.id not in names]


def write_weights(path, runs, seed):
    """A weights file of version 0.2.5. Each row of `runs` is a count of uniform values, and their bounds."""
    random = np.random.RandomState(seed)
    with path.open("wb") as file:
        file.write(struct.pack("<iiiq", 0, 2, 5, 0))
        for count, low, high in runs:
            random.uniform(low, high, int(count)).astype("<f4").tofile(file)


def make_input(shape, seed):
    """N×C×H×W values from 0 to 1: blocks of 8 pixels, with fine noise on top."""
    n, c, h, w = shape
    random = np.random.RandomState(seed + 1)
    coarse = random.uniform(0, 0.7, (n, c, -(-h // 8), -(-w // 8)))
    blocks = coarse.repeat(8, axis=2).repeat(8, axis=3)[..., :h, :w]
    return (blocks + random.uniform(0, 0.3, shape)).astype(np.float32)


def head_alone(cfg, head, x, head_input):
    """The cfg text of one head without its body, and an input of the size of `x` that gives it `head_input`.

    A pool that picks one pixel of each block stands in for the body.
    """
    section = re.split(r"(?m)^(?=\[)", cfg.read_text())[2 + head.layer]
    (height, width), (channels, rows, _) = x.shape[2:], head_input.shape[1:]
    stride = height // rows
    text = f"[net]\nwidth={width}\nheight={height}\nchannels={channels}\n[maxpool]\nsize=1\nstride={stride}\n"
    return text + section, head_input.repeat(stride, 2).repeat(stride, 3)


@dataclass
class Case:
    cfg: Path
    weights: Path
    x: np.ndarray
    arrays: dict

    @property
    def tensors(self):
        """{layer number: its recorded output}"""
        return {int(key[6:]): value for key, value in self.arrays.items() if key.startswith("layer_")}


def load_case(cfg, folder):
    """Rebuild a case, writing its weights into `folder`."""
    arrays = dict(np.load(cfg.with_suffix(".npz")))
    seed, weights = int(arrays["seed"]), folder / f"{cfg.stem}.weights"
    write_weights(weights, arrays["runs"], seed)
    return Case(cfg, weights, make_input(tuple(arrays["input_shape"]), seed), arrays)
