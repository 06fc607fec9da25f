"""`detector map --report`: the causes of errors, report.json and report.html."""

import base64
import json
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from bs4 import BeautifulSoup

import duskdet
from duskdet._evaluation.evaluate import score_and_report
from duskdet._evaluation.metrics import darknet, errors
from duskdet._evaluation.metrics.boxes import Predictions
from duskdet._evaluation.metrics.errors import NO_CLASS, Outcome
from duskdet._geometry import Truths, areas
from duskdet._inference.engine import LoadedModel
from duskdet._io.datafile import DataFile
from labelled_sets import child_environment, command, write_list
from reference_cases import RECORDED, load_case
from toy_model import board, label, write_model

HISTORY = "iteration,loss,average_loss,rate,map50,seconds\n1,90,90,0.001,,0.1\n2,1,2,0.002,0.5,0.2\n"


def square(left, side=10):
    return [left, 0, left + side, side]


def scene(objects, detections, ignored=()):
    """From rows of class and edges, and rows of class, score and edges."""
    labelled, found = (
        np.reshape(objects, (-1, 5)).astype(float),
        np.reshape(detections, (-1, 6)).astype(float),
    )
    xyxy, flags = labelled[:, 1:], np.isin(np.arange(len(labelled)), ignored)
    truth = Truths(xyxy, labelled[:, 0].astype(int), flags, areas(xyxy))
    return truth, Predictions(found[:, 2:], found[:, 0].astype(int), found[:, 1])


def explain(truth, predicted, threshold=0.5, crowds=False):
    return errors.explain(
        truth, predicted, darknet.match(truth, predicted, 0.5, crowds=crowds), threshold, 0.5
    )


def test_each_error_gets_its_cause():
    objects = {0: "CORRECT", 100: "WRONG_CLASS", 200: "POOR_BOX", 300: "LOW_SCORE", 400: "UNDETECTED"}
    detections = [
        ([0, 0.8, *square(1)], "DUPLICATE"),
        ([0, 0.9, *square(0)], "CORRECT"),
        ([1, 0.9, *square(100)], "WRONG_CLASS"),
        ([0, 0.2, *square(100)], "NOT_COUNTED"),
        ([0, 0.9, *square(205)], "POOR_BOX"),
        ([0, 0.5, *square(300)], "NOT_COUNTED"),
        ([0, 0.9, *square(409)], "BACKGROUND"),
    ]
    outcomes = explain(*scene([[0, *square(left)] for left in objects], [row for row, _ in detections]))
    assert [Outcome(one).name for one in outcomes.objects] == list(objects.values())
    assert [Outcome(one).name for one in outcomes.detections] == [cause for _, cause in detections]
    assert sorted(outcomes.confusion.tolist()) == [[NO_CLASS, 0]] * 3 + [[0, NO_CLASS]] * 3 + [[0, 0], [0, 1]]


def test_an_object_is_confused_with_its_surest_wrong_name_only():
    outcomes = explain(*scene([[0, *square(0)]], [[1, 0.6, *square(0)], [2, 0.9, *square(0)]]))
    assert outcomes.confusion.tolist() == [[0, 2], [NO_CLASS, 1]]


def test_a_crowd_and_the_boxes_inside_it_are_no_errors():
    truth, predicted = scene([[0, *square(0, 100)]], [[0, 0.9, *square(20)]], ignored=[0])
    outcomes = explain(truth, predicted, crowds=True)
    assert [*outcomes.objects, *outcomes.detections] == [Outcome.NOT_COUNTED] * 2
    assert outcomes.confusion.size == 0


@pytest.mark.parametrize("seed", range(10))
def test_the_matrix_and_the_sweep_count_every_box_once(seed):
    rng = np.random.default_rng(seed)
    truth, predicted = scene(
        [[rng.integers(3), *square(rng.uniform(0, 80))] for _ in range(12)],
        [[rng.integers(3), rng.integers(1, 100) / 100, *square(rng.uniform(0, 99))] for _ in range(40)],
    )
    sweeps = errors.sweep_by_class(darknet.rank([truth], [predicted], 3, 0.5))
    for at in (0, 29, 69):
        threshold = errors.THRESHOLDS[at]
        labelled, named = explain(truth, predicted, threshold).confusion.T
        for k, sweep in enumerate(sweeps):
            assert (labelled == k).sum() == sweep.objects == (truth.class_id == k).sum()
            assert (named == k).sum() == (predicted.score[predicted.class_id == k] > threshold).sum()
            assert (named == k).sum() == sweep.true_positives[at] + sweep.false_positives[at]
            assert ((named == k) & (labelled == k)).sum() == sweep.true_positives[at]


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Two reds and a green are found, a red is missed and another is taken for green. A blue is false."""
    monkeypatch.chdir(tmp_path)
    toy = write_model(tmp_path)
    images = [
        board(("red", 1, 1), ("green", 5, 2), ("blue", 0, 7)),
        board(("red", 7, 0), ("green", 2, 2)),
    ]
    labels = [
        [label("red", 1, 1), label("green", 5, 2)],
        [label("red", 7, 0), label("red", 4, 4), label("red", 2, 2)],
    ]
    write_list(tmp_path, "valid", images, labels)
    toy.data.write_text(f"{toy.data.read_text()}valid=valid.txt\n")
    return toy


def read_report(folder="out"):
    document, page = (Path(folder, f"report.{suffix}").read_text("utf-8") for suffix in ("json", "html"))
    return json.loads(document, parse_constant=pytest.fail), BeautifulSoup(page, "html.parser")


def report_on(toy, *flags):
    result = command("detector", "map", *toy.darknet_arguments, "--report", "out", "--device", "cpu", *flags)
    assert result.status == 0 and "report.html" in result.err, result.err
    return read_report()


def rows_of(page, section):
    return [[cell.get_text() for cell in row.find_all(["th", "td"])] for row in page.select(f"#{section} tr")]


@pytest.mark.parametrize("metric", ["darknet", "coco"])
def test_the_json_has_the_figures_that_can_be_worked_out_by_hand(toy, metric):
    document, _ = report_on(toy, "--metric", metric)
    assert (document["format"], document["version"]) == ("duskdet-report", 1)
    # F1 is 0.6 under blue's score of 0.731, two thirds from there to green's 0.881, and 4/7 beyond.
    assert document["best_threshold"] == 0.81
    assert [document["by_threshold"]["f1"][at] for at in (72, 73, 87, 88)] == [0.6, 2 / 3, 2 / 3, 4 / 7]
    counts = {"true_positives": 3, "false_positives": 1, "false_negatives": 2}
    assert document["totals"] == {**counts, "precision": 0.75, "recall": 0.6, "f1": 2 / 3}
    assert document["false_positives"] == {"background": 0, "poor_box": 0, "wrong_class": 1, "duplicate": 0}
    assert document["false_negatives"] == {"undetected": 1, "low_score": 0, "poor_box": 0, "wrong_class": 1}
    assert [one["ap"] for one in document["classes"]] == [pytest.approx(51 / 101), 1, None]
    assert document["darknet_map"] == {"darknet": 0.5, "coco": None}[metric]
    assert document["sizes"][0] == {
        "name": "small",
        "objects": 5,
        "ap": pytest.approx(76 / 101),
        "recall": 0.6,
    }
    assert [list(cell.values()) for cell in document["confusion"]] == [
        [0, None, 1],
        [0, 0, 2],
        [0, 1, 1],
        [1, 1, 1],
    ]
    (worst,) = document["worst_images"]
    assert document["images"][worst["index"]]["file"] == "valid/1.png"
    assert [box["outcome"] for box in worst["truths"]] == ["correct", "undetected", "wrong_class"]
    assert worst["predictions"][1]["xyxy"] == [16, 16, 24, 24]


def test_the_page_shows_the_same_figures_and_draws_the_worst_image(toy):
    _, page = report_on(toy, "--metric", "coco")
    assert [tile.get_text() for tile in page.select(".tiles dt + dd")] == [
        "75.2",
        "75.2",
        "0.81",
        "75.0",
        "60.0",
        "66.7",
    ]
    assert rows_of(page, "classes")[1][:8] == ["red", "4", "50.5", "50.5", "100.0", "50.0", "2", "0"]
    assert rows_of(page, "confusion")[:3] == [
        ["", "red", "green", "(missed)"],
        ["red", "2", "1", "1"],
        ["green", "", "1", ""],
    ]
    assert "pass --threshold 0.81." in page.get_text()
    (figure,) = page.select("figure")
    jpeg = base64.b64decode(figure.image["href"].removeprefix("data:image/jpeg;base64,"))
    assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)[4, 60].argmax() == 2
    assert [figure.select_one("g.false rect")[key] for key in ("x", "y", "width")] == ["160", "160", "80"]
    assert len(figure.select("g.missed rect")) == 2


@pytest.mark.parametrize("metric", ["darknet", "coco"])
def test_the_errors_are_those_of_the_boxes_that_detect_gives(toy, tmp_path, metric):
    # With large anchors this model's boxes overlap, so their count depends on the NMS threshold.
    case, image = load_case(RECORDED / "layers/head-yolo.cfg", tmp_path), board(("red", 1, 1))
    toy.cfg.write_text(
        re.sub(r"(?m)^anchors.*", lambda line: re.sub(r"\d+", "32", line[0]), case.cfg.read_text())
    )
    toy.weights = case.weights
    detector = duskdet.Detector(toy.cfg, toy.weights, device="cpu")
    found = detector.detect(image)[::4]
    near, far = np.hsplit(found.xyxy / len(image), 2)
    labels = [
        [k, *row] for k, row in zip(found.class_id, np.hstack([(near + far) / 2, far - near]), strict=True)
    ]
    write_list(tmp_path, "valid", [image], [labels])
    document, _ = report_on(toy, "--metric", metric)
    default, loose = (
        len(detector.detect(image, threshold=document["threshold"], nms=nms)) for nms in (0.45, 0.6)
    )
    assert document["totals"]["true_positives"] + document["totals"]["false_positives"] == default < loose


def test_names_stay_text_and_the_page_loads_nothing(toy, tmp_path):
    names = ['</title></svg><script>alert("&amp;")</script>', '" onmouseover="x\x1b[2J', "\u202eשלום 猫"]
    toy.names.write_text("\n".join(names), "utf-8")
    stem = '<img src=x onerror="y">\'&'
    for suffix in (".png", ".txt"):
        (tmp_path / f"valid/1{suffix}").rename(tmp_path / f"valid/{stem}{suffix}")
    (tmp_path / "valid.txt").write_text(f"valid/0.png\nvalid/{stem}.png\n")
    toy.weights = toy.weights.rename(tmp_path / "<b>\udcff.weights")
    document, page = report_on(toy)
    assert [one["name"] for one in document["classes"]] == names
    assert [row[0] for row in rows_of(page, "classes")[1:4]] == [
        name.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e") for name in names
    ]
    assert page.figcaption.bdi.get_text() == f"{stem}.png"
    assert page.h1.get_text().endswith("<b>\\udcff.weights")
    assert not page.select("script, img, b, link, [src], [onmouseover], [onerror]")
    assert all(one["href"].startswith(("#", "data:")) for one in page.select("[href]"))
    assert "url(" not in page.style.get_text()


def test_a_model_that_finds_nothing_has_a_report(toy, tmp_path):
    write_list(tmp_path, "valid", [board()], [[label("red", 1, 1)]])
    document, page = report_on(toy)
    assert (document["best_threshold"], document["totals"]["precision"]) == (None, None)
    assert document["false_negatives"]["undetected"] == 1
    assert "finds no object" in page.get_text() and "nan" not in page.main.get_text().lower().split()


def test_a_faultless_model_has_no_worst_images(toy, tmp_path):
    write_list(tmp_path, "valid", [board(("red", 1, 1))], [[label("red", 1, 1)]])
    document, page = report_on(toy)
    assert document["worst_images"] == [] and "No image has an error" in page.get_text()


def test_the_history_beside_a_runs_weights_gives_the_training_curves(toy, tmp_path):
    assert report_on(toy)[0]["training"] is None
    toy.weights = toy.weights.rename(tmp_path / "toy_best.weights")
    (tmp_path / "toy_history.csv").write_text(f"{HISTORY}3,nan,nan,0.003,,0.3\n4,0.")
    document, page = report_on(toy)
    assert document["training"]["average_loss"] == {"iteration": [1, 2], "value": [90, 2]}
    assert document["training"]["map50"] == {"iteration": [2], "value": [0.5]}
    assert len(page.select("#training svg")) == 3


@pytest.mark.parametrize("text", ["a;b\n1;2\n", f"{HISTORY}x,1,1,1,,1\n", "\0\1\2"])
def test_a_damaged_history_costs_only_the_curves(toy, tmp_path, text):
    (tmp_path / "history.csv").write_text(text)
    loaded = LoadedModel(toy.cfg, toy.weights, "cpu")
    with pytest.warns(duskdet.DuskdetWarning, match=r"history\.csv.*no training curves"):
        score_and_report(DataFile(toy.data), loaded, tmp_path / "out", history=tmp_path / "history.csv")
    assert read_report()[0]["training"] is None


def test_a_model_folder_is_scored_by_cocos_metric_with_its_runs_curves(toy, tmp_path, capfd):
    (tmp_path / "backup").mkdir()
    (tmp_path / "backup/toy_history.csv").write_text(HISTORY)
    report = score_and_report(DataFile(toy.data), LoadedModel(toy.cfg, toy.weights, "cpu"), tmp_path)
    assert report.evaluation.map == duskdet.evaluate(*toy.darknet_arguments, metric="coco", device="cpu").map
    assert (report.best_threshold, report.page) == (0.81, tmp_path / "report.html")
    assert read_report(tmp_path)[0]["training"]["learning_rate"]["value"] == [0.001, 0.002]
    assert capfd.readouterr() == ("", "")


def test_a_folder_that_cannot_be_written_is_refused_before_scoring(toy):
    result = command("detector", "map", *toy.darknet_arguments, "--report", toy.cfg, "--device", "cpu")
    assert (result.status, result.out) == (1, "") and "cannot be written to" in result.err


@pytest.mark.parametrize("name", ["report.html", "report.json"])
def test_a_report_replaces_an_earlier_one_but_no_other_file(toy, name):
    assert report_on(toy) == report_on(toy)
    Path("out", name).write_text("Notes on the data set")
    result = command("detector", "map", *toy.darknet_arguments, "--report", "out", "--device", "cpu")
    assert (result.status, result.out) == (2, "") and "would be overwritten" in result.err
    assert Path("out", name).read_text() == "Notes on the data set"


def test_a_report_imports_no_plotting_library():
    code = "import sys, duskdet._evaluation.report; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], env=child_environment()).returncode == 0
