"""The built-in face model, its sample photograph, and the altered copies of its recipe."""

import importlib
import json
import re
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import duskdet
from duskdet._data.cfg_editor import find_cfg
from duskdet._inference.model import load_model
from duskdet._models.catalog import BUILT_IN, SAMPLE_PHOTO
from labelled_sets import command, start
from published_layouts import fddb_source

ROOT = Path(__file__).resolve().parents[2]
CFG, WEIGHTS = BUILT_IN.cfg, BUILT_IN.weights
EYES_AND_MOUTH = np.array([[203, 101], [247, 104], [223, 146]])


def assert_is_the_face(xyxy, shift=(0, 0)):
    near, far = np.reshape(xyxy, (2, 2)) - shift
    assert ((near < EYES_AND_MOUTH) & (far > EYES_AND_MOUTH)).all()
    assert (far - near < (120, 160)).all()


def test_detect_finds_the_one_face_of_the_sample(device):
    (face,) = duskdet.detect(SAMPLE_PHOTO, device=device)
    assert face.class_name == "face" and face.confidence > 0.9
    assert_is_the_face(face.xyxy)


def test_the_command_uses_the_sample_when_given_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = command("detect", "-dont_show")
    assert outcome.status == 0 and "NASA" in outcome.err and "face: " in outcome.out
    assert cv2.imread("predictions.jpg").shape == (512, 512, 3)
    (entry,) = json.loads(command("detect", "--json", "-").out)
    assert len(entry["detections"]) == 1


def test_a_grey_face_in_a_wide_picture_is_found_and_a_plain_picture_has_none():
    wide = np.zeros((720, 1280), np.uint8)
    assert len(duskdet.detect(wide)) == 0
    wide[100:612, 600:1112] = cv2.imread(str(SAMPLE_PHOTO), cv2.IMREAD_GRAYSCALE)
    (face,) = duskdet.detect(wide)
    assert_is_the_face(face.xyxy, shift=(600, 100))


def test_the_model_is_the_template_and_within_four_megabytes():
    assert WEIGHTS.stat().st_size <= 4_000_000
    assert load_model(CFG).layer_parameters() == load_model(find_cfg("face")).layer_parameters()


def test_the_model_meets_its_stated_rates_on_fddb(shared, tmp_path):
    assert command("init", "fddb", shared / "data/fddb", tmp_path / "fddb").status == 0
    scores = duskdet.evaluate(tmp_path / "fddb/obj.data", CFG, WEIGHTS, metric="fddb", device="cpu")
    page = (ROOT / "docs/face-model.md").read_text("utf-8")
    rates = [float(rate) for rate in re.search(r"\| Built-in \|(.*)\|", page)[1].split("|")]
    map50 = float(re.search(r"mAP@0\.5 is (\d+\.\d)", page)[1])
    # One face of the 1,035 may fall either way with another processor's rounding.
    assert [scores.roc.rate_at(count) for count in (20, 50, 200)] == pytest.approx(rates, abs=0.0015)
    assert 100 * scores.map50 == pytest.approx(map50, abs=0.1)


def test_the_recipe_of_the_manual_runs_and_ends_in_a_model(tmp_path, monkeypatch):
    """On ten small pictures, for two iterations."""
    monkeypatch.chdir(tmp_path)
    fddb_source()
    Path("source").rename("FDDB")
    page = (ROOT / "docs/face-model.md").read_text("utf-8")
    for script, *words in (line.split() for line in re.findall(r"^python ([^#\n]*)", page, re.M)):
        shortened = [*words, "--set", "max_batches=2", "batch=2", "width=64", "height=64", "--device", "cpu"]
        with start([sys.executable, ROOT / script, *shortened], tmp_path) as job:
            out, err = job.communicate(timeout=120)
        assert job.returncode == 0 and "mAP@0.5" in out, err
    assert duskdet.Detector("out/face.cfg", "out/face.weights", "out/face.names").names == ["face"]


def test_the_boxes_of_altered_copies_follow_their_ellipses(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools/recipes")
    variants = importlib.import_module("face_variants")
    image, ellipse = np.zeros((300, 400, 3), np.uint8), np.array([[70, 35, 1.2, 180, 140]])
    cv2.ellipse(image, ((180, 140), (140, 70), np.degrees(1.2)), (0, 0, 255), -1)
    monkeypatch.setattr(variants, "_degraded", lambda picture, *_: picture)
    for seed in range(20):
        view, (box,) = variants._view(
            image, ellipse, np.array([200.0, 150.0]), 0.8, (300, 200), np.random.default_rng(seed)
        )
        rows, columns = np.nonzero(view[:, :, 2].astype(int) - view[:, :, 0] > 127)
        assert box == pytest.approx([columns.min(), rows.min(), columns.max(), rows.max()], abs=1.5)
