"""`duskdet check`, which training also runs first, and training folders as people publish them."""

import re
import shutil

import pytest

import duskdet
from labelled_sets import command, shapes_cfg, write_shape_set

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def test_a_sound_set_up_gets_its_figures_and_nothing_is_written(tmp_path):
    shapes = write_shape_set(tmp_path, images=2)
    (tmp_path / "train/0.txt").write_text("0 0.5 0.5 0.25 0.5\n0 0.2 0.5 0.25 0.5\n1 0.5 0.5 0.25 0.5")
    (tmp_path / "train/1.txt").write_text("")
    (tmp_path / "train.txt").write_text("train/0.png\ntrain/1.png\ntrain/0.png")
    before = set(tmp_path.rglob("*"))
    outcome = command("check", *shapes.files)
    assert (outcome.status, outcome.err) == (0, "")
    for pattern in (
        r"3 training images \(1 background, 1 listed again\) with 6 boxes; 7 validation images with 14 boxes",
        r"0  square +4 +66\.7% +7\n +1  disc +2 +33\.3% +7",
        r"width( +12\.0){5}\n +height( +24\.0){5}",
        # 12x24 against the anchor of 16x16 is 192 / 352.
        r"mean IoU of 54\.5% with a box; fitted anchors would have 100\.0%",
        "0 errors and 0 warnings: ready to train",
    ):
        assert re.search(pattern, outcome.out), pattern
    assert set(tmp_path.rglob("*")) == before


def test_faults_in_every_file_come_at_once_and_stop_training_too(tmp_path):
    shapes = write_shape_set(tmp_path)
    (tmp_path / "shapes.names").write_text("square")
    (tmp_path / "train/0.txt").write_text("0 24 24 8 8")
    (tmp_path / "valid/1.txt").write_text("5 0.5 0.5 0.1 0.1")
    (tmp_path / "train/2.png").write_bytes(b"")
    (tmp_path / "page.weights").write_text("<!DOCTYPE html><html></html>")
    errors = ("has 1 names", "look like pixels (1)", "Class ids", "page.weights")
    outcome = command("check", *shapes.files, "page.weights")
    assert outcome.status == 1
    for part in (*errors, "2.png is empty", "4 errors and 1 warning: not ready"):
        assert part in outcome.out
    with pytest.raises(duskdet.Error) as caught, pytest.warns(duskdet.DuskdetWarning, match="2.png"):
        duskdet.train(*shapes.files, "page.weights", evaluate=True, on_step=pytest.fail)
    assert all(part in str(caught.value) for part in errors)


def test_a_faulty_cfg_does_not_hide_faulty_labels(tmp_path):
    shapes = write_shape_set(tmp_path)
    shapes.cfg.write_text(shapes_cfg().replace("filters=7", "filters=255"))
    (tmp_path / "train/0.txt").write_text("0 24 24 8 8")
    out = command("check", *shapes.files).out
    assert "filters=7" in out and "look like pixels" in out


@pytest.mark.parametrize(
    ("files", "status", "message"),
    [
        (
            {"shapes.cfg": shapes_cfg(batch=1)},
            0,
            r"shapes\.cfg:5: batch=1 is the value for testing.*batch=64",
        ),
        ({"shapes.cfg": shapes_cfg(subdivisions=3)}, 0, "batch=8 is no multiple.*takes 6 images"),
        ({"shapes.cfg": shapes_cfg(burn_in=1000)}, 0, "outlasts max_batches=12"),
        ({"shapes.cfg": shapes_cfg(max_batches=0)}, 1, "needs the length of the run"),
        ({"shapes.cfg": shapes_cfg(policy="steps")}, 1, "needs `steps`"),
        ({"shapes.cfg": shapes_cfg(learning_rate="0,001")}, 1, r"0\.001"),
        ({"shapes.cfg": shapes_cfg().partition("[yolo]")[0]}, 1, "no loss to train"),
        ({"shapes.cfg": shapes_cfg(head="max=1")}, 0, r"limit of 1 \(2\).*max=2"),
        (
            {"shapes.cfg": shapes_cfg(head="anchors=1,1")},
            0,
            r"every anchor is below 0.25 \(4\).*calc_anchors",
        ),
        ({"train/0.txt": "0 0.5 0.5 0.3 0.3", "train/1.txt": ""}, 0, r"without a box.*\n  disc"),
        ({"train/0.txt": "0 0.5 0.5 0.01 0.3"}, 0, "below one pixel"),
        ({"valid.txt": "train/1.png"}, 0, "both `train` and `valid`"),
        ({"train.txt": ""}, 1, "is empty"),
        ({"train/0.txt": "", "train/1.txt": ""}, 1, "holds a box"),
        ({"train/0.png": "", "train/1.png": ""}, 1, "no labelled image of `train` can be read"),
        ({"shapes.data": "train=train.txt\nnames=shapes.names"}, 0, "no `valid` list"),
        ({"shapes.data": "train=train.txt\nnames=shapes.names\nsavelast=0"}, 1, r"data:3: `savelast`"),
        (
            {"shapes.data": "train=train.txt\nnames=shapes.names\nbackup=train.txt/saved"},
            1,
            "cannot be written",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_is_named(tmp_path, files, status, message):
    shapes = write_shape_set(tmp_path, images=2)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    outcome = command("check", *shapes.files)
    assert outcome.status == status and re.search(message, outcome.out), outcome.out


def test_anchors_need_not_fit_under_aligned_assignment(tmp_path):
    shapes = write_shape_set(tmp_path, images=2)
    (tmp_path / "shapes.cfg").write_text(shapes_cfg(head="anchors=1,1", assignment="aligned"))
    outcome = command("check", *shapes.files)
    assert outcome.status == 0 and "every anchor" not in outcome.out


def test_training_with_map_never_falls_back_on_the_training_list(tmp_path):
    shapes = write_shape_set(tmp_path)
    shapes.data.write_text("train=train.txt\nnames=shapes.names")
    with pytest.raises(duskdet.Error, match="has no `valid`"):
        duskdet.train(*shapes.files, evaluate=True, on_step=pytest.fail)


def train_briefly(data, classes, tmp_path):
    """The published cfgs are too large for a test, so a small one takes their place."""
    (tmp_path / "small.cfg").write_text(shapes_cfg(classes, max_batches=4))
    outcome = command("detector", "train", data, "small.cfg", "-map", "--device", "cpu")
    assert outcome.status == 0, outcome.err
    assert " 4: " in outcome.out and "mean average precision" in outcome.out


@pytest.mark.parametrize(
    ("folder", "data", "cfg", "expected"),
    [
        ("user-yolo-mark", "data/obj.data", "yolo-obj.cfg", "training images"),
        ("user-duckietown", "obj.data", "yolov2-voc2.cfg", "training images"),
        ("user-duckietown", "cfgobj.data", "yolov2-voc2.cfg", "cfg/obj.names does not exist, so"),
    ],
)
def test_published_folders_train_as_they_are(shared, tmp_path, folder, data, cfg, expected):
    copy = shutil.copytree(shared / "data" / folder, tmp_path / folder, copy_function=shutil.copyfile)
    outcome = command("check", copy / data, copy / cfg)
    assert outcome.status == 0 and expected in outcome.out, outcome.out
    train_briefly(copy / data, 2, tmp_path)


def test_a_roboflow_export_trains_after_init(shared, tmp_path):
    outcome = command("init", "yolo", shared / "data/user-rede-yolo", "set")
    assert outcome.status == 0, outcome.err
    train_briefly("set/obj.data", len((tmp_path / "set/obj.names").read_text().splitlines()), tmp_path)
