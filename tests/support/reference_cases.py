"""Networks whose tensors and boxes were recorded from Darknet. Their weights and inputs come from a seed."""

import importlib.util
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

DATA = Path(os.environ.get("DUSKDET_TEST_DATA", Path(__file__).resolve().parents[3] / "shared"))


def files(pattern):
    """Parameters for a test over the test data's files. Without the data there is one, which skips."""
    found = sorted(DATA.glob(pattern))
    absent = pytest.param(None, marks=pytest.mark.skip(reason="no test data: set DUSKDET_TEST_DATA"))
    return [pytest.param(path, id=f"{path.parent.name}/{path.stem}") for path in found] or [absent]


def inference_cases():
    return files("reference/layers/*.cfg") + files("reference/zoo/*.cfg")


def recipe():
    spec = importlib.util.spec_from_file_location("recipe", DATA / "reference" / "recipe.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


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
    recipe().write_weights(weights, arrays["runs"], seed)
    return Case(cfg, weights, recipe().make_input(tuple(arrays["input_shape"]), seed), arrays)
