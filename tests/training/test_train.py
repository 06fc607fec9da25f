"""`train` and `detector train`: learning, what a run shows, and how it starts."""

import csv
import os
import re
import subprocess
from contextlib import nullcontext

import cv2
import numpy as np
import pytest

import duskdet
from duskdet._data.faults import Faults
from duskdet._data.image_lists import read_labelled_list
from duskdet._training.run import _label_table
from labelled_sets import COMMAND, SHAPE_NAMES, SIDE, command, draw_shapes, shapes_cfg, start, write_shape_set
from training_tools import stored_floats

CPU = ("--device", "cpu", "--threads", 1)
pytestmark = [
    pytest.mark.filterwarnings("error::duskdet.DuskdetWarning"),
    pytest.mark.usefixtures("in_scratch_folder"),
]


def train(shapes, weights=None, **options):
    """The result and the steps."""
    steps = []
    options = {"device": "cpu", "threads": 1, "on_step": steps.append, **options}
    return duskdet.train(*shapes.files, weights, **options), steps


def test_a_model_learns_generated_shapes_and_then_finds_them(tmp_path, device, capfd):
    shapes = write_shape_set(tmp_path, images=100, max_batches=500, burn_in=50)
    run, steps = train(shapes, device=device, evaluate=True)
    assert capfd.readouterr() == ("", "")
    assert run.map50 > 0.9
    assert [step.iteration for step in steps] == list(range(1, 501))
    assert [step.iteration for step in steps if step.evaluation] == [100, 200, 300, 400, 500]
    assert duskdet.evaluate(*shapes.files, run.weights, device=device).map50 == run.map50
    assert duskdet.evaluate(*shapes.files, run.best_weights, device=device).map50 == run.best_map50

    image, rows = draw_shapes(np.random.default_rng(99))
    found = duskdet.Detector(shapes.cfg, run.weights, shapes.data, device=device).detect(image, threshold=0.4)
    found = sorted(found, key=lambda one: one.xyxy[0])
    assert [one.class_name for one in found] == [SHAPE_NAMES[row[0]] for row in rows]
    for one, (_, x, y, w, h) in zip(found, rows, strict=True):
        edges = np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2]) * SIDE
        assert np.array(one.xyxy) == pytest.approx(edges, abs=4)


def test_a_piped_run_prints_darknets_lines_and_writes_its_files(tmp_path):
    shapes = write_shape_set(tmp_path, data="saveweights=5", ema_alpha=0.9)
    outcome = command("detector", "train", *shapes.files, "-map", "-dont_show", "-show_imgs", *CPU)
    assert outcome.status == 0, outcome.err
    number = r"(\d+\.\d{6})"
    line = r"^ (\d+): #, # avg loss, # rate, # seconds, (\d+) images, # hours left$".replace("#", number)
    logged = np.array(re.findall(line, outcome.out, re.MULTILINE), float)
    assert logged[:, [0, 5]].tolist() == [[k, 8 * k] for k in range(1, 13)]
    assert logged[1:, 2] == pytest.approx(0.9 * logged[:-1, 2] + 0.1 * logged[1:, 1], abs=2e-6)
    assert logged[:3, 3] == pytest.approx(0.005 * (np.arange(1, 4) / 4) ** 4, abs=1e-6)
    assert "mean average precision (mAP@0.50)" in outcome.out and "stretched" in outcome.out

    saved = {path.name.removeprefix("shapes_") for path in (tmp_path / "backup").iterdir()}
    weights = {f"{label}.weights" for label in (5, 10, "last", "ema", "best", "final")}
    assert saved == weights | {"last.resume", "history.csv"}
    assert np.fromfile(shapes.saved("final"), "<i4", 5).tolist() == [0, 2, 5, 96, 0]
    with shapes.saved("history", ".csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["loss"]) for row in rows] == pytest.approx(logged[:, 1], abs=1e-6)
    assert [row["iteration"] for row in rows if row["map50"]] == ["12"]
    for chart in ("chart.png", "chart_shapes.png"):
        assert cv2.imread(chart).std() > 0
    previews = [cv2.imread(str(path)) for path in tmp_path.glob("aug_*.jpg")]
    assert [picture.shape for picture in previews] == [(SIDE, SIDE, 3)] * 8


@pytest.mark.posix
def test_a_terminal_gets_a_progress_bar(tmp_path):
    shapes = write_shape_set(tmp_path)
    screen, terminal = os.openpty()
    pytest.importorskip("termios").tcsetwinsize(terminal, (24, 100))
    with start(
        [*COMMAND, "detector", "train", *shapes.files, "-map", *CPU],
        tmp_path,
        stdout=terminal,
        stderr=subprocess.DEVNULL,
    ) as job:
        assert job.wait(60) == 0
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen), os.close(terminal)
    assert re.search(r"100%.*12/12, loss [\d.]+, rate \S+, mAP [\d.]+%, 00:00 left", shown)
    assert "avg loss" not in shown


@pytest.mark.parametrize("cache_gb", [0, 3.5 * SIDE * SIDE * 3 / 1e9], ids=["none", "some"])
def test_streamed_images_train_exactly_as_cached_ones(tmp_path, device, cache_gb):
    shapes = write_shape_set(tmp_path, mosaic=1)
    cached = train(shapes, device=device, deterministic=True)[0].weights.read_bytes()
    assert (
        train(shapes, device=device, deterministic=True, cache_gb=cache_gb)[0].weights.read_bytes() == cached
    )


def test_the_seed_decides_the_run(tmp_path):
    shapes = write_shape_set(tmp_path, max_batches=4)
    first, again, other = ([step.loss for step in train(shapes, seed=seed)[1]] for seed in (1, 1, 2))
    assert first == again != other


def test_images_are_trained_on_upright(tmp_path):
    from PIL import Image

    shapes = write_shape_set(tmp_path, max_batches=4)
    upright = train(shapes)[1][-1].loss
    for path in (tmp_path / "train").glob("*.png"):
        exif = Image.Exif()
        exif[0x0112] = 6
        with Image.open(path) as picture:
            picture.rotate(90).save(path, exif=exif)
    assert train(shapes)[1][-1].loss == upright != train(shapes, exif=False)[1][-1].loss


def test_a_damaged_image_is_left_out_and_is_no_background(tmp_path):
    shapes = write_shape_set(tmp_path, max_batches=4)
    clean = train(shapes)[1][-1].loss
    (tmp_path / "cut.png").write_bytes((tmp_path / "train/0.png").read_bytes()[:300])
    (tmp_path / "cut.txt").write_text("0 0.5 0.5 0.2 0.2")
    (tmp_path / "train.txt").write_text("cut.png\n" + (tmp_path / "train.txt").read_text())
    with pytest.warns(duskdet.DuskdetWarning, match=r"(?s)cannot be read \(1\).*cut\.png"):
        assert train(shapes)[1][-1].loss == clean


def test_a_finished_model_needs_clear_which_restarts_the_schedule(tmp_path):
    shapes = write_shape_set(tmp_path)
    first, first_steps = train(shapes)
    finished = first.weights.rename("finished.weights")
    with pytest.raises(duskdet.Error, match=r"12 iterations.*max_batches=12.*-clear.*raise max_batches"):
        train(shapes, finished)
    assert not shapes.saved("final").exists()
    steps = train(shapes, finished, clear=True)[1]
    assert [(step.iteration, step.rate) for step in steps] == [
        (step.iteration, step.rate) for step in first_steps
    ]
    assert steps[0].loss < first_steps[0].loss / 2


def test_weights_for_other_classes_give_their_body_and_say_so(tmp_path):
    shapes = write_shape_set(tmp_path)
    (tmp_path / "other.cfg").write_text(shapes_cfg(classes=5))
    duskdet.Trainer("other.cfg", device="cpu").save("other.weights")
    with pytest.warns(duskdet.DuskdetWarning, match="layers 0 to 3 are loaded.*Layers 4 to 5 start fresh"):
        assert train(shapes, "other.weights")[1][0].iteration == 1
    assert command("partial", "other.cfg", "other.weights", "other.conv.2", 2).status == 0
    assert "layers 0 to 1 are loaded" in command("detector", "train", *shapes.files, "other.conv.2", *CPU).err


def test_a_backup_folder_that_cannot_be_made_is_an_error_before_the_first_step(tmp_path):
    shapes = write_shape_set(tmp_path)
    (tmp_path / "backup").write_text("in the way")
    with pytest.raises(duskdet.Error, match="backup cannot be written to"):
        train(shapes, on_step=pytest.fail)


def test_divergence_stops_the_run_and_spares_the_checkpoints(tmp_path, device):
    net = {"policy": "steps", "steps": 6, "scales": "1e30", "max_batches": 50}
    shapes = write_shape_set(tmp_path, data="savelast=5", **net)
    with pytest.raises(duskdet.Error, match=r"iteration 6\b.*learning_rate"):
        train(shapes, device=device)
    assert np.fromfile(shapes.saved("last"), "<i4", 4)[3] == 5 * 8
    assert np.isfinite(stored_floats(shapes.saved("last"))).all()
    assert not shapes.saved("final").exists()


def test_a_batch_of_backgrounds_has_a_finite_loss(tmp_path):
    shapes = write_shape_set(tmp_path, images=60, batch=2, head="iou_loss=ciou")
    for number in range(1, 60):
        (tmp_path / f"train/{number}.txt").write_text("")
    assert np.isfinite([step.loss for step in train(shapes)[1]]).all()


def test_every_one_of_thousands_of_boxes_reaches_the_trainer(tmp_path):
    shapes = write_shape_set(tmp_path, images=1, batch=2, max_batches=1, burn_in=0, head="max=3000")
    centres = np.random.default_rng(0).uniform(0.3, 0.7, (3000, 2))
    (tmp_path / "train/0.txt").write_text(
        "".join(f"{k % 2} {x} {y} 0.3 0.3\n" for k, (x, y) in enumerate(centres))
    )
    trainer = duskdet._core.Trainer(duskdet._inference.model.load_model(shapes.cfg), None)
    trainer.set_labels(1, _label_table(read_labelled_list(tmp_path / "train.txt", 2, Faults())))
    assert len(trainer.samples(0, {0: cv2.imread("train/0.png")})[1]) == 2 * 3000
    assert np.isfinite(train(shapes)[1][0].loss)


@pytest.mark.parametrize(
    "options", [{"seed": -1}, {"device": "gpu"}, {"cache_gb": -1}, {"on_step": 3}, {"precision": "half"}]
)
def test_a_wrong_argument_is_refused_before_any_file_is_read(options):
    with pytest.raises(duskdet.Error, match=next(iter(options))):
        duskdet.train("absent.data", "absent.cfg", **options)


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["-mjpeg_port", 8090], "chart.png"), (["-gpus", "0,0"], "twice"), (["-gpus", "0,999"], "cuda:999")],
)
def test_flags_that_cannot_be_honoured_are_named(tmp_path, flags, message):
    outcome = command("detector", "train", *write_shape_set(tmp_path).files, *flags)
    assert outcome.status != 0 and message in outcome.err


class TestTrainer:
    BOXES = ((0, 1, 0.5, 0.5, 0.3, 0.3), (1, 0, 0.2, 0.7, 0.3, 0.4))

    @pytest.fixture
    def cfg(self, tmp_path):
        (tmp_path / "net.cfg").write_text(shapes_cfg(batch=2, max_batches=3, policy="constant"))
        return tmp_path / "net.cfg"

    @pytest.fixture
    def x(self):
        return np.random.default_rng(0).random((2, 3, SIDE, SIDE))

    def test_steps_lower_the_loss_and_go_past_max_batches(self, cfg, x, device):
        trainer = duskdet.Trainer(cfg, device=device)
        losses = [trainer.step(x, self.BOXES) for _ in range(20)]
        assert losses[-1] < losses[0] / 4
        assert np.isfinite(trainer.step(x, []))
        trainer.save("new/net.weights")
        assert duskdet.Trainer(cfg, "new/net.weights", device=device).iteration == trainer.iteration == 21

    @pytest.mark.parametrize(
        ("row", "message"),
        [
            ([2, 0, 0.5, 0.5, 0.1, 0.1], "image must be .* 0 to 1"),
            ([0, 0.5, 0.5, 0.5, 0.1, 0.1], "class must be"),
            ([0, 0, 24, 24, 8, 8], "fractions"),
            ([0, 0, 0.5, 0.5, np.nan, 0.1], "finite"),
            ([0, 0.5, 0.5, 0.1, 0.1], r"shape is \(1, 5\)"),
        ],
    )
    def test_a_wrong_box_is_refused_and_changes_nothing(self, cfg, x, row, message):
        trainer = duskdet.Trainer(cfg, device="cpu")
        with pytest.raises(duskdet.Error, match=message):
            trainer.step(x, [row])
        assert trainer.step(x, self.BOXES) == duskdet.Trainer(cfg, device="cpu").step(x, self.BOXES)


@pytest.mark.parametrize(
    ("own_cfg", "name", "net", "warns"),
    [
        (shapes_cfg(assignment="aligned"), "model.weights", {}, True),
        (shapes_cfg(assignment="aligned"), "model.weights", {"assignment": "aligned"}, False),
        (shapes_cfg(assignment="aligned"), "other.weights", {}, False),
        (shapes_cfg(), "model.weights", {}, False),
        ("no cfg", "model.weights", {}, False),
        (None, "model.weights", {}, False),
    ],
    ids=["other loss", "same loss", "other weights", "darknet's loss", "faulty cfg", "no cfg"],
)
def test_a_change_of_loss_is_told_only_if_a_model_folder_shows_it(tmp_path, own_cfg, name, net, warns):
    shapes, weights = write_shape_set(tmp_path, max_batches=4, **net), tmp_path / "folder" / name
    duskdet.Trainer(shapes.cfg, device="cpu").save(weights)
    if own_cfg:
        weights.with_name("model.cfg").write_text(own_cfg)
    for begin in (
        lambda: train(shapes, weights, clear=True),
        lambda: duskdet.Trainer(shapes.cfg, weights, device="cpu"),
    ):
        # Any other warning is an error here.
        with pytest.warns(duskdet.DuskdetWarning, match="has assignment=aligned") if warns else nullcontext():
            begin()
