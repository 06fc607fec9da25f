"""What earlier releases wrote still opens, whole.

stored/version-N holds a training folder as `init` made it, with a run that was stopped after 5 of its 8
iterations, and the weights in which the unbroken run ended. N is the version of its `.resume` file. These
folders are never rewritten: a new version gets a new one.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import duskdet
from duskdet._training.resume_file import VERSION
from training_tools import stored_floats

STORED = Path(__file__).parents[1] / "stored"

pytestmark = pytest.mark.filterwarnings("error::duskdet.DuskdetWarning")


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_stopped_run_goes_on_as_if_unbroken(version, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / f"version-{version}", tmp_path / "moved"))
    history = Path("backup/shapes_history.csv")
    rows_before, steps = history.read_text().splitlines(), []
    last = Path("backup/shapes_last.weights")
    stopped, expected = stored_floats(last), stored_floats("unbroken.weights")

    duskdet.train("obj.data", "shapes.cfg", last, device="cpu", on_step=steps.append)

    assert [step.iteration for step in steps] == [6, 7, 8]
    assert history.read_text().splitlines()[:6] == rows_before
    # Processors round differently. Without the stored momentum and seed, the error would be far larger.
    error = stored_floats(last) - expected
    assert np.abs(error).max() < 1e-3 * np.abs(expected - stopped).max()
