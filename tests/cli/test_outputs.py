"""An output replaces its earlier self, and nothing else that belongs to the run or lies among its sources."""

import json
import ntpath
import os
import signal
import subprocess
from pathlib import Path
from unittest import mock

import pytest

from duskdet._cli import darknet_formats, output_folder
from duskdet._io.guard import OutputGuard
from labelled_sets import COMMAND, command, start, write_shape_set
from toy_model import NAMES, save_board, write_model

MODEL = ["toy.cfg", "toy.weights"]
DETECT = ["detect", *MODEL, "--names", "toy.data", "-nogpu", "-dont_show"]
TEST = ["detector", "test", "toy.data", *MODEL, "-nogpu", "-dont_show"]
MAP, VALID = (["detector", name, "toy.data", *MODEL, "-nogpu"] for name in ("map", "valid"))
TRUTH = "2 0.5 0.5 0.1 0.1\n"


@pytest.fixture(autouse=True)
def labelled_set(toy):
    """Reached through its own name, through links to its folders, and through a link to one image."""
    for part in ("train", "valid"):
        save_board(f"set/images/{part}/red.png", ("red", 1, 1))
        Path(f"set/labels/{part}").mkdir(parents=True)
        Path(f"set/labels/{part}/red.txt").write_text(TRUTH)
        Path(f"{part}.txt").write_text(f"set/images/{part}/red.png\n")
    save_board("set/images/valid/other.jpg"), save_board("set/images/valid/other.tif")
    Path("pictures").symlink_to("set/images/valid")
    Path("truth").symlink_to("set/labels/valid")
    Path("picked").mkdir()
    Path("picked/red.png").symlink_to("../set/images/valid/red.png")
    os.link("set/images/valid/red.png", "twin.png")
    Path("weights.onnx").symlink_to("toy.weights")
    toy.data.write_text("classes=3\nnames=toy.names\ntrain=train.txt\nvalid=valid.txt\nresults=truth\n")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*DETECT, "pictures/red.png", "--labels", "set/labels/valid"], "the labels of"),
        ([*DETECT, "set/images/valid/red.png", "--labels", "truth"], "the labels of"),
        ([*DETECT, "picked", "--labels", "truth"], "the labels of"),
        ([*DETECT, "valid.txt", "--labels", "pictures"], "in place of the labels in"),
        ([*DETECT, "valid.txt", "--json", "truth/red.txt"], "the labels of"),
        ([*DETECT, "picked", "--save", "pictures"], "overwrite the original"),
        ([*DETECT, "pictures/other.tif", "--save", "set/images/valid"], "lies among the sources"),
        ([*DETECT, "twin.png", "--json", "./set/../toy.names"], "overwrite the names file"),
        ([*TEST, "twin.png", "-out", "train.txt"], "overwrite the train file"),
        ([*MAP, "--plot", "pictures/red.png"], "overwrite the original"),
        ([*MAP, "--plot", "twin.png"], "overwrite the original"),
        ([*MAP, "--plot", "set/images/train/red.png"], "overwrite the original"),
        ([*MAP, "--plot", "pictures/other.jpg"], "lies among the sources"),
        ([*VALID, "-out", ""], "the labels of"),
        (["partial", *MODEL, "weights.onnx", 1], "also an input"),
        (["export", *MODEL, "weights.onnx"], "also an input"),
    ],
    ids=lambda value: " ".join(map(str, value[-3:])) if isinstance(value, list) else "",
)
def test_a_refusal_names_the_cause_and_changes_nothing(words, message):
    if words[0] == "export":
        pytest.importorskip("onnx")
    before = contents()
    outcome = command(*words)
    assert (outcome.status, contents()) == (2, before)
    assert message in outcome.err


def test_a_reserved_name_does_not_open_the_way_to_a_picture_among_the_sources():
    Path("predictions.jpg").symlink_to("pictures/other.jpg")
    before = contents()
    assert "lies among the sources" in command(*DETECT, "pictures/red.png").err and contents() == before


def test_the_list_of_classes_is_guarded_like_any_output():
    Path("new").mkdir()
    outcome = command(*DETECT, "twin.png", "--labels", "new", "--json", "new/classes.txt")
    assert outcome.status == 2 and "--json and --labels both name" in outcome.err


@pytest.mark.parametrize(
    ("words", "output"),
    [
        ([*DETECT, "pictures/other.jpg", "--labels", "truth"], "truth/other.txt"),
        ([*DETECT, "pictures/other.jpg", "--labels", "pictures"], "pictures/other.txt"),
        ([*MAP, "--plot", "pictures/curves.png"], "pictures/curves.png"),
        (VALID, "truth/comp4_det_test_red.txt"),
    ],
    ids=range(4),
)
def test_a_rerun_replaces_its_own_output_until_someone_edits_it(words, output):
    assert [command(*words).status for _ in range(2)] == [0, 0]
    Path(output).write_text(TRUTH)
    assert (command(*words).status, Path(output).read_text()) == (2, TRUTH)


@pytest.mark.parametrize(
    "names",
    [
        {r"C:\set\a.jpg": "a.jpg", r"C:\set\day\a.jpg": r"day\a.jpg"},
        {r"C:\a.jpg": "a.jpg"},
        {r"C:\a.jpg": r"C\a.jpg", r"D:\a.jpg": r"D\a.jpg", r"\\nas\set\a.jpg": r"nas\set\a.jpg"},
    ],
    ids=["one folder", "a drive's top", "several drives"],
)
def test_windows_paths_are_mirrored_inside_the_output_folder(names, monkeypatch):
    monkeypatch.setattr(output_folder, "os", mock.Mock(path=ntpath, sep=ntpath.sep))
    root = output_folder._common_folder(set(map(ntpath.dirname, names)))
    assert {file: output_folder._relative_name(file, root) for file in names} == names


def test_darknets_own_outputs_are_replaced():
    save_board("predictions.jpg", width=8, height=8)
    before = Path("predictions.jpg").read_bytes()
    Path("twin.txt").write_text(TRUTH)
    assert command(*TEST, "twin.png", "-save_labels").status == 0
    assert Path("twin.txt").read_text() == "0 0.1875 0.1875 0.1250 0.1250\n"
    assert Path("predictions.jpg").read_bytes() != before


def test_training_draws_over_no_picture_of_its_set():
    shapes = write_shape_set(Path.cwd())
    train = ["detector", "train", *shapes.files, "-nogpu", "--iterations", 2]
    listed = Path("train.txt")
    for name in ("chart.png", "aug_1_1.jpg"):
        save_board(name).with_suffix(".txt").write_text("0 0.5 0.5 0.2 0.2\n")
        listed.write_text(f"{listed.read_text()}{name}\n")
    before = contents()

    refused = command(*train, "-show_imgs")
    assert refused.status == 2 and "-show_imgs would overwrite the original aug_1_1.jpg" in refused.err
    assert not Path("aug_1_0.jpg").exists()
    for _ in range(2):
        outcome = command(*train)
        assert (outcome.status, outcome.err.count("would overwrite")) == (0, 1)
        assert "the chart would overwrite the original chart.png" in outcome.err
    assert Path("chart_shapes.png").exists() and before.items() <= contents().items()


def test_a_file_that_reuses_the_inode_of_a_deleted_input_is_no_input():
    guard = OutputGuard(save_board("gone.png"))
    Path("gone.png").rename("new.png")
    guard.write(Path("new.png"), "replaced", "--plot")
    assert Path("new.png").read_text() == "replaced"


def test_labels_lie_inside_the_image_and_init_takes_their_folder(tmp_path):
    write_model(tmp_path, anchor=21.3)
    for number in range(6):
        save_board(f"new/{number}.png", ("green", 0, 7), ("blue", 7, number))
    assert command(*DETECT, "new", "--labels", "new").err == ""
    assert Path("new/classes.txt").read_text().splitlines() == NAMES
    assert Path("new/0.txt").read_text() == "1 0.1145 0.8855 0.2289 0.2289\n2 0.8855 0.1145 0.2289 0.2289\n"
    outcome = command("init", "yolo", "new", "out")
    assert outcome.status == 0 and [line for line in outcome.err.splitlines() if "anchors" not in line] == []
    assert Path("out/obj.names").read_text().splitlines() == NAMES


def test_another_list_of_classes_is_kept_and_an_image_cannot_take_its_name():
    save_board("new/classes.png", ("red", 0, 0))
    Path("new/out").mkdir()
    Path("new/out/classes.txt").write_text("cat\n")
    err = command(*DETECT, "new", "--labels", "new/out").err
    assert "lists other classes" in err and "is called new/out/classes-2.txt" in err
    assert Path("new/out/classes.txt").read_text() == "cat\n"


def test_a_run_that_is_stopped_before_its_first_result_keeps_the_earlier_json():
    assert command(*TEST, "twin.png", "-out", "found.json").status == 0
    before = contents()
    with start([*COMMAND, *TEST, "-out", "found.json"], Path(), stdin=subprocess.PIPE) as child:
        assert child.stdout.read(5) == "Enter"
        child.send_signal(signal.SIGTERM)
        assert child.wait(30) == 130
    assert contents() == before


@pytest.mark.parametrize("has_earlier", [False, True])
def test_a_part_of_the_results_never_replaces_a_whole_file(has_earlier):
    words = [*DETECT, "pictures", "--json", "found.json", "--labels", "labels"]
    if has_earlier:
        command(*words)
    with mock.patch.object(darknet_formats, "label_file", side_effect=["", KeyboardInterrupt]):
        assert command(*words).status == 130
    lengths = {path.name: len(json.loads(path.read_text())) for path in Path().glob("*.json")}
    assert lengths == ({"found.json": 3, "found.partial.json": 2} if has_earlier else {"found.json": 2})


def test_a_line_break_in_a_name_forges_no_line():
    name = save_board("a\nblue: 99%\nduskdet: error: b.png", ("red", 0, 0))
    assert command(*TEST, name).out.splitlines()[2:] == ["red: 95%"]
    name.write_bytes(b"")
    err = command(*DETECT, name).err
    assert [line.startswith("duskdet:") for line in err.splitlines()].count(True) == 1
