"""Models by name, fetched from a mirror on loopback."""

import hashlib
import io
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import duskdet
from duskdet._inference.model import load_model
from duskdet._models import catalog, download
from labelled_sets import command
from mirror import publish, serving
from toy_model import NAMES, board, cells_of, save_board

CFG, WEIGHTS, BACKBONE = "yolov4-tiny.cfg", "yolov4-tiny.weights", "yolov4-tiny.conv.29"
PAGE = b"<!DOCTYPE html>\n<html><body>Sign in to this network</body></html>"


@pytest.fixture
def empty_mirror(tmp_path, monkeypatch, in_scratch_folder):
    with serving(monkeypatch, tmp_path / "cache") as mirror:
        yield mirror


@pytest.fixture
def mirror(empty_mirror, toy, monkeypatch):
    publish(toy, empty_mirror, monkeypatch)
    return empty_mirror


def cached():
    return sorted(file.name for file in Path("cache/models").glob("*"))


def test_a_name_is_fetched_once_and_in_silence(mirror, capfd):
    for _ in range(2):
        detector = duskdet.Detector.load("yolov4-tiny", device="cpu")
        assert (detector.names, cells_of(detector.detect(board(("red", 1, 2))))) == (NAMES, [("red", 1, 2)])
    assert sorted(mirror.requests) == cached() == ["coco.names", CFG, WEIGHTS]
    assert capfd.readouterr() == ("", "")


def test_detect_takes_a_name(mirror):
    outcome = command("detect", "--model", "yolov3", save_board("a.png", ("blue", 1, 1)), "--json", "-")
    assert [found["class_name"] for found in json.loads(outcome.out)[0]["detections"]] == ["blue"]


def test_nothing_is_fetched_unless_a_published_name_asks_for_it(mirror, toy):
    assert duskdet.Detector.load("face").names == ["face"]
    listed = [line.split()[0] for line in command("download").out.splitlines()]
    assert listed == ["face", *catalog.MODELS, *catalog.BACKBONES]
    assert command("download", "face", "yolov4").status == 0
    assert duskdet.Detector.load("yolov4").names == ["face"]
    for path in (Path("yolov3"), "./yolov3"):
        with pytest.raises(duskdet.Error, match="yolov3 does not exist"):
            duskdet.Detector.load(path)
    with pytest.raises(duskdet.Error, match="does not exist"):
        duskdet.Detector(CFG, WEIGHTS)
    assert mirror.requests == []


@pytest.mark.parametrize("cache", ["cache", ""])
def test_download_makes_a_model_folder(cache, mirror, toy, monkeypatch):
    monkeypatch.setenv("DUSKDET_CACHE", cache)
    for _ in range(2):
        outcome = command("download", "yolov4-tiny", "new/model")
        assert outcome.out.split() == [f"new/model/model.{suffix}" for suffix in ("cfg", "weights", "names")]
    assert duskdet.Detector.load("new/model").names == NAMES
    assert command("download", BACKBONE, ".").status == 0
    assert Path(BACKBONE).read_bytes() == toy.weights.read_bytes()


def test_download_spares_a_folders_own_model(mirror):
    Path("model.weights").write_bytes(b"mine")
    outcome = command("download", "yolov4-tiny", ".")
    assert outcome.status != 0 and "model.weights is not yolov4-tiny's" in outcome.err
    assert [(file.name, file.read_bytes()) for file in Path().glob("model.*")] == [("model.weights", b"mine")]


def endless(request):
    request.answer(b"")
    while True:
        request.wfile.write(bytes(1 << 16))


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        (WEIGHTS, lambda _: None, "answers 404 Not Found"),
        (WEIGHTS, lambda _: PAGE, "it is a web page"),
        (CFG, lambda _: PAGE, "it is a web page"),
        (BACKBONE, lambda _: PAGE, "it is a web page"),
        (WEIGHTS, lambda _: b"", "it is an empty file"),
        (WEIGHTS, lambda _: b"Rate limit exceeded", "it is a text file, and not weights"),
        (CFG, lambda good: good.replace(b"64", b"96"), "its SHA-256 is not"),
        ("coco.names", lambda good: good[:-3], "its SHA-256 is not"),
        (WEIGHTS, lambda good: good[:-4], "it has 6,192 bytes, and the network needs 6,196"),
        (BACKBONE, lambda good: good + bytes(4), "it has 6,200 bytes"),
        (WEIGHTS, lambda good: good[:-4] + np.float32("nan").tobytes(), "holds NaN"),
        (WEIGHTS, lambda good: lambda request: request.answer(good[:999]), "it has 999 bytes"),
        (WEIGHTS, lambda good: lambda request: request.answer(good[:999], len(good)), "999 bytes"),
        (WEIGHTS, lambda _: lambda request: None, "the connection failed"),
        (WEIGHTS, lambda _: lambda request: time.sleep(2), "timed out"),
        (WEIGHTS, lambda good: lambda request: request.answer(good, "9, 9"), "is malformed"),
        (WEIGHTS, lambda _: endless, "it is longer than"),
    ],
)
def test_a_broken_download_is_explained_and_leaves_nothing(file, damage, message, mirror, monkeypatch):
    name, good = BACKBONE if file == BACKBONE else "yolov4-tiny", mirror.files[file]
    mirror.files[file] = damage(good)
    with monkeypatch.context() as patch:
        patch.setattr(download, "_TIMEOUT_SECONDS", 1 if message == "timed out" else 30)
        outcome = command("download", name)
    assert outcome.status == 1
    assert f"{mirror.url}/{file} could not be downloaded" in outcome.err and message in outcome.err
    assert set(cached()) <= {CFG, "coco.names"} - {file}
    mirror.files[file] = good
    assert command("download", name).status == 0


def test_files_put_in_the_cache_by_hand_are_checked(mirror):
    Path("cache/models").mkdir(parents=True)
    for name in (CFG, WEIGHTS, "coco.names"):
        Path("cache/models", name).write_bytes(mirror.files[name][: 500 if name == WEIGHTS else None])
    good = mirror.files.pop(WEIGHTS)
    with pytest.raises(duskdet.Error, match=r"404 .* will not do either: it has 500 bytes"):
        duskdet.Detector.load("yolov4-tiny")
    mirror.files[WEIGHTS] = good
    duskdet.Detector.load("yolov4-tiny")
    assert mirror.requests == [WEIGHTS, WEIGHTS]


def test_weights_that_end_in_zeros_are_no_download_and_elsewhere_a_warning(mirror, monkeypatch):
    good = catalog.BUILT_IN.weights.read_bytes()
    monkeypatch.setitem(catalog.BACKBONES, BACKBONE, catalog.BACKBONES[BACKBONE]._replace(size=len(good)))
    mirror.files[BACKBONE] = good[:-20_000] + bytes(20_000)
    assert "it ends in nothing but zeros" in command("download", BACKBONE).err
    assert cached() == []
    Path("cut.weights").write_bytes(mirror.files[BACKBONE])
    with pytest.warns(duskdet.DuskdetWarning, match="cut.weights ends in nothing but zeros"):
        duskdet.Detector(catalog.BUILT_IN.cfg, "cut.weights")
    mirror.files[BACKBONE] = good
    assert command("download", BACKBONE).status == 0


def test_a_folder_hides_a_name_only_if_it_holds_part_of_a_model(in_scratch_folder):
    Path("face").mkdir()
    save_board("face/a.png")
    assert command("detect", "--model", "face", "face").status == 0
    Path("face/mine.weights").touch()
    with pytest.raises(duskdet.Error, match="face is not a model folder"):
        duskdet.Detector.load("face")


def test_several_may_fetch_at_once(mirror, toy):
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(download.fetch_backbone, [BACKBONE] * 4))
    assert (path.read_bytes(), cached()) == (toy.weights.read_bytes(), [BACKBONE])


def test_a_terminal_gets_a_progress_bar(mirror, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    download.fetch_model("yolov3")
    assert terminal.getvalue() == ""
    download.fetch_backbone(BACKBONE, progress=True)
    assert f"{BACKBONE}:" in terminal.getvalue() and "6.20k" in terminal.getvalue()


def test_a_mirrors_password_is_not_shown(mirror, monkeypatch):
    monkeypatch.setenv("DUSKDET_MIRROR", mirror.url.replace("//", "//me:hunter2@") + "/absent/")
    outcome = command("download", "yolov4")
    assert "404" in outcome.err and "hunter2" not in outcome.err


@pytest.mark.parametrize(
    ("words", "environment", "message"),
    [
        ("download yolov5", {}, "The names are face, yolov4-tiny,"),
        ("detect --model yolov5 a.png", {}, "that have a name are face, yolov4-tiny,"),
        (f"detect --model {BACKBONE} a.png", {}, "is a backbone to train from"),
        ("download yolov4 toy.cfg", {}, "it is a file"),
        ("download yolov4", {"DUSKDET_MIRROR": "models"}, "must start with http"),
        ("download yolov4", {"DUSKDET_CACHE": ""}, "Set DUSKDET_CACHE"),
        ("download yolov4", {"DUSKDET_CACHE": "toy.cfg"}, "DUSKDET_CACHE names the cache"),
    ],
)
def test_mistakes_are_named(words, environment, message, mirror, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    outcome = command(*words.split())
    assert (outcome.status != 0, message in outcome.err, mirror.requests) == (True, True, []), outcome.err


def test_the_catalogue_agrees_with_the_published_cfgs(shared):
    def size_of(name, layers=None):
        return 20 + 4 * sum(load_model(shared / f"reference/zoo/{name}.cfg").layer_parameters()[:layers])

    for name, model in catalog.MODELS.items():
        cfg = shared / (
            "models/yolov3-tiny/model.cfg" if name == "yolov3-tiny" else f"reference/zoo/{name}.cfg"
        )
        assert (model.cfg.sha256, model.weights.size) == (
            hashlib.sha256(cfg.read_bytes()).hexdigest(),
            size_of(name),
        )
    for name, file in catalog.BACKBONES.items():
        model, _, layers = name.split(".")
        assert file.size == size_of(model, int(layers))


def test_the_real_yolov3_tiny_passes_the_checks(empty_mirror, shared):
    for file, suffix in zip(catalog.MODELS["yolov3-tiny"], ("cfg", "weights", "names"), strict=True):
        empty_mirror.files[file.name] = (shared / f"models/yolov3-tiny/model.{suffix}").read_bytes()
    assert "dog" in duskdet.Detector.load("yolov3-tiny").detect(shared / "data/photos/dog.jpg").class_name


def test_the_manual_lists_every_address():
    page = (Path(__file__).parents[2] / "docs/models.md").read_text("utf-8")
    files = {*catalog.BACKBONES.values(), *(file for model in catalog.MODELS.values() for file in model)}
    assert [file.url for file in files if f"({file.url})" not in page] == []
