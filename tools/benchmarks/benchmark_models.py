"""The models that the benchmarks run, as cfg and weights files.

They come from the test data (the folder in DUSKDET_TEST_DATA, by default `../shared`). A model that has no
trained weights there gets seeded ones, which cost the same to run.
"""

import importlib.util
import math
import os
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from duskdet import _core
from duskdet._image.loading import load_image
from duskdet._image.pixels import Pixels
from duskdet._inference.model import load_model

DATA = Path(os.environ.get("DUSKDET_TEST_DATA", Path(__file__).resolve().parents[3] / "shared"))

CPU_BASELINES = ("yolo-fastest-1.1", "yolov3-tiny", "yolov4-tiny-face", "yolov3", "yolov4")
GPU_BASELINES = ("yolo-fastest-1.1", "yolov4-tiny", "yolov3", "yolov4", "yolov7")
WILD = {
    "slim-yolov3": "PengyiZhang+SlimYOLOv3+prune_0.5.cfg",
    "yolo-fastest-xl": "dog-qiuqiu+Yolo-Fastest+yolo-fastest-xl.cfg",
}
"""Cfgs as their owners saved them: a pruned one, whose channel counts are arbitrary, and a depthwise one."""
ODD_SIZE = "yolov3-tiny@736x288"
OTHERS = (*WILD, ODD_SIZE)


@dataclass(frozen=True)
class BenchmarkModel:
    name: str
    cfg: Path
    weights: Path
    width: int
    height: int
    channels: int
    trained: bool

    @property
    def label(self) -> str:
        size = self.width if self.width == self.height else f"{self.width}x{self.height}"
        return f"{self.name}, {size}"


def find_model(name: str, folder: Path) -> BenchmarkModel:
    """`name` is one from the lists above, any other in the test data, or the path of a cfg. "@WIDTHxHEIGHT"
    may follow it. Seeded weights are written to `folder`, unless they are there already."""
    name, _, size = name.partition("@")
    cfg = _find_cfg(name)
    model = load_model(cfg)
    width, height = map(int, size.split("x")) if size else (model.width, model.height)
    name = cfg.stem if name.endswith(".cfg") else name
    weights = cfg.with_suffix(".weights")
    trained = weights.exists()
    if not trained:
        weights = folder / f"{name}.weights"
        if not weights.exists():
            folder.mkdir(parents=True, exist_ok=True)
            draft = weights.with_suffix(f".{os.getpid()}")
            if cfg.with_suffix(".npz").exists():
                _write_recipe_weights(cfg.with_suffix(".npz"), draft)
            else:
                _write_seeded_weights(model, draft)
            draft.replace(weights)
    return BenchmarkModel(name, cfg, weights, width, height, model.channels, trained)


def photograph(channels: int = 3) -> Pixels:
    """640x480, BGR."""
    image = cv2.resize(load_image(DATA / "data" / "photos" / "dog.jpg"), (640, 480))
    return np.ascontiguousarray(image[..., :channels], np.uint8)


def _find_cfg(name: str) -> Path:
    places = (
        Path(name),
        DATA / "models" / name / "model.cfg",
        DATA / "reference" / "zoo" / f"{name}.cfg",
        DATA / "wild" / WILD.get(name, name),
    )
    for place in places:
        if place.is_file():
            return place
    raise SystemExit(f"there is no model '{name}' in {DATA}. Set DUSKDET_TEST_DATA, or give a cfg's path.")


def _write_recipe_weights(case: Path, target: Path) -> None:
    """The weights with which the reference case was recorded."""
    spec = importlib.util.spec_from_file_location("recipe", DATA / "reference" / "recipe.py")
    assert spec and spec.loader
    recipe = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(recipe)
    with np.load(case) as arrays:
        recipe.write_weights(target, arrays["runs"], int(arrays["seed"]))


def _write_seeded_weights(model: _core.Model, target: Path) -> None:
    """Filters that roughly keep the size of their input, so that values neither overflow nor vanish."""
    random = np.random.default_rng(0)
    shapes = model.layer_shapes(model.width, model.height)
    with target.open("wb") as file:
        file.write(_core.weights_header(seen=0))
        for index, count in enumerate(model.layer_parameters()):
            runs = [(count, 0.5, 1.0)]
            if model.layers[index].kind == "convolutional" and count:
                filters = shapes[index][0]
                runs = [(filters, -0.1, 0.1)]
                if model.sections[index + 1].flag("batch_normalize"):
                    runs += [(filters, 0.8, 1.2), (filters, -0.1, 0.1), (filters, 0.8, 1.2)]
                weights = count - filters * len(runs)
                bound = math.sqrt(3 * filters / weights)
                runs.append((weights, -bound, bound))
            for length, low, high in runs:
                random.uniform(low, high, length).astype("<f4").tofile(file)
