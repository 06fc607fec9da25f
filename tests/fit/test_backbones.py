"""Backbones: their conversion, the ways to name one, and what is said when one cannot be had."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import duskdet
from duskdet._fit.backbones import darknet_files, load_backbone
from duskdet._fit.designs import DESIGNS
from duskdet._fit.pretrained import PRETRAINED
from duskdet._models.lookup import find_model
from labelled_sets import COMMAND, child_environment, command
from mirror import publish, serving

DEFAULT = DESIGNS["nano"].backbone
pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def features_of(backbone, image):
    Path("b.cfg").write_text(backbone.cfg.text({"width": image.shape[3], "height": image.shape[2]}))
    Path("b.weights").write_bytes(backbone.weights)
    outputs = duskdet.Network("b.cfg", "b.weights").forward(image, layers=backbone.features)
    return [outputs[layer] for layer in backbone.features]


@pytest.mark.parametrize("name", [one.name for one in PRETRAINED])
def test_a_converted_backbone_gives_the_features_of_the_original(hub_file, name):
    hub_file(name)
    recorded = np.load(Path(__file__).parents[1] / "recorded/backbones.npz")
    features = features_of(load_backbone(name, DEFAULT), recorded["pixels"] / np.float32(255))
    for level, ours in enumerate(features):
        theirs = recorded[f"{name}_{level}"]
        assert np.abs(ours[:, :: recorded["channel_step"]] - theirs).max() < 1e-4 * np.abs(theirs).max()


def test_a_local_file_is_recognised_by_its_tensors(hub_file):
    shutil.copy(hub_file("mobilenetv2_100"), "mine.safetensors")
    backbone = load_backbone("mine.safetensors", DEFAULT)
    assert backbone.description == "mobilenetv2_100, from mine.safetensors"
    assert backbone.weights == load_backbone("timm/mobilenetv2_100.ra_in1k", DEFAULT).weights


def test_darknet_weights_give_their_leading_layers():
    face = find_model("face")
    shutil.copy(face.cfg, "mine.cfg"), shutil.copy(face.weights, "mine_best.weights")
    backbone = load_backbone("mine_best.weights", DEFAULT)
    image = np.random.default_rng(0).random((1, 3, 64, 96), np.float32)
    whole = duskdet.Network(face.cfg, face.weights).forward(image, layers=backbone.features)
    features = features_of(backbone, image)
    assert [one.shape[2:] for one in features] == [(8, 12), (4, 6), (2, 3)]
    for layer, ours in zip(backbone.features, features, strict=True):
        np.testing.assert_allclose(ours, whole[layer], atol=1e-4)


def test_a_cfg_that_is_only_a_backbone_is_taken_whole():
    cut, image = load_backbone("face", DEFAULT), np.random.default_rng(0).random((1, 3, 64, 96), np.float32)
    features_of(cut, image)
    again = load_backbone("b.weights", DEFAULT)
    assert (again.features, again.weights) == (cut.features, cut.weights)


def test_files_that_are_no_backbone_are_named():
    save_file({"conv1.weight": np.zeros(3, np.float32)}, "other.safetensors")
    Path("page.safetensors").write_text("<html>")
    shutil.copy(find_model("face").weights, "alone.weights")
    for choice, message in {
        "other.safetensors": "other.safetensors holds none of the backbones",
        "page.safetensors": "page.safetensors cannot be read as safetensors",
        "alone.weights": "Put its cfg beside it as alone.cfg",
        "mobilenet": "neither a file nor a name. The names are mobilenetv4_conv_small",
    }.items():
        with pytest.raises(duskdet.Error, match=message):
            load_backbone(choice, DEFAULT)


def test_a_backbone_in_the_hubs_cache_is_not_announced(hub_file):
    hub_file(DEFAULT)
    told = []
    load_backbone(DEFAULT, DEFAULT, told.append)
    assert told == []


@pytest.mark.parametrize("name", ["yolov4-tiny", "yolov4-tiny.conv.29"])
def test_the_command_announces_a_download_and_the_call_does_not(
    source, toy, tmp_path, monkeypatch, capfd, name
):
    with serving(monkeypatch, tmp_path / "cache") as mirror:
        with pytest.raises(duskdet.Error, match="404"):
            duskdet.fit(source, "out", backbone=name)
        assert capfd.readouterr() == ("", "")
        assert command("fit", source, "out", "--backbone", name).out == f"Fetching the backbone {name}.\n"

        publish(toy, mirror, monkeypatch)
        told = []
        for _ in range(2):
            darknet_files(name, told.append)
        assert len(told) == 1


def test_without_a_network_the_error_names_the_choices(source, tmp_path):
    hub = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    words = [*COMMAND, "fit", source, "out"]
    run = subprocess.run(words, env=child_environment() | hub, capture_output=True, text=True)
    assert run.returncode == 1 and "Traceback" not in run.stderr
    assert run.stdout == f"Fetching the backbone timm/{DEFAULT}.e2400_r224_in1k from Hugging Face.\n"
    assert all(f"--backbone {choice} " in run.stderr for choice in ("FILE", "face", "none"))
    assert not Path("out").exists()
