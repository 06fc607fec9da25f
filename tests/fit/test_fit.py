"""`fit`, from a folder of labelled images to a model that detects."""

import json
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import duskdet
from duskdet import dnn
from duskdet._fit import planning
from duskdet._fit.designs import DESIGNS
from duskdet._fit.schedule import Schedule
from duskdet._training.pace import Pace
from labelled_sets import SHAPE_NAMES, SIDE, command, draw_shapes, shapes_cfg, write_fit_source
from opencv_script import outputs

QUICK = {"backbone": "face", "size": (64, 64), "epochs": 3, "batch": 4, "device": "cpu", "threads": 1}
pytestmark = pytest.mark.filterwarnings("error::duskdet.DuskdetWarning")


def fit(source, out="out", **options):
    return duskdet.fit(source, out, **QUICK | options)


def stop_at(iteration):
    return lambda step: step.iteration == iteration and 1 / 0


@pytest.mark.parametrize("freezes_stem", [False, True])
def test_a_fitted_model_finds_the_objects_in_new_images(tmp_path, device, capfd, monkeypatch, freezes_stem):
    """A GPU trains the whole backbone, and a CPU does not. Each is tried with the other's choice too."""
    monkeypatch.setattr(planning, "Schedule", lambda *given, **_: Schedule(*given, freezes_stem))
    source = write_fit_source(tmp_path / "shapes", images=48)
    run = fit(source, tmp_path / "out", epochs=50, batch=8, device=device)
    assert capfd.readouterr() == ("", "")
    assert run.evaluation.map50 > 0.95 and run.evaluation.map > 0.5 and run.evaluation.images == 6
    assert run.report.is_file() and run.names.read_text().split() == SHAPE_NAMES
    image, rows = draw_shapes(np.random.default_rng(99))
    found = duskdet.Detector.load(run.folder, device="cpu").detect(image, threshold=0.3)
    found = sorted(found[:2], key=lambda one: one.xyxy[0])
    assert [one.class_id for one in found] == [row[0] for row in rows]
    centres = [np.reshape(one.xyxy, (2, 2)).mean(axis=0) for one in found]
    np.testing.assert_allclose(centres, np.array(rows)[:, 1:3] * SIDE, atol=2)


def test_the_command_says_what_it_does_and_how_to_go_on(source):
    words = ["fit", source, "--backbone", "face", "--size", "64x64", "--device", "cpu"]
    untrained = command(*words, "untrained", "--epochs", 1)
    assert untrained.status == 0, untrained.err
    assert "for 1 epoch at 64x64" in untrained.out and "finds nothing yet" in untrained.out
    assert "AP50 0.0 " not in untrained.out and "above 0.01: its AP comes from fainter boxes" in untrained.out
    words += ["--epochs", 60]
    first = command(*words)
    assert first.status == 0, first.err
    for part in ("data.yaml", "for 60 epochs at 64x64", "will take about", "GB of", "on 6 held-out images"):
        assert part in first.out
    suggested = first.out.splitlines()[-1].replace("IMAGE", "shapes/valid/0.png")
    assert "--model shapes-model" in suggested and command(*shlex.split(suggested)[1:]).status == 0
    weights = Path("shapes-model/model.weights").read_bytes()
    assert "already ended" in command(*words).out
    assert Path("shapes-model/model.weights").read_bytes() == weights


def test_a_fault_of_the_labels_is_told_once(source):
    for part in "train", "valid":
        (source / part / "0.txt").write_text("0 0.9 0.5 0.4 0.4\n")
    with pytest.warns(duskdet.DuskdetWarning, match=r"reach beyond the image \(2\)") as caught:
        fit(source, epochs=1)
    assert len(caught) == 1


def test_the_same_call_resumes_a_stopped_run_exactly(source, device):
    unbroken = fit(source, "unbroken", device=device)
    with pytest.raises(ZeroDivisionError):
        fit(source, on_step=stop_at(5), device=device)
    assert not Path("out/model.weights").exists()
    steps = []
    resumed = fit(source, on_step=steps.append, device=device)
    # A GPU has begun the next iteration by the time that one is reported.
    assert [step.iteration for step in steps] == list(range(6 if device == "cpu" else 7, 13))
    assert resumed.weights.read_bytes() == unbroken.weights.read_bytes()


def test_a_stopped_run_goes_on_after_its_folders_have_moved(source):
    with pytest.raises(ZeroDivisionError):
        fit(source, on_step=stop_at(5))
    Path("out").rename("moved"), source.rename("images")
    assert fit("images", "moved").weights.read_bytes() == fit("images", "new").weights.read_bytes()


def test_other_options_start_a_new_run_and_keep_the_earlier_model(source):
    earlier = fit(source).weights.read_bytes()
    Path("out/model.int8.json").touch()
    assert fit(source, seed=1).weights.read_bytes() != earlier
    assert list(Path("out").rglob("*.int8.json")) == [Path("out/earlier_1/model.int8.json")]
    assert Path("out/earlier_1/model.weights").read_bytes() == earlier
    assert list(duskdet.Detector.load("out/earlier_1", device="cpu").names) == SHAPE_NAMES


def test_an_ended_run_is_not_trained_again(source):
    fit(source, batch=None)
    shutil.rmtree("out/backup")
    fit(source, batch=16, on_step=lambda _: pytest.fail("it trains"))
    assert not Path("out/earlier_1").exists()


def test_a_backbones_folder_counts_by_its_content(source):
    fit(source, "first", epochs=1), fit(source, backbone="first", epochs=1)
    fit(source, "first", epochs=1, seed=1), fit(source, backbone="first", epochs=1)
    assert Path("out/earlier_1/model.weights").read_bytes() != Path("out/model.weights").read_bytes()


def test_a_stopped_run_is_no_model_yet(source):
    with pytest.raises(ZeroDivisionError):
        fit(source, on_step=stop_at(2))
    with pytest.raises(duskdet.Error, match="has not ended"):
        duskdet.Detector.load("out")


def test_a_folder_never_passes_for_one_of_other_data(source, tmp_path):
    fit(source)
    with pytest.raises(duskdet.Error, match=r"was made from .*shapes, not from .*others"):
        fit(write_fit_source(tmp_path / "others", seed=1))
    with pytest.raises(duskdet.Error, match="another --valid"):
        fit(source, valid=0.5)
    (source / "train/0.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    with pytest.warns(duskdet.DuskdetWarning, match="has changed since"):
        fit(source)


def test_two_descriptions_in_one_folder_are_two_sources(source):
    (source / "swapped.yaml").write_text(f"train: valid\nval: train\nnames: {SHAPE_NAMES}\n")
    fit(source / "data.yaml", epochs=1)
    with pytest.raises(duskdet.Error, match=r"was made from .*data.yaml, not from .*swapped.yaml"):
        fit(source / "swapped.yaml", epochs=1)
    fit(source.rename("moved") / "data.yaml", epochs=1, on_step=lambda _: pytest.fail("it trains"))


def test_a_zip_file_counts_by_its_content_whatever_its_name(source, tmp_path):
    Path("downloads").mkdir()
    for name, folder in ("first", source), ("second", write_fit_source(tmp_path / "others", seed=1)):
        Path(shutil.make_archive(name, "zip", folder)).rename(f"downloads/{name}")
    assert fit("downloads/first", None, epochs=1).folder == Path("first-model")
    with pytest.raises(duskdet.Error, match=r"was made from .*first, not from .*second"):
        fit("downloads/second", "first-model", epochs=1)


def test_a_folder_with_other_files_is_left_alone(source):
    Path("out").mkdir(), Path("out/model.weights").write_text("mine")
    with pytest.raises(duskdet.Error, match="out"):
        fit(source)
    assert [(path.name, path.read_text()) for path in Path("out").iterdir()] == [("model.weights", "mine")]


def test_a_folder_has_one_owner(source):
    def second_fit(step):
        with pytest.raises(duskdet.Error, match="another fit is working in out"):
            fit(source, seed=1)
        refusals.append(step.iteration)

    refusals = []
    fit(source, epochs=1, on_step=second_fit)
    assert refusals == [1, 2, 3, 4]


def test_a_record_of_a_later_version_is_refused(source):
    fit(source, epochs=1)
    record = Path("out/fit.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": 2}))
    with pytest.raises(duskdet.Error, match="Upgrade duskdet"):
        fit(source, epochs=1)


def test_minutes_set_the_length_and_a_resumed_run_keeps_it(source, monkeypatch):
    monkeypatch.setattr(planning, "measure_pace", lambda *_: Pace(step_seconds=150, bytes=0))
    with pytest.raises(ZeroDivisionError):
        fit(source, epochs=None, minutes=60, on_step=stop_at(2))
    monkeypatch.setattr(planning, "measure_pace", lambda *_: Pace(step_seconds=1, bytes=0))
    steps = []
    fit(source, epochs=None, minutes=60, on_step=steps.append)
    assert 0.75 * 3600 < steps[-1].iteration * 150 <= 3600


def test_too_few_minutes_are_a_warning(source):
    with pytest.warns(duskdet.DuskdetWarning, match="too short"):
        fit(source, minutes=1e-6, epochs=None)


def test_a_cfg_of_ones_own_is_trained_by_the_recipe(source):
    Path("mine.cfg").write_text(shapes_cfg(classes=80))
    run = fit(source, model="mine.cfg", backbone=None, epochs=100, batch=8)
    assert "assignment=aligned" in run.cfg.read_text() and "classes=2" in run.cfg.read_text()
    assert run.evaluation.map50 > 0.5
    shutil.copy(run.weights, "start.weights")
    assert fit(source, "on", model=run.cfg, backbone="start.weights").evaluation.map50 > 0.5


@pytest.mark.parametrize("key", ["", "flipped=1", "antialiasing=1"])
def test_the_model_computes_what_the_final_weights_do(source, key):
    Path("mine.cfg").write_text(shapes_cfg().replace("stride=2\n", f"stride=2\n{key}\n"))
    run = fit(source, model="mine.cfg", backbone=None, epochs=1)
    x = np.random.default_rng(0).random((1, 3, 64, 64), np.float32)
    trained = Path("out/backup/model_final.weights")
    (ours,), (theirs,) = (duskdet.Network(run.cfg, one).forward(x).values() for one in (run.weights, trained))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize("model", ["nano", "small"])
def test_the_designs_give_the_same_results_in_opencv_4(source, hub_file, opencv4, model):
    hub_file(DESIGNS[model].backbone)
    run = fit(source, model=model, backbone=None)
    cv2.imwrite("probe.png", cv2.resize(cv2.imread("shapes/valid/0.png"), (64, 64)))
    words = str(run.cfg), str(run.weights), "probe.png"
    for ours, theirs in zip(outputs(dnn, *words), opencv4("outputs", *words), strict=True):
        np.testing.assert_allclose(ours[:, :5], theirs[:, :5], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": (100, 60)}, "multiples of 32, as in 96x64"),
        ({"size": 416}, "a width and a height"),
        ({"epochs": 0}, "epochs must be a whole number"),
        ({"batch": 2.5}, "batch must be a whole number"),
        ({"minutes": float("nan")}, "minutes must be a number above 0"),
        ({"valid": 20, "backbone": "never fetched"}, "must lie between 0 and 1, not 20"),
        ({"model": "medium"}, "nano and small"),
        ({"model": "yolov4-tiny", "backbone": "resnet18"}, "brings its own layers"),
        ({"on_step": 3}, "on_step must be a function"),
    ],
    ids=str,
)
def test_a_wrong_argument_is_refused_before_anything_is_written(source, options, message):
    with pytest.raises(duskdet.Error, match=message):
        fit(source, **options)
    assert not Path("out").exists()
