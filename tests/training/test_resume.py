"""Stopping a run, by choice or by a fault, and going on from there."""

import json
import resource
import shlex
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import duskdet
from duskdet._training.loader import ImageLoader
from duskdet._training.resume_file import ResumeFile
from labelled_sets import COMMAND, LONG_RUN, MODERN_RECIPE, command, shapes_cfg, start, write_shape_set

pytestmark = [
    pytest.mark.filterwarnings("error::duskdet.DuskdetWarning"),
    pytest.mark.usefixtures("in_scratch_folder"),
]


def train(shapes, weights=None, **options):
    return duskdet.train(
        *shapes.files, weights, **{"device": "cpu", "threads": 1, "deterministic": True, **options}
    )


def at(iteration, action):
    return lambda step: step.iteration == iteration and action()


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def interrupted(shapes, iteration, **options):
    with pytest.raises(KeyboardInterrupt):
        train(shapes, on_step=at(iteration, press_ctrl_c), **options)
    return shapes.saved("last")


def outcome(shapes):
    """Every saved weights file, and the history without its times. They are removed."""
    weights = {path.name: path.read_bytes() for path in (shapes.folder / "backup").glob("*.weights")}
    history = [row.rpartition(",")[0] for row in shapes.saved("history", ".csv").read_text().splitlines()]
    shutil.rmtree(shapes.folder / "backup")
    return weights, history


@pytest.mark.parametrize(
    "net", [{"mosaic": 1, "ema_alpha": 0.9}, {"adam": 1, "subdivisions": 2}, MODERN_RECIPE], ids=str
)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, device, net):
    shapes = write_shape_set(tmp_path, max_batches=130, **net)
    train(shapes, seed=7, evaluate=True, device=device)
    unbroken = outcome(shapes)
    last = interrupted(shapes, 105, seed=7, evaluate=True, device=device)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert not shapes.saved("final").exists()
    train(shapes, last, evaluate=True, device=device)
    assert outcome(shapes) == unbroken


def test_an_exception_from_on_step_saves_and_comes_through(tmp_path):
    shapes = write_shape_set(tmp_path)
    with pytest.raises(ZeroDivisionError):
        train(shapes, on_step=at(5, lambda: 1 / 0))
    assert ResumeFile.read(shapes.saved("last", ".resume")).iteration == 5


def test_an_image_that_vanishes_saves_and_is_named(tmp_path):
    shapes = write_shape_set(tmp_path, max_batches=100)
    with pytest.raises(duskdet.Error, match=r"3\.png does not exist"):
        train(shapes, cache_gb=0, on_step=at(2, (tmp_path / "train/3.png").unlink))
    assert ResumeFile.read(shapes.saved("last", ".resume")).iteration >= 2


@pytest.mark.parametrize("length", [100, 105], ids=["at the end", "on the way"])
def test_a_run_whose_validation_images_vanish_is_saved(tmp_path, length):
    shapes = write_shape_set(tmp_path, max_batches=length)
    with pytest.raises(duskdet.Error, match="none of the 7 images can be read"):
        train(shapes, evaluate=True, cache_gb=0, on_step=at(2, lambda: shutil.rmtree(tmp_path / "valid")))
    assert ResumeFile.read(shapes.saved("last", ".resume")).iteration == 100
    assert shapes.saved("final").exists() == (length == 100) and not shapes.saved("best").exists()


@pytest.mark.parametrize("is_extended", [False, True])
def test_a_run_that_loses_an_image_after_its_last_step_is_finished_by_a_resume(
    tmp_path, monkeypatch, is_extended
):
    shapes, image = write_shape_set(tmp_path, max_batches=6), tmp_path / "train/3.png"
    content, load = image.read_bytes(), ImageLoader.load
    flags = ["-map", "-nogpu", "--threads", 1, "--cache-gb", 0]

    def lose_and_load(loader, indices):
        image.unlink(missing_ok=True)
        return load(loader, indices)

    def train_to_the_end(load_for_statistics):
        if is_extended:
            shapes.cfg.write_text(shapes_cfg(max_batches=4))
            train(shapes)
            shapes.cfg.write_text(shapes_cfg(max_batches=6))
        with monkeypatch.context() as patch:
            patch.setattr(ImageLoader, "load", load_for_statistics)
            return command("detector", "train", *shapes.files, *[shapes.saved("last")] * is_extended, *flags)

    assert train_to_the_end(load).status == 0
    unbroken = outcome(shapes)
    stopped = train_to_the_end(lose_and_load)
    assert stopped.status == 1 and "3.png does not exist" in stopped.err
    assert "saved at iteration 6. To go on" in stopped.err
    image.write_bytes(content)

    copy = shutil.copytree(tmp_path / "backup", tmp_path / "copy") / "shapes_last.weights"
    assert "nothing is left to do" in command("detector", "train", *shapes.files, copy, *flags).err
    resume = "detector", "train", *shapes.files, shapes.saved("last"), *flags
    assert command(*resume).status == 0
    assert "nothing is left to do" in command(*resume).err
    assert outcome(shapes) == unbroken


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_saves_and_prints_the_command_that_goes_on(tmp_path, number):
    shapes = write_shape_set(tmp_path, max_batches=LONG_RUN)
    words = [*COMMAND, "detector", "train", *shapes.files, "--Clear", "--device", "cpu"]
    with start(words, tmp_path) as job:
        assert "avg loss" in job.stdout.readline()
        job.send_signal(number)
        _, err = job.communicate(timeout=60)
    assert job.returncode == 130 and "stopping after this step" in err and "error" not in err
    iteration = ResumeFile.read(shapes.saved("last", ".resume")).iteration
    shapes.cfg.write_text(shapes_cfg(max_batches=iteration + 4))
    resumed = command(*shlex.split(err.partition("To go on, run:\n")[2].splitlines()[0])[1:])
    assert resumed.out.startswith(f" {iteration + 1}: ")
    assert "resuming exactly" in resumed.err and "the cfg has changed" in resumed.err


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("shapes_*.*")}


@pytest.mark.parametrize("origin", [None, "best", "last"])
def test_a_new_run_sets_an_earlier_one_aside(tmp_path, origin):
    shapes, backup = write_shape_set(tmp_path, data="saveweights=6"), tmp_path / "backup"
    train(shapes, evaluate=True)
    first = files_in(backup)
    flags = [shapes.saved(origin), "-clear"] if origin else []
    err = command("detector", "train", *shapes.files, *flags, "-map", "--seed", 1, "-nogpu").err
    assert f"an earlier run are now in {backup / 'shapes_earlier_1'}." in err
    second = files_in(backup)
    assert len(first) == 7 and all(second[name] != first[name] for name in first)
    train(shapes)
    assert [files_in(backup / f"shapes_earlier_{number}") for number in (1, 2)] == [first, second]
    assert not shapes.saved("best").exists()


def test_a_run_that_was_set_aside_resumes_with_its_best_weights(tmp_path):
    shapes, shelf = write_shape_set(tmp_path, max_batches=110, batch=2), tmp_path / "backup/shapes_earlier_1"
    interrupted(shapes, 101, evaluate=True)
    best = shapes.saved("best").read_bytes()
    interrupted(shapes, 2, seed=1)
    steps = []
    run = train(shapes, shelf / "shapes_last.weights", on_step=steps.append)
    assert steps[0].iteration > 101 and run.best_weights.read_bytes() == best


def test_a_copy_of_the_last_weights_resumes_in_place(tmp_path):
    shapes = write_shape_set(tmp_path, max_batches=110, batch=2)
    interrupted(shapes, 101, evaluate=True)
    Path("safe").mkdir()
    for path in (tmp_path / "backup").glob("shapes_last.*"):
        shutil.copy(path, "safe")
    assert train(shapes, "safe/shapes_last.weights").best_weights.exists()
    assert not (tmp_path / "backup/shapes_earlier_1").exists()
    shutil.rmtree(tmp_path / "backup")
    assert train(shapes, "safe/shapes_last.weights").best_weights is None


def test_the_numbered_weights_of_two_runs_are_not_mixed(tmp_path):
    shapes, backup = write_shape_set(tmp_path, data="saveweights=4"), tmp_path / "backup"
    interrupted(shapes, 5)
    train(shapes, seed=1)
    second = files_in(backup)
    train(shapes, backup / "shapes_earlier_1/shapes_last.weights")
    assert files_in(backup / "shapes_earlier_2") == second and not shapes.saved(4).exists()


def test_bare_weights_say_what_is_lost(tmp_path):
    shapes, steps = write_shape_set(tmp_path), []
    bare = shutil.copy(interrupted(shapes, 5), "bare.weights")
    with pytest.warns(duskdet.DuskdetWarning, match="from iteration 5 without its momentum"):
        train(shapes, bare, on_step=steps.append)
    assert steps[0].iteration == 6


def test_a_resume_file_is_not_applied_to_other_weights(tmp_path):
    shapes = write_shape_set(tmp_path)
    other = interrupted(shapes, 3, seed=1).read_bytes()
    shutil.rmtree(tmp_path / "backup")
    interrupted(shapes, 5).write_bytes(other)
    with pytest.warns(duskdet.DuskdetWarning, match="no .resume file of its own.*iteration 3"):
        train(shapes, shapes.saved("last"))


def test_a_kill_between_the_two_files_of_a_save_loses_nothing(tmp_path):
    shapes = write_shape_set(tmp_path, data="savelast=4")
    train(shapes)
    unbroken = outcome(shapes)
    earlier = interrupted(shapes, 4).read_bytes()
    interrupted(shapes, 7, weights=shapes.saved("last")).write_bytes(earlier)
    draft = shapes.saved("last", ".weights.123.part")
    draft.touch()
    train(shapes, shapes.saved("last"))
    assert not draft.exists()
    assert outcome(shapes) == unbroken


def test_changed_labels_are_pointed_out(tmp_path):
    shapes = write_shape_set(tmp_path)
    last = interrupted(shapes, 3)
    (tmp_path / "train/0.txt").write_text("")
    with pytest.warns(duskdet.DuskdetWarning, match="labels have changed"):
        train(shapes, last)


def test_a_damaged_or_newer_resume_file_is_refused(tmp_path):
    shapes = write_shape_set(tmp_path)
    last, path = interrupted(shapes, 3), shapes.saved("last", ".resume")
    whole = path.read_bytes()
    with np.load(path) as archive:
        arrays = dict(archive)
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle], whole[:middle] + bytes(64) + whole[middle + 64 :], b"<html>"):
        path.write_bytes(damaged)
        with pytest.raises(duskdet.Error, match=r"last\.resume is damaged"):
            train(shapes, last)
    with path.open("wb") as file:
        np.savez(
            file, **arrays | {"header": json.dumps(json.loads(arrays["header"].item()) | {"version": 99})}
        )
    with pytest.raises(duskdet.Error, match=r"version 99.*Upgrade"):
        train(shapes, last)


@pytest.mark.parametrize("room", [0.5, 1.5], ids=["in-the-weights", "in-the-resume-file"])
def test_a_full_disk_is_an_error_that_leaves_the_last_checkpoint_whole(tmp_path, room):
    shapes = write_shape_set(tmp_path, data="savelast=4")
    train(shapes)
    unbroken = outcome(shapes)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    most_bytes = int(room * len(unbroken[0]["shapes_last.weights"]))
    # Past this limit a write fails half done, as it does on a full disk.
    fill_disk = at(6, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, limits[1])))
    try:
        with pytest.raises(duskdet.Error, match=r"shapes_last.*cannot.*writ"):
            train(shapes, on_step=fill_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list((tmp_path / "backup").glob("*part"))
    assert ResumeFile.read(shapes.saved("last", ".resume")).iteration == 4
    train(shapes, shapes.saved("last"))
    assert outcome(shapes) == unbroken


def test_a_run_survives_being_killed(tmp_path):
    shapes = write_shape_set(tmp_path, max_batches=100)
    tool = Path(__file__).parents[2] / "tools/kill_training.py"
    with start([sys.executable, tool, *shapes.files, "--kills", 3], tmp_path) as job:
        out, err = job.communicate(timeout=300)
    assert job.returncode == 0 and out.startswith("3 kills"), out + err


def test_a_second_run_under_the_same_names_is_refused_until_the_first_ends(tmp_path):
    shapes = write_shape_set(tmp_path, max_batches=LONG_RUN)
    with start(
        [*COMMAND, "detector", "train", *shapes.files, "--device", "cpu", "--threads", 1], tmp_path
    ) as job:
        try:
            assert "avg loss" in job.stdout.readline()
            shapes.cfg.write_text(shapes_cfg())
            with pytest.raises(duskdet.Error, match=r"another training is writing .*shapes_\*"):
                train(shapes)
            duskdet.train(shapes.data, shutil.copy(shapes.cfg, "other.cfg"), device="cpu")
        finally:
            job.kill()
    assert train(shapes).weights.is_file()


def test_best_weights_from_after_the_last_checkpoint_are_not_replaced_by_worse(tmp_path):
    shapes = write_shape_set(tmp_path, images=60, max_batches=200, burn_in=20)
    interrupted(shapes, 5, evaluate=True)
    early = {path: path.read_bytes() for path in (tmp_path / "backup").glob("shapes_last.*")}
    good = train(shapes, shapes.saved("last"), evaluate=True)
    best = good.best_weights.read_bytes()
    for path, content in early.items():
        path.write_bytes(content)
    shapes.cfg.write_text(shapes_cfg(max_batches=8))
    with pytest.warns(duskdet.DuskdetWarning, match="cfg has changed"):
        poor = train(shapes, shapes.saved("last"), evaluate=True)
    assert poor.map50 < poor.best_map50 == good.best_map50 and poor.best_weights.read_bytes() == best
