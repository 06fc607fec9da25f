"""`duskdet detect`, `detector test` and `info`, and what all commands share."""

import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image

from duskdet import _core
from duskdet._cli import COMMANDS
from labelled_sets import COMMAND, child_environment, command
from toy_model import SCORES, board, save_board, write_model

MODEL = ["toy.cfg", "toy.weights"]
DETECT = ["detect", *MODEL, "--names", "toy.names", "--device", "cpu"]
TEST = ["detector", "test", "toy.data", *MODEL, "-nogpu", "-dont_show"]

pytestmark = pytest.mark.usefixtures("toy")


def without_times(text):
    return re.sub(r"in \d+\.\d{6} milli", "in T milli", text)


def give_input(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


def names_by_source(text):
    return {entry["source"]: [one["class_name"] for one in entry["detections"]] for entry in json.loads(text)}


def test_detector_test_prints_darknets_lines(tmp_path):
    write_model(tmp_path, anchor=16)
    save_board("a.png", ("white", 5, 1), ("blue", 0, 4))
    outcome = command(*TEST, "a.png", "-ext_output")
    assert without_times(outcome.out) == (
        " Detection layer: 1 - type = 28 \n"
        "a.png: Predicted in T milli-seconds.\n"
        "blue: 73%\t(left_x:   -4   top_y:   28   width:   16   height:   16)\n"
        "red: 95%\t(left_x:   36   top_y:    4   width:   16   height:   16)\n"
        "green: 88%\t(left_x:   36   top_y:    4   width:   16   height:   16)\n"
        "blue: 73%\t(left_x:   36   top_y:    4   width:   16   height:   16)\n"
    )
    assert "convolutional" in outcome.err
    assert Image.open("predictions.jpg").size == (64, 64)
    assert command(*TEST, "-thresh", "0.9", "a.png").out.splitlines()[2:] == ["red: 95%"]


def test_darknets_json_and_labels_are_not_clipped_and_ours_is(tmp_path):
    write_model(tmp_path, anchor=16)
    save_board("a.png", ("red", 0, 0))
    assert command(*DETECT, "a.png", "-out", "darknet.json", "-save_labels", "--json", "own.json").status == 0
    box = {"center_x": 0.0625, "center_y": 0.0625, "width": 0.25, "height": 0.25}
    score = pytest.approx(SCORES[0], abs=1e-5)
    objects = [{"class_id": 0, "name": "red", "relative_coordinates": box, "confidence": score}]
    assert json.loads(Path("darknet.json").read_text()) == [
        {"frame_id": 1, "filename": "a.png", "objects": objects}
    ]
    assert Path("a.txt").read_text() == "0 0.0625 0.0625 0.2500 0.2500\n"
    own = [{"class_id": 0, "class_name": "red", "confidence": score, "xyxy": [0, 0, 12, 12]}]
    assert json.loads(Path("own.json").read_text()) == [
        {"source": "a.png", "width": 64, "height": 64, "detections": own}
    ]


def test_a_class_named_dont_show_is_hidden_as_in_darknet(tmp_path):
    write_model(tmp_path, names=["dont_show red", "green", "blue"])
    save_board("a.png", ("red", 0, 0), ("green", 3, 3))
    assert command(*TEST, "a.png", "-out", "a.json").out.splitlines()[2:] == ["green: 88%"]
    assert "dont_show" not in Path("a.json").read_text()


def test_letter_box_size_classes_and_exif():
    save_board("wide.png", ("red", 2, 1), ("blue", 5, 2), height=32)
    expected = "red: 95%\t(left_x:   16   top_y:    8   width:    8   height:    8)"
    for flags in (["-letter_box"], ["--size", "64x32"]):
        assert command(*TEST, "wide.png", "-ext_output", "--classes", "0,green", *flags).out.splitlines()[
            2:
        ] == [expected]
    turned = Image.fromarray(board(height=32))
    turned.getexif()[0x0112] = 6
    turned.save("turned.jpg", exif=turned.getexif())
    widths = [
        json.loads(command(*DETECT, "turned.jpg", "--json", "-", *flags).out)[0]["width"]
        for flags in ([], ["--no-exif"])
    ]
    assert widths == [32, 64]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_paths_on_standard_input_end_with_the_input(encoding, monkeypatch):
    save_board("a b.png", ("red", 0, 0)), save_board("ü.png")
    give_input(monkeypatch, "a b.png\r\n\r\ngone.png\r\nü.png".encode(encoding))
    outcome = command(*TEST, "-out", "result.json")
    head = "Enter Image Path:  Detection layer: 1 - type = 28 \n"
    assert without_times(outcome.out) == (
        f"{head}a b.png: Predicted in T milli-seconds.\nred: 95%\n"
        f"Enter Image Path: {head}ü.png: Predicted in T milli-seconds.\nEnter Image Path: "
    )
    assert outcome.status == 1
    assert "gone.png does not exist" in outcome.err
    frames = json.loads(Path("result.json").read_text())
    assert [(frame["frame_id"], "objects" in frame) for frame in frames] == [(1, True), (2, False), (3, True)]


def test_a_program_on_a_pipe_gets_each_answer_at_once():
    save_board("a.png", ("green", 0, 0))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*COMMAND, *TEST], env=child_environment(), text=True, **pipes) as child:
        for _ in range(2):
            print("a.png", file=child.stdin, flush=True)
            assert [child.stdout.readline() for _ in range(3)][2] == "green: 88%\n"
        child.stdin.close()
        assert child.wait(30) == 0


@pytest.fixture
def photos():
    save_board("photos/b.png", ("red", 0, 0)), save_board("photos/b.bmp", ("green", 0, 0))
    save_board("photos/b.jpg"), save_board("photos/deep/b.PNG", ("blue", 0, 0))
    Path("photos/._b.png").write_bytes(b"left by macOS")
    Path("photos/notes.txt").write_text("not an image")
    return {
        "photos/b.bmp": ["green"],
        "photos/b.jpg": [],
        "photos/b.png": ["red"],
        "photos/deep/b.PNG": ["blue"],
    }


def test_a_folder_a_pattern_a_list_and_standard_input_agree(photos, monkeypatch):
    Path("list.txt").write_text("\n".join(photos))
    give_input(monkeypatch, "\n".join(photos).encode())
    for sources in (["photos"], ["photos/**/*"], ["list.txt"], ["-"], photos):
        outcome = command(*DETECT, *sources, "--json", "-")
        assert list(names_by_source(outcome.out).items()) == list(photos.items())
        assert (outcome.status, outcome.err) == (0, "")


def test_a_folder_loads_the_model_once(photos):
    with mock.patch.object(_core, "Engine", wraps=_core.Engine) as engine:
        assert command(*DETECT, "photos", "--json", "found.json").status == 0
    assert engine.call_count == 1


def test_saved_files_never_take_each_others_names(photos):
    for _ in range(2):
        assert command(*DETECT, "photos", "--save", "photos/out", "--labels", "labels").status == 0
    saved = [path.as_posix() for folder in ("photos/out", "labels") for path in Path(folder).rglob("?*.*")]
    assert len([path for path in saved if not path.endswith("classes.txt")]) == 2 * len(photos)
    assert Path("labels/deep/b.txt").read_text() == "2 0.0625 0.0625 0.1250 0.1250\n"
    before = Path("photos/b.png").read_bytes(), Path("photos/b.jpg").read_bytes()
    assert "would overwrite the original" in command(*DETECT, "photos", "--save", "photos").err
    assert before == (Path("photos/b.png").read_bytes(), Path("photos/b.jpg").read_bytes())


def test_a_renamed_output_is_pointed_out(photos):
    err = command(*DETECT, "photos", "--labels", "labels").err
    assert "the output for photos/b.png is called labels/b-3.txt" in err


@pytest.mark.parametrize("folder", ["set/images", "set/labels"])
def test_labels_never_replace_an_images_ground_truth(folder):
    save_board("set/images/0.png"), save_board("set/images/a.png", ("red", 1, 1))
    Path(folder).mkdir(exist_ok=True)
    (truth := Path(folder, "a.txt")).write_text("2 0.5 0.5 0.1 0.1\n")
    outcome = command(*DETECT, "set/images", "--labels", folder)
    assert outcome.status == 2 and f"would overwrite {truth}" in outcome.err
    assert truth.read_text() == "2 0.5 0.5 0.1 0.1\n"
    assert not Path(folder, "0.txt").exists()


def test_labels_never_replace_the_list_that_is_searched():
    save_board("set/train.png")
    Path("train.txt").write_text("set/train.png")
    assert "would overwrite the original" in command(*DETECT, "train.txt", "--labels", ".").err
    assert Path("train.txt").read_text() == "set/train.png"


def test_pictures_are_not_saved_over_originals_in_a_subfolder():
    save_board("trip/a.png")
    before = save_board("trip/day2/a.png", ("red", 1, 1)).read_bytes()
    assert "holds originals such as trip/day2/a.png" in command(*DETECT, "trip", "--save", "trip/day2").err
    assert Path("trip/day2/a.png").read_bytes() == before


@pytest.mark.parametrize("flag", ["--json", "-out"])
@pytest.mark.parametrize("theirs", [b'{"images": []}', b"\xef\xbb\xbf\n{}", b'[{"image": "a.png"}]'])
def test_json_replaces_earlier_results_but_not_annotations(flag, theirs):
    save_board("a.png")
    assert [command(*DETECT, "a.png", flag, "found.json").status for _ in range(2)] == [0, 0]
    Path("truth.json").write_bytes(theirs)
    assert "JSON of another kind" in command(*DETECT, "a.png", flag, "truth.json").err
    assert Path("truth.json").read_bytes() == theirs


def test_the_picture_never_replaces_its_source():
    before = save_board("predictions.jpg", ("red", 1, 1)).read_bytes()
    outcome = command(*TEST, "predictions.jpg")
    assert "red: " in outcome.out and "would overwrite the source" in outcome.err
    assert Path("predictions.jpg").read_bytes() == before


@pytest.mark.parametrize(("name", "what"), [("clip.MP4", "videos"), ("b.heic", "HEIC photographs")])
def test_what_a_folder_search_leaves_out_is_counted(name, what):
    image = save_board("mixed/a.png")
    Path("mixed", name).touch()
    message = f"mixed holds {what} (1), such as mixed/{name}"
    outcome = command(*DETECT, "mixed")
    assert outcome.status == 0 and message in outcome.err
    image.unlink()
    outcome = command(*DETECT, "mixed")
    assert outcome.status == 1 and message in outcome.err


def test_failures_are_marked_counted_and_affect_the_status(photos):
    Path("photos/a.jpg").write_bytes(Path("photos/b.jpg").read_bytes()[:-30])
    outcome = command(*DETECT, "photos", "--json", "-")
    first, *rest = json.loads(outcome.out)
    assert (sorted(first), len(rest), outcome.status) == (["error", "source"], 4, 1)
    assert re.search(r"photos/a.jpg is cut off.*\n.*1 of 5 inputs", outcome.err)


def test_odd_text_stays_text(tmp_path):
    name, path = 'a "b" \\ c\td\x1b[2J', 'it\'s "x"\\\t\udcff.png'
    write_model(tmp_path, names=[name, "b", "c"])
    save_board(path, ("red", 0, 0))
    assert names_by_source(command(*DETECT, path, "--json", "-").out) == {path: [name]}
    printed = command(*TEST, path, "-out", "a.json").out
    (frame,) = json.loads(Path("a.json").read_text())
    assert (frame["filename"], frame["objects"][0]["name"]) == (path, name)
    assert "\\x1b[2J: 95%" in printed


def test_without_names_classes_are_numbers_with_a_hint():
    outcome = command("detect", *MODEL, save_board("a.png", ("blue", 0, 0)), "-dont_show", "-nogpu")
    assert outcome.out.splitlines()[2:] == ["2: 73%"]
    assert "--names toy.names" in outcome.err


@pytest.mark.parametrize(
    "words",
    [
        "detector test toy.cfg toy.data toy.weights a.png",
        "detector test toy.data toy.weights toy.cfg a.png -thresh 0.5",
        "detector test a.png toy.data toy.cfg toy.weights",
        "detect toy.weights toy.cfg a.png",
        "detect a.png toy.cfg toy.weights",
        "detect toy.data toy.cfg toy.weights a.png",
        "detect a.png a.png a.png a.png toy.cfg toy.weights",
    ],
)
def test_files_in_the_wrong_order_get_a_command_that_works(words):
    save_board("a.png", ("red", 0, 0))
    outcome = command(*words.split(), "-dont_show")
    assert outcome.status == 2
    assert "looks like" in outcome.err
    corrected = shlex.split(outcome.err.splitlines()[-1])
    assert ": 95%" in command(*corrected[1:]).out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*TEST, "a.png", "-tresh", "0.3"], "Did you mean -thresh"),
        ([*TEST, "a.png", "-thresh"], "expected one argument"),
        ([*TEST, "a.png", "-thresh", "25"], "from 0 to 1, not 25; for 25% write 0.25"),
        ([*TEST, "a.png", "-thresh", "0,3"], "write 0.3"),
        ([*TEST, "a.png", "-gpus", "0,1"], "Darknet's flag -gpus is not supported"),
        ([*TEST, "a.png", "-points", "101"], "-points is not a flag of `duskdet detector test`"),
        ([*TEST, "a.png", "-i", "99"], "cuda:99.*--device cpu"),
        ([*TEST, "empty"], "is a folder"),
        ([*TEST, "A.png"], "Did you mean a.png"),
        ([*TEST, "a.png", "-out", "toy.cfg"], "would overwrite"),
        ([*DETECT, "a.png", "--json", "toy.names"], "would overwrite"),
        ([*DETECT, "a.png", "--json", "x.json", "-out", "./x.json"], "both name x.json"),
        (["export", *MODEL, "toy.weights"], "toy.weights is a weights file, and would be overwritten"),
        (["detect", *MODEL, "a.png", "--classes", "red"], "give them with --names"),
        ([*DETECT, "empty"], "empty holds no images"),
        ([*DETECT, "*.jpg"], "matches no image"),
        ([*DETECT, "a.png", "--classes", "gren"], "Did you mean 'green'"),
        (["detect", "toy.cfg", "a.png"], "the weights file is missing"),
        (["detector", "test", *MODEL, "a.png"], "DATA toy.cfg toy.weights a.png"),
        (["test"], "Did you mean `duskdet detector test`"),
        (["detector", "recall"], "Darknet's `detector recall` is not supported.*detector map"),
        (["classifier", "predict"], "Darknet's `classifier` is not supported"),
    ],
)
def test_a_wrong_command_line_says_what_to_change(words, message):
    save_board("a.png"), Path("empty").mkdir()
    outcome = command(*words)
    assert outcome.status != 0
    assert re.search(message, outcome.err)


def test_flags_may_have_one_dash_two_or_a_typographic_one():
    save_board("a.png", ("blue", 0, 0), ("red", 2, 2))
    for flags in (["--thresh", "0.8"], ["–thresh", ".8"], ["-threshold=0.8"]):
        assert command(*TEST, *flags, "a.png").out.splitlines()[2:] == ["red: 95%"]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_with_an_example(name):
    assert f"  {name} " in command().out
    assert re.search(rf"examples:\n.*duskdet {name}", command(*name.split(), "--help").out)


def test_info_shows_the_build_and_the_layers():
    assert re.search(r"GPU build +(yes|no).*\ncuDNN build +(yes|no)", command("info").out)
    table = command("info", "toy.cfg", "--size", "128x64").out
    assert re.search(r"0 convolutional .* 16 x +8 x +8 +1,544 ", table)


@pytest.mark.parametrize(
    "words",
    [
        "-nogpu -thresh .8 detector test FILES -dont_show",
        "detector -dont_show -thresh 0.8 -nogpu test FILES",
        "-i -1 -verbose Detector -DontShow TEST -colour FILES --Threshold .8",
        "detector test -noshow -trace -no-gpu -thresh=.8 -- FILES",
    ],
)
def test_flags_may_stand_anywhere_and_be_spelled_loosely(words):
    save_board("-1.png", ("blue", 0, 0), ("red", 2, 2))
    outcome = command(*words.replace("FILES", "toy.data toy.cfg toy.weights -1.png").split())
    assert outcome.out.splitlines()[2:] == ["red: 95%"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-nogpu", "no command was given"),
        ("-i 0 detcet a.png", "Did you mean `duskdet detect`"),
        ("detector -thresh .3 tset", "Did you mean `duskdet detector test`"),
        ("detector calcanchors toy.data -numofclusters 0", "-num_of_clusters: must be a whole number"),
        ("detector map -threshold 25", "-thresh: must be from 0 to 1"),
        ("detector demo -camera x", "-c: must be a whole number"),
        ("detector map -skipclasses 1", "is not supported: only `detect`"),
    ],
)
def test_hank_ais_spellings_reach_the_right_command_and_flag(words, message):
    outcome = command(*words.split())
    assert outcome.status == 2 and re.search(message, outcome.err)
