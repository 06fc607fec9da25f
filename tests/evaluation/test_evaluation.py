"""`evaluate`, `detector map` and `detector valid`."""

import json
import re
from unittest import mock

import cv2
import numpy as np
import pytest
from PIL import Image

import duskdet
from duskdet import _core
from duskdet._data.formats import fddb as fddb_layout
from duskdet._data.formats.coco import read_coco_file
from duskdet._evaluation.metrics import coco, fddb
from duskdet._evaluation.metrics.boxes import Predictions
from duskdet._inference.engine import LoadedModel
from labelled_sets import command, write_list
from toy_model import NAMES, board, label, write_model

CPU = ("--device", "cpu")


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Of three reds, two are found. The one green is found, and so is another on a background. No blue."""
    monkeypatch.chdir(tmp_path)
    toy = write_model(tmp_path)
    images = [board(("red", 1, 1), ("green", 5, 2)), board(("red", 7, 0)), board(("green", 3, 3))]
    labels = [[label("red", 1, 1), label("green", 5, 2)], [label("red", 7, 0), label("red", 4, 4)], []]
    write_list(tmp_path, "valid", images, labels)
    extend(toy.data, "valid=valid.txt")
    return toy


def extend(path, line):
    path.write_text(f"{path.read_text()}{line}\n")


def evaluate(toy, **options):
    return duskdet.evaluate(toy.data, toy.cfg, toy.weights, **{"device": "cpu", **options})


def test_the_report_has_darknets_lines(toy):
    outcome = command("detector", "map", *toy.darknet_arguments, *CPU)
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.out.split("\n") == [
        " 3 images, stretched to 64x64, fp32; score floor 0.005, NMS 0.45, no detection limit",
        " detections_count = 4, unique_truth_count = 4  ",
        "class_id = 0, name = red, ap = 66.67%   \t (TP = 2, FP = 0) ",
        "class_id = 1, name = green, ap = 100.00%   \t (TP = 1, FP = 1) ",
        "class_id = 2, name = blue, ap = 0.00%   \t (TP = 0, FP = 0) ",
        " No ground truth, and counted in the mean as 0: blue",
        "",
        " for conf_thresh = 0.25, precision = 0.75, recall = 0.75, F1-score = 0.75 ",
        " for conf_thresh = 0.25, TP = 3, FP = 1, FN = 1, average IoU = 75.00 % ",
        "",
        " IoU threshold = 50 %, used Area-Under-Curve for each unique Recall ",
        " mean average precision (mAP@0.50) = 0.555556, or 55.56 % ",
        "",
    ]


def test_the_thread_count_reaches_the_engine(toy):
    with mock.patch.object(_core, "Engine", wraps=_core.Engine) as engine:
        evaluate(toy, threads=3)
        for name in ("map", "valid"):
            assert command("detector", name, *toy.darknet_arguments, *CPU, "--threads", 3).status == 0
    assert [call.kwargs["threads"] for call in engine.call_args_list] == [3] * 3


def test_darknets_flags_change_the_method(toy):
    flags = ("-points", 11, "-iou_thresh", 0.75, "-thresh", 0.9, "-letter_box")
    out = command("detector", "map", *toy.darknet_arguments, *flags, *CPU).out
    for part in (
        "letterboxed",
        "IoU threshold = 75 %, used 11 Recall-points",
        "ap = 63.64%",
        "TP = 2, FP = 0, FN = 2",
    ):
        assert part in out


def test_the_library_gives_figures_and_prints_nothing(toy, capfd):
    scores = evaluate(toy)
    assert scores.map50 == pytest.approx(5 / 9)
    assert [(one.name, one.truths) for one in scores.classes] == [("red", 3), ("green", 1), ("blue", 0)]
    assert scores.classes[2].ap is None
    assert scores.classes[0].curve.recall == pytest.approx([1 / 3, 2 / 3])
    assert capfd.readouterr() == ("", "")


def test_a_last_batch_that_is_not_full_counts_once(toy, monkeypatch):
    monkeypatch.setattr(LoadedModel, "batch_size", lambda *_: 1)
    one_by_one = evaluate(toy)
    monkeypatch.setattr(LoadedModel, "batch_size", lambda *_: 2)
    assert evaluate(toy).report == one_by_one.report


def test_the_coco_mode_leaves_an_empty_class_out_and_says_so(toy):
    scores = evaluate(toy, metric="coco")
    assert scores.map50 == pytest.approx((67 / 101 + 1) / 2)
    assert scores.figures["APlarge"] is None
    for part in ("left out of the means: blue", "101 recall points", "score floor 0.001", "at most 100"):
        assert part in scores.report
    assert "nan" not in scores.report.lower()


def test_difficult_boxes_are_neither_missed_nor_false(toy, tmp_path):
    write_list(tmp_path, "hard", [board()] * 3, [[], [], [label("green", 3, 3), label("red", 0, 0)]])
    extend(toy.data, "difficult=hard.txt")
    scores = evaluate(toy)
    assert (scores.classes[0].truths, scores.classes[1].false_positives) == (3, 0)


def test_a_damaged_image_is_named_and_left_out(toy, tmp_path):
    (tmp_path / "valid/1.png").write_bytes(b"")
    with pytest.warns(duskdet.DuskdetWarning, match=r"(?s)cannot be read \(1\).*1\.png"):
        scores = evaluate(toy)
    assert (scores.images, scores.classes[0].truths) == (2, 1)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("toy.data", "names=toy.names\ntrain=valid.txt", "has no `valid`"),
        ("valid.txt", "\n", "is empty"),
        ("valid.txt", "valid/2.png", "holds a box"),
    ],
)
def test_there_is_no_score_without_a_labelled_valid_list(toy, tmp_path, file, text, message):
    (tmp_path / file).write_text(text)
    with pytest.raises(duskdet.Error, match=message):
        evaluate(toy)


@pytest.mark.parametrize(
    "options",
    [{"metric": "voc"}, {"iou": 50}, {"points": 1}, {"metric": "coco", "iou": 0.75}, {"metric": "fddb"}],
)
def test_a_method_that_cannot_be_applied_is_refused(toy, options):
    with pytest.raises(duskdet.Error, match=r"metric|iou|points|ellipses"):
        evaluate(toy, **options)


def test_curves_are_plotted_whatever_the_names(toy, tmp_path):
    toy.names.write_text("$\\frac{$\n_green\nblue\n")
    assert command("detector", "map", *toy.darknet_arguments, "--plot", "pr.png", *CPU).status == 0
    assert cv2.imread(str(tmp_path / "pr.png")).std() > 0
    assert "must end in" in command("detector", "map", *toy.darknet_arguments, "--plot", "pr.doc").err


def test_valid_writes_a_voc_file_for_each_class(toy, tmp_path):
    assert command("detector", "valid", *toy.darknet_arguments, *CPU).status == 0
    red, green, blue = ((tmp_path / f"results/comp4_det_test_{name}.txt").read_text() for name in NAMES)
    assert red.splitlines() == [
        "0 0.952574 9.000000 9.000000 17.000000 17.000000",
        "1 0.952574 57.000000 1.000000 64.000000 9.000000",
    ]
    assert (len(green.splitlines()), blue) == (2, "")


def pycocotools_figures(truth, results):
    ground = pytest.importorskip("pycocotools.coco").COCO(str(truth))
    oracle = pytest.importorskip("pycocotools.cocoeval").COCOeval(
        ground, ground.loadRes(str(results)), "bbox"
    )
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    return [None if value < 0 else pytest.approx(value, abs=1e-3) for value in oracle.stats]


def test_valid_gives_any_names_ids_that_match_its_ground_truth(toy, tmp_path):
    names = ["frame_1", "other_1", "cat"]
    for number, name in enumerate(names):
        for suffix in (".png", ".txt"):
            (tmp_path / f"valid/{number}{suffix}").rename(tmp_path / f"valid/{name}{suffix}")
    (tmp_path / "valid.txt").write_text("".join(f"valid/{name}.png\n" for name in names))
    extend(toy.data, "eval=coco")
    assert command("detector", "valid", *toy.darknet_arguments, "-out", "found", *CPU).status == 0
    results = tmp_path / "results/found.json"
    pairs = [(row["image_id"], row["category_id"]) for row in json.loads(results.read_text())]
    assert pairs == [(1, 1), (1, 2), (2, 1), (3, 2)]
    expected = pycocotools_figures(tmp_path / "results/found_truth.json", results)
    assert list(evaluate(toy, metric="coco").figures.values()) == expected


@pytest.mark.parametrize(("out", "folder"), [("sub/", "sub"), ("sub/.", "sub"), (".", ""), ("", "")])
@pytest.mark.parametrize(
    ("form", "files"),
    [
        ("coco", ["coco_results.json", "coco_results_truth.json"]),
        ("voc", ["blue.txt", "green.txt", "red.txt"]),
    ],
)
def test_valid_hides_no_file_when_out_is_only_a_folder(toy, tmp_path, out, folder, form, files):
    extend(toy.data, f"eval={form}")
    assert command("detector", "valid", *toy.darknet_arguments, "-out", out, *CPU).status == 0
    assert sorted(path.name for path in (tmp_path / "results" / folder).iterdir()) == files


def test_valid_writes_sound_json_when_nothing_is_found(toy, tmp_path):
    write_list(tmp_path, "valid", [board()], [[]])
    extend(toy.data, "eval=coco")
    assert command("detector", "valid", *toy.darknet_arguments, *CPU).status == 0
    assert json.loads((tmp_path / "results/coco_results.json").read_text()) == []


def test_coco_figures_equal_the_published_reference(shared):
    folder = shared / "data/coco-eval-reference"
    truth, found = (read_coco_file(next((folder / part).glob("*.json"))) for part in ("gts", "dets"))
    document = json.loads(next((folder / "dets").glob("*.json")).read_text())
    predictions = []
    for image in truth.images:
        boxes = next(other.truths for other in found.images if other.id == image.id)
        scores = [row["score"] for row in document["annotations"] if row["image_id"] == image.id]
        predictions.append(Predictions(boxes.xyxy, boxes.class_id, np.array(scores)))
    figures = coco.score([image.truths for image in truth.images], predictions, len(truth.names)).figures
    assert figures == pytest.approx(json.loads((folder / "expected.json").read_text()), abs=1e-3)


def test_the_fddb_curve_equals_that_of_the_benchmarks_own_tool(shared):
    ellipses = {}
    for path in (shared / "data/fddb/FDDB-folds").glob("*ellipseList.txt"):
        ellipses |= fddb_layout.read_ellipses(path)
    lines = iter((shared / "data/fddb-scorer-check/predict.txt").read_text().splitlines())
    faces, predictions = [], []
    for name in lines:
        rows = np.array([next(lines).split() for _ in range(int(next(lines)))], float).reshape(-1, 5)
        with Image.open(shared / f"data/fddb/originalPics/{name}.jpg") as picture:
            faces.append(fddb.Faces(ellipses[name], *picture.size))
        xyxy = np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]])
        predictions.append(Predictions(xyxy, np.zeros(len(rows), int), rows[:, 4]))
    roc = fddb.discrete_roc(faces, predictions)
    saved = np.loadtxt(shared / "data/fddb-scorer-check/tempDiscROC.txt")
    for count in (50, 100, 200, 308):
        assert roc.rate_at(count) == pytest.approx(saved[saved[:, 1] <= count, 0].max(), abs=0.002)


def model_files(shared, name):
    return [shared / "models" / name / f"model.{suffix}" for suffix in ("cfg", "weights")]


@pytest.mark.filterwarnings("ignore::duskdet.DuskdetWarning")
@pytest.mark.parametrize(("name", "expected"), [("yolov3-tiny", 0.2786), ("yolo-fastest-1.1", 0.3187)])
def test_map_on_coco_images_is_darknets(shared, device, name, expected):
    scores = duskdet.evaluate(shared / "data/coco-val/coco.data", *model_files(shared, name), device=device)
    assert scores.map50 == pytest.approx(expected, abs=0.003)


@pytest.mark.filterwarnings("ignore::duskdet.DuskdetWarning")
def test_scores_on_fddb_are_darknets(shared, device, tmp_path):
    assert command("init", "fddb", shared / "data/fddb", tmp_path / "fddb").status == 0
    files = model_files(shared, "yolov4-tiny-face")
    scores = duskdet.evaluate(tmp_path / "fddb/obj.data", *files, metric="fddb", device=device)
    assert scores.map50 == pytest.approx(0.9522, abs=0.003)
    assert scores.roc.rate_at(200) == pytest.approx(0.924, abs=0.005)
    assert re.search(r"rate at +20 false positives = 0\.8[567]", scores.report)
    scores.plot(tmp_path / "roc.svg")
    assert (tmp_path / "roc.svg").stat().st_size > 0


@pytest.mark.filterwarnings("ignore::duskdet.DuskdetWarning")
def test_the_coco_mode_agrees_with_pycocotools_on_a_real_model(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, files = shared / "data/coco-val", model_files(shared, "yolo-fastest-1.1")
    data = tmp_path / "coco.data"
    data.write_text(
        f"valid={source}/valid.txt\nnames={source}/coco.names\nannotations={source}/instances.json\neval=coco"
    )
    assert command("detector", "valid", data, *files, *CPU).status == 0
    expected = pycocotools_figures(source / "instances.json", tmp_path / "results/coco_results.json")
    assert list(duskdet.evaluate(data, *files, metric="coco", device="cpu").figures.values()) == expected
