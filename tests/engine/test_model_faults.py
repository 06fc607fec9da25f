"""A wrong cfg or weights file gets a message with the file, the line, the cause and the remedy."""

import gzip
import json
import os
import pickle
import re
import struct
import subprocess
import sys

import numpy as np
import pytest

import duskdet
from duskdet._cli.darknet_formats import json_frame
from duskdet._inference.model import load_model
from toy_model import board, cells_of, write_model

pytestmark = pytest.mark.filterwarnings("error")

HEADER_BYTES = 20
SECOND_HEAD = "[route]\nlayers=0\n[convolutional]\nfilters=8\nsize=1\n[yolo]\nanchors=8,8\nnum=1\nclasses=3\n"
JOINED_SCALES = "[maxpool]\nsize=2\nstride=2\n[upsample]\nstride=2\n[route]\nlayers=-1,0\ngroups=2\n[yolo]"


def edit(toy, old, new):
    assert old in toy.cfg.read_text()
    toy.cfg.write_text(toy.cfg.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("filters=8", "filters=255", r"cfg:7: .*Set filters=8"),
        ("num=1", "num=1\nscale_x_y=1,05", r"cfg:14: .*write `scale_x_y=1\.05`"),
        ("anchors=8,8", "anchors=8,05,7,5", r"cfg:12: .*write `anchors=8\.05,7\.5`"),
        ("[yolo]\nanchors=8,8", "[region]\nanchors=1,3,1,7", r"cfg:12: .*write `anchors=1\.3,1\.7`"),
        ("num=1", "num=1\nmask=3", r"cfg:14: .*anchor 3 .* has 1 pairs"),
        ("[convolutional]", "[convolutonal]", r"cfg:6: .*Did you mean \[convolutional\]"),
        ("[yolo]", "[YOLO]", r"cfg:11: .*Did you mean \[yolo\]"),
        ("[yolo]", "[lstm]", r"cfg:11: .*does not run .*\[lstm\]"),
        ("=linear", "=leeky", r"cfg:10: .*nearest .* `leaky`"),
        ("=linear", "=lekay", r"cfg:10: .*nearest .* `leaky`"),
        ("=linear", "=silu", r"cfg:10: unknown activation `silu`. Darknet's name for it is `swish`"),
        ("=linear", "=Sigmoid", r"cfg:10: .*name for it is `logistic`"),
        ("=linear", "=leaky_relu", r"cfg:10: .*name for it is `leaky`, whose slope is 0.1"),
        ("width=64", "# width=64", r"cfg:1: \[net\] needs `width`"),
        ("width=64", "WIDTH=64", r"cfg:2: \[net\] needs `width`.* has `WIDTH`"),
        ("[net]", "", r"cfg:2: a cfg starts with \[net\]"),
        ("[net]", "<!DOCTYPE html>\n<html>[net]", r"cfg looks like a web page \(HTML\).*Raw"),
        ("[net]", "{\\rtf1 [net]", r"cfg looks like .*RTF.*plain text"),
    ],
)
def test_a_wrong_cfg_is_refused(old, new, message, toy):
    edit(toy, old, new)
    with pytest.raises(duskdet.Error, match=message):
        toy.load()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(
            ("=linear", f"={name}")
            for name in ("prelu", "celu", "glu", "hswish", "hard_swish", "smish", "relu1")
        ),
        *(
            ("[yolo]", f"[{name}]")
            for name in ("se", "spp", "sum", "yolox", "minpool", "maxunpool", "dwconvolutional")
        ),
    ],
)
def test_no_hint_names_something_that_computes_otherwise(old, new, toy):
    edit(toy, old, new)
    with pytest.raises(duskdet.Error, match=r"unknown .* fork") as caught:
        toy.load()
    assert not re.search("nearest|Did you mean", str(caught.value))


@pytest.mark.parametrize("kind", ["rnn", "gru", "lstm", "crnn"])
def test_a_recurrent_cfg_is_refused_for_its_layers_and_not_for_its_size(kind, toy):
    toy.cfg.write_text(f"[net]\ninputs=256\ntime_steps=1\n[{kind}]\noutput=1024\n[connected]\noutput=256\n")
    with pytest.raises(duskdet.Error, match=rf"cfg:4: duskdet does not run Darknet's \[{kind}\]"):
        toy.load()


def test_a_comment_may_follow_any_value(toy):
    edit(toy, "size=8", "size=8 # 8, not 3\nxnor=0 ; off")
    edit(toy, "anchors=8,8", "anchors=8,8 # w,h\nnms_kind=greedynms # as in v4")
    assert cells_of(toy.load().detect(board(("red", 0, 0)))) == [("red", 0, 0)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num=1", "num=2\nmask=0", r"cfg:12: num=2 calls for 4 numbers"),
        ("width=64", "width=68", r"cfg:2: .*not a multiple of the network's stride, 8x8"),
        ("width=64", "width=64\nwidth=128", r"cfg:3: `width` is set twice.* line 2 counts"),
        ("channels=3", "channels=3\nletterbox=1", r"cfg:5: unknown key `letterbox`.*`letter_box`"),
        ("num=1", "num=1\nscale_x_y: 1.1", r"cfg:14: `scale_x_y:1.1` is ignored"),
        ("=linear", "=linear # as before", r"cfg:10: a comment follows `activation=linear`. It is skipped"),
        ("num=1", "num=1\nscale_x_y=", r"cfg:14: `scale_x_y=` is ignored"),
        ("[yolo]", "[yolo] new_coords=1", r"cfg:11: `new_coords=1` is ignored"),
    ],
)
def test_an_odd_cfg_runs_with_one_warning(old, new, message, toy):
    edit(toy, old, new)
    with pytest.warns(duskdet.DuskdetWarning, match=message) as caught:
        assert cells_of(toy.load().detect(board(("red", 0, 0)))) == [("red", 0, 0)]
    assert len(caught) == 1


def test_every_head_with_wrong_filters_is_named(toy):
    toy.cfg.write_text((toy.cfg.read_text() + SECOND_HEAD).replace("classes=3", "classes=2"))
    with pytest.raises(duskdet.Error) as error:
        toy.load()
    assert re.findall(r"cfg:(\d+):.*Set filters=(\d+)", str(error.value)) == [("7", "7"), ("18", "7")]


def test_a_size_at_which_layers_do_not_join_gets_the_two_nearest(tmp_path):
    toy = write_model(tmp_path, head=JOINED_SCALES)
    with pytest.raises(duskdet.Error, match="nearest sizes that work are 64x64 and 80x80"):
        toy.load(size=72)


def test_masks_that_overlap_or_skip_run_as_written(toy):
    edit(toy, "anchors=8,8\nnum=1", "anchors=2,2, 4,6, 9,9\nnum=3\nmask=1")
    assert toy.load().detect(board(("red", 0, 0))).xyxy.tolist() == [[2, 1, 6, 7]]


def test_a_cfg_left_at_its_training_batch_costs_nothing(tmp_path):
    results = []
    for batch in (1, 64):
        detector = write_model(tmp_path, net=f"batch={batch}\nsubdivisions=1").load()
        memory = detector._loaded.engine.profile(1, 64, 64, 1).arena_bytes
        results.append((detector.detect(board(("white", 2, 2))).to_json(), memory))
    assert results[0] == results[1]


def test_published_cfgs_load_without_a_warning(shared):
    cfgs = [*shared.glob("models/*/model.cfg"), *shared.glob("reference/zoo/yolov[3-7]*.cfg")]
    assert all(load_model(cfg).layers for cfg in cfgs)


def with_float(content, index, value):
    at = HEADER_BYTES + 4 * index
    return content[:at] + struct.pack("<f", value) + content[at + 4 :]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: b"", r"has 0 bytes, but .* needs 6196.*ends in layer 0"),
        (lambda content: content[:7], r"has 7 bytes, but .* needs 619"),
        (lambda content: content[:1000], r"has 1000 bytes, but .* needs 6196.*ends in layer 0"),
        (lambda content: content + bytes(40), r"has 6236 bytes, but .* needs 6196.*another network"),
        (lambda content: content + bytes(2 * 193 * 4), "would fit with classes=5"),
        (lambda content: with_float(content, 50, np.nan), "layer 0 .* holds NaN"),
        (lambda content: with_float(content, 3, -np.inf), "layer 0 .* holds NaN, infinity"),
        (lambda content: b"\n<!DOCTYPE html><html>", r"web page \(HTML\).*raw link"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer.*git lfs pull"),
        (lambda content: gzip.compress(content), "archive. Unpack it"),
        (lambda content: b"PK\3\4" + content, "PyTorch checkpoint"),
        (lambda content: pickle.dumps({"model": content}, 2), "PyTorch checkpoint"),
        (lambda content: b"[net]\nwidth=64\n", "looks like a cfg"),
    ],
)
def test_wrong_weights_are_refused(change, message, toy):
    toy.weights.write_bytes(change(toy.weights.read_bytes()))
    with pytest.raises(duskdet.Error, match=rf"toy\.weights.*{message}"):
        toy.load()


def test_a_backbone_is_refused_for_detection(toy):
    toy.cfg.write_text(toy.cfg.read_text() + SECOND_HEAD)
    with pytest.raises(duskdet.Error, match=r"backbone .* the heads are untrained"):
        toy.load()


@pytest.mark.parametrize(
    "header", [struct.pack("<4i", 0, 1, 0, 9), struct.pack("<3iq", 0, 2, 5, 1 << 40)], ids=len
)
def test_old_and_new_headers_load(header, toy):
    toy.weights.write_bytes(header + toy.weights.read_bytes()[HEADER_BYTES:])
    assert cells_of(toy.load().detect(board(("green", 5, 2)))) == [("green", 5, 2)]


def test_a_size_that_overflows_stays_a_number(toy):
    toy.weights.write_bytes(with_float(toy.weights.read_bytes(), 2, 200))
    found = toy.load().detect(board(("red", 0, 0)))
    assert found.xyxy.tolist() == [[0, 0, 64, 8]]
    assert json.loads(json_frame(1, "a.jpg", found))["objects"][0]["relative_coordinates"]["width"] > 1e6


@pytest.mark.posix
def test_looking_for_zeros_at_the_end_of_weights_does_not_open_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.weights")
    look = f"from duskdet import _core; assert not _core.doubt_about_weights({os.fsencode(pipe)!r})"
    subprocess.run([sys.executable, "-c", look], check=True, timeout=30)
