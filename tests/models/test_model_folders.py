"""A model folder stands for its cfg, weights and names."""

import json
from pathlib import Path

import pytest

import duskdet
from duskdet._models.folder import files_in
from labelled_sets import command
from toy_model import NAMES, board, cells_of, save_board


@pytest.fixture
def folder(toy):
    (folder := Path("my model")).mkdir()
    for source, target in zip(toy.files, files_in(folder), strict=True):
        target.write_bytes(source.read_bytes())
    return folder


def test_load_takes_the_detectors_keywords(folder):
    assert sorted(file.name for file in folder.iterdir()) == ["model.cfg", "model.names", "model.weights"]
    detector = duskdet.Detector.load(folder, device="cpu", size=(128, 64))
    assert (detector.names, detector.size) == (NAMES, (128, 64))
    assert cells_of(detector.detect(board(("green", 9, 2), width=128))) == [("green", 9, 2)]


def test_other_names_replace_the_folders_own(folder):
    (folder / "model.names").unlink()
    assert duskdet.Detector.load(f"{folder}/", names=["a", "b", "c"]).names == ["a", "b", "c"]
    with pytest.raises(duskdet.Error, match=r"model\.names does not exist"):
        duskdet.Detector.load(folder)


def test_detect(folder):
    outcome = command("detect", "--model", folder, save_board("a.png", ("blue", 1, 1)), "--json", "-")
    assert [found["class_name"] for found in json.loads(outcome.out)[0]["detections"]] == ["blue"]


def test_export_writes_what_the_three_files_give(folder, toy):
    pytest.importorskip("onnx")
    assert command("export", toy.cfg, toy.weights, "files.onnx", "--names", toy.names).status == 0
    for _ in range(2):
        assert command("export", "--model", folder, "folder.onnx").status == 0
    assert Path("folder.onnx").read_bytes() == Path("files.onnx").read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["detect", "--model", ".", "a.png"], "it has no model.cfg and no model.weights"),
        (["detect", "--model", "my modle", "a.png"], "Did you mean my model?"),
        (["detect", "--model", "toy.weights", "a.png"], "toy.weights is a file. Name a model folder"),
        (["detect", "--model", "my model", "toy.cfg", "toy.weights"], "both name a model"),
        (["export", "out.onnx"], "takes a model and the file to write"),
        (["export", "toy.cfg", "toy.weights"], "takes a model and the file to write"),
    ],
)
def test_mistakes_are_named(words, message, folder):
    outcome = command(*words)
    assert outcome.status != 0
    assert message in outcome.err


def test_a_models_name_among_the_sources_is_not_taken_for_an_image(in_scratch_folder):
    outcome = command("detect", "yolov3-tiny", save_board("a.png"))
    assert (outcome.status, outcome.out) == (2, "")
    assert "duskdet detect --model yolov3-tiny a.png" in outcome.err
