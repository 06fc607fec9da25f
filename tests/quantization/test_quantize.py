"""`quantize`, its file, and running a model in int8."""

import json
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import duskdet
from backends import Backend
from duskdet._errors import ArgumentError, DataError, FileError, ImageError
from duskdet._inference.calibration import LayerCalibration
from duskdet._quantization import harm
from duskdet._quantization.ranges import least_error_range
from labelled_sets import command
from toy_model import NAMES, board, cells_of, label, save_board

pytestmark = pytest.mark.filterwarnings("ignore:int8 is not worth it")

CELLS = [(NAMES[i % 3], i % 8, i // 3) for i in range(16)]
CALIBRATION = Path("toy.int8.json")


@pytest.fixture
def images(toy):
    for number, cell in enumerate(CELLS):
        save_board(f"images/{number:02}.png", cell)
    return "images"


@pytest.fixture
def calibrated(toy, images, monkeypatch):
    """The plain kernels run in integers on any processor."""
    monkeypatch.setenv("DUSKDET_KERNELS", "reference")
    duskdet.quantize(toy.cfg, toy.weights, images)
    return toy


def model_folder(toy):
    Path("model").mkdir()
    for file in toy.files:
        shutil.copy(file, f"model/model{file.suffix}")
    return "model"


def edit_calibration(change):
    document = json.loads(CALIBRATION.read_text())
    change(document)
    CALIBRATION.write_text(json.dumps(document))


def test_the_command_reports_on_images_that_it_held_out(toy, images):
    outcome = command("quantize", toy.cfg, toy.weights, images)
    assert outcome.status == 0, outcome.err
    assert "ranges on 12 images" in outcome.out
    assert "4 held-out images: 100.0%. fp32 finds 4 boxes, int8 4, and both 4" in outcome.out
    assert json.loads(CALIBRATION.read_text())["duskdet_calibration"] == 1


def test_the_function_prints_nothing(toy, images, capsys):
    result = duskdet.quantize(toy.cfg, toy.weights, images, "new/file.json")
    assert (result.path, result.int8_share, result.float_layers) == (Path("new/file.json"), 1, ())
    assert capsys.readouterr() == ("", "")
    assert toy.load(precision="int8", calibration=result.path).precision == "int8"


def test_detect_sees_a_changed_calibration(calibrated):
    options = {"cfg": calibrated.cfg, "weights": calibrated.weights, "device": "cpu", "precision": "int8"}
    assert len(duskdet.detect(board(CELLS[0]), **options)) == 1
    shutil.copy(CALIBRATION, "kept.json")
    edit_calibration(lambda document: document.update(layers=[]))
    with pytest.raises(DataError, match="no list of `layers`"):
        duskdet.detect(board(CELLS[0]), **options)
    assert len(duskdet.detect(board(CELLS[0]), calibration="kept.json", **options)) == 1


def test_int8_finds_the_boxes_and_auto_never_takes_it(calibrated):
    cells = [("red", 1, 2), ("blue", 6, 6)]
    assert cells_of(calibrated.load(precision="int8").detect(board(*cells))) == cells
    assert calibrated.load().precision == "fp32"


def test_a_calibration_serves_other_input_sizes(calibrated):
    cells = [("red", 1, 2), ("blue", 13, 10)]
    larger = calibrated.load(precision="int8", size=(128, 96))
    assert cells_of(larger.detect(board(*cells, width=128, height=96))) == cells

    Path("larger.cfg").write_text(calibrated.cfg.read_text().replace("=64", "=128"))
    result = duskdet.quantize("larger.cfg", calibrated.weights, "images", "larger.json")
    assert result.fp32_boxes > result.held_out_images
    usual = calibrated.load(precision="int8", calibration=result.path)
    assert cells_of(usual.detect(board(cells[0]))) == cells[:1]


def test_int8_rounds_the_input_to_its_range(calibrated):
    network = duskdet.Network(calibrated.cfg, calibrated.weights, precision="int8")
    white, above, nearly = (
        network.forward(np.full((1, 3, 64, 64), x, np.float32))[0] for x in (1, 5, 0.9995)
    )
    assert np.array_equal(white, above)
    assert np.array_equal(white, nearly)


def test_a_model_is_scored_in_int8(calibrated):
    Path("images/00.txt").write_text(" ".join(map(str, label(*CELLS[0]))))
    Path("valid.txt").write_text("images/00.png\n")
    calibrated.data.write_text("classes = 3\nnames = toy.names\nvalid = valid.txt\n")
    CALIBRATION.rename("other.json")
    flags = ["--precision", "int8", "--calibration", "other.json"]
    for verb in ("map", "valid"):
        assert command("detector", verb, *calibrated.darknet_arguments, *flags).status == 0
    files = calibrated.data, calibrated.cfg, calibrated.weights
    scores = duskdet.evaluate(*files, precision="int8", calibration="other.json")
    assert scores.map50 == duskdet.evaluate(*files).map50 > 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_an_editor_opens_and_may_be_replaced(calibrated, encoding):
    text = json.dumps(json.loads(CALIBRATION.read_text()), indent=2, sort_keys=True)
    CALIBRATION.write_text(text, encoding, newline="\r\n")
    assert calibrated.load(precision="int8").precision == "int8"
    assert command("quantize", calibrated.cfg, calibrated.weights, "images").status == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.update(duskdet_calibration=2), "later version"),
        (lambda file: file.update(duskdet_calibration="1"), "not a calibration file"),
        (lambda file: file.pop("duskdet_calibration"), "not a calibration file"),
        (lambda file: file.update(weights_sha256="0"), "other weights"),
        (lambda file: file.update(layers=3), "no list of `layers`"),
        (lambda file: file["layers"].append(file["layers"][0]), "lists layer 0 twice"),
        (lambda file: file["layers"].append(None), "entry 2 of `layers` is damaged"),
        (lambda file: file["layers"][0].pop("range"), "it lacks 'range'"),
        (lambda file: file["layers"][0].update(precision="int4"), "`precision` must be"),
        (lambda file: file["layers"][0].update(range=[0, 0, 1, 5]), "`range` must be two numbers"),
        (lambda file: file["layers"][0].update(range="01"), "`range` must be a list of numbers"),
        (lambda file: file["layers"][0].update(layer=1), "layer 1 is not a convolution"),
        (lambda file: file["layers"][0].update(means=[0]), "reads 3 channels"),
        (lambda file: file["layers"][0].update(range=[1, 0]), "impossible range"),
        (lambda file: file["layers"][0].update(factors=[1, 0, 1]), "impossible range, mean or factor"),
    ],
)
def test_a_damaged_file_is_named_with_its_fault(calibrated, change, message):
    edit_calibration(change)
    with pytest.raises(DataError, match=rf"toy\.int8\.json.*{message}"):
        calibrated.load(precision="int8")


def test_a_note_in_place_of_the_harm_does_none(calibrated):
    edit_calibration(lambda file: file["layers"][0].update(harm="small"))
    assert calibrated.load(precision="int8").precision == "int8"


def test_a_missing_file_says_how_to_make_one(toy):
    with pytest.raises(FileError, match=r"toy\.int8\.json.*--calibration.*duskdet quantize"):
        toy.load(precision="int8")


def test_a_calibration_is_not_ignored_in_silence(calibrated):
    with pytest.raises(ArgumentError, match="only for int8"):
        calibrated.load(calibration=CALIBRATION)


def test_bad_images_are_refused_and_nothing_is_written(toy, images):
    with pytest.raises(DataError, match="at least 16 different images, and was given 10"):
        duskdet.quantize(toy.cfg, toy.weights, "images/0*.png")
    with pytest.raises(DataError, match=r"finds nothing.* train it for longer"):
        duskdet.quantize(toy.cfg, toy.weights, [board()] * 16)
    Path("images/03.png").write_text("not an image")
    with pytest.raises(ImageError, match=r"03\.png"):
        duskdet.quantize(toy.cfg, toy.weights, images)
    assert not CALIBRATION.exists()


def test_a_broken_image_that_is_held_out_is_met_before_the_work(toy, images):
    Path("images/03.png").write_bytes(b"")
    outcome = command("quantize", toy.cfg, toy.weights, images)
    assert (outcome.status, outcome.out) == (1, "")
    assert "03.png is empty" in outcome.err


def test_a_file_that_is_listed_twice_counts_once(toy, images):
    Path("list.txt").write_text("images/00.png\n./images/00.png\nimages/01.png\n" * 8)
    with pytest.raises(DataError, match="different images, and was given 2"):
        duskdet.quantize(toy.cfg, toy.weights, "list.txt")
    assert duskdet.quantize(toy.cfg, toy.weights, [images, "list.txt"]).held_out_images == 4


def test_the_command_takes_a_pattern_that_the_shell_has_expanded(toy, images):
    files = sorted(Path(images).iterdir())
    for model in (toy.cfg, toy.weights), ("--model", model_folder(toy)):
        assert "ranges on 12 images" in command("quantize", *model, *files).out
    assert "both name a model" in command("quantize", "--model", "model", toy.cfg, toy.weights, images).err


@pytest.mark.parametrize("out", ["toy.weights", "toy.names", "images/00.png"])
def test_another_file_is_never_replaced(toy, images, out):
    before = Path(out).read_bytes()
    assert command("quantize", toy.cfg, toy.weights, images, "--out", out).status == 2
    assert Path(out).read_bytes() == before


def test_a_model_folder_keeps_its_calibration(toy, images):
    assert command("quantize", "--model", model_folder(toy), images).status == 0
    assert duskdet.Detector.load("model", precision="int8").precision == "int8"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, None),
        ({"shared_boxes": 80}, "only 80% agree"),
        ({"int8_seconds": 1.9}, "not worth it"),
        ({"fp32_boxes": 0, "int8_boxes": 0, "shared_boxes": 0}, "is unknown"),
    ],
)
def test_it_warns_when_int8_costs_much_or_gains_little(changes, message):
    from duskdet._quantization.quantize import _warn_unless_worthwhile

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        _warn_unless_worthwhile(
            replace(duskdet.Quantization(Path(), (), 1, 9, 100, 100, 99, "cpu", "fp32", 2, 1), **changes),
            True,
        )
    assert [message in str(one.message) for one in caught] == [True] * bool(message)


@pytest.mark.parametrize(("kernels", "is_all_float"), [("portable", True), ("reference", False)])
def test_it_says_so_if_the_processor_runs_no_layer_in_int8(kernels, is_all_float, toy, images, monkeypatch):
    monkeypatch.setenv("DUSKDET_KERNELS", kernels)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        duskdet.quantize(toy.cfg, toy.weights, images, device="cpu")
    assert any("layers run in float there" in str(one.message) for one in caught) == is_all_float


def test_the_range_of_least_error_clips_only_what_is_rare():
    assert least_error_range(np.full(2048, 1000), -1, 3) == (-1, 3)
    counts = np.zeros(2048, np.int64)
    counts[:200], counts[-1] = 100_000, 1
    assert 200 / 2048 <= least_error_range(counts, 0, 1)[1] < 0.11


def test_the_most_harmful_layers_stay_in_float_within_a_tenth_of_the_arithmetic():
    harms, flops = [0.05, 0.04, 0.03, 0.0001, 0.0001], [50, 6, 6, 1, 37]
    layers = [LayerCalibration(i, 0, 1, [0], harm=value) for i, value in enumerate(harms)]
    assert [layer.layer for layer in harm.leave_worst_in_float(layers, flops) if layer.in_float] == [1]


def test_training_refuses_int8(toy):
    with pytest.raises(ArgumentError, match='only to detect, "int8"'):
        duskdet.Trainer(toy.cfg, device="cpu", precision="int8")


@pytest.mark.gpu
def test_one_file_serves_a_gpu_too(toy, images):
    Backend("cuda", "own", "int8").skip_unless_usable()
    result = duskdet.quantize(toy.cfg, toy.weights, images, device="cuda")
    assert "in fp16" in str(result)
    cells = [("red", 1, 2), ("blue", 6, 6)]
    for device in "cuda", "cpu":
        assert cells_of(toy.load(device=device, precision="int8").detect(board(*cells))) == cells


def test_a_folder_is_not_taken_for_the_name_of_the_file(toy, images):
    with pytest.raises(duskdet.Error, match="new/ names a folder"):
        duskdet.quantize("toy.cfg", "toy.weights", images, "new/", device="cpu")
    assert not Path("new").exists()


def test_a_file_that_is_cut_off_is_to_be_made_again(calibrated):
    path = Path("toy.int8.json")
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(duskdet.Error, match="cut off, run `duskdet quantize` again"):
        duskdet.Detector("toy.cfg", "toy.weights", precision="int8")
