"""Two real MPI ranks on the CPU, against one process."""

import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import duskdet
from duskdet import _core
from duskdet._cli.launch import find_launcher
from duskdet._training.resume_file import ResumeFile
from labelled_sets import (
    COMMAND,
    LONG_RUN,
    child_environment,
    command,
    shapes_cfg,
    start,
    write_fit_source,
    write_list,
    write_shape_set,
)
from toy_model import board, write_model
from training_tools import stored_floats

CPU = ("--device", "cpu")
# The ranks talk through shared memory and the loopback interface, with Open MPI and with MPICH.
ON_THIS_MACHINE = {
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "HYDRA_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "FI_TCP_IFACE": "lo",
    "FI_SOCKETS_IFACE": "lo",
}


@pytest.fixture(scope="module")
def launcher():
    path = find_launcher()
    if path is None or importlib.util.find_spec("mpi4py") is None:
        pytest.skip("no MPI: pip install mpi4py mpich")
    trial = subprocess.run([path, "-n", "1", "true"], capture_output=True, text=True, env=environment())
    if "as root" in trial.stderr:
        pytest.skip("Open MPI does not run as root: use another user, or pip install mpich")
    return path


pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def environment():
    return child_environment() | ON_THIS_MACHINE


def start_two(launcher, *words):
    return start(
        [launcher, "-n", 2, *COMMAND, *words, *CPU], Path(), env=environment(), stdin=subprocess.DEVNULL
    )


def on_two(launcher, *words):
    """The exit status, standard output and standard error."""
    with start_two(launcher, *words) as job:
        try:
            out, err = job.communicate(timeout=120)
        finally:
            job.terminate()
    return job.returncode, out, err


def test_two_ranks_train_as_one_process_with_two_subdivisions(launcher, tmp_path):
    # A smooth activation, so that rounding cannot tip a kink.
    net = {"max_batches": 6, "burn_in": 0, "learning_rate": 0.001, "mosaic": 1}
    shapes = write_shape_set(tmp_path)
    shapes.cfg.write_text(shapes_cfg(subdivisions=2, **net).replace("leaky", "swish"))
    duskdet.Trainer(shapes.cfg, device="cpu").save("initial.weights")
    alone = command("detector", "train", *shapes.files, "-map", *CPU)
    expected = stored_floats(shapes.saved("final"))

    shapes.cfg.write_text(shapes_cfg(**net).replace("leaky", "swish"))
    status, out, err = on_two(launcher, "detector", "train", *shapes.files, "-map")
    assert status == 0 and err.count("on each of 2 ranks") == 1, err
    change = np.abs(expected - stored_floats("initial.weights")).max()
    assert np.abs(stored_floats(shapes.saved("final")) - expected).max() < 1e-5 * change
    ours, theirs = (np.array(re.findall(r"^ \d+: ([\d.]+),", text, re.M), float) for text in (out, alone.out))
    assert len(ours) == 6 and ours == pytest.approx(theirs, rel=1e-5)
    assert out.splitlines()[-2] == alone.out.splitlines()[-2] and "mean average" in out.splitlines()[-2]


def test_fit_runs_on_two_ranks(launcher, tmp_path):
    write_fit_source(tmp_path / "shapes")
    words = ("fit", "shapes", "out", "--backbone", "face", "--size", "64x64", "--epochs", 2, "--batch", 4)
    status, out, err = on_two(launcher, *words)
    assert status == 0 and out.count("on each of 2 ranks") == 1 and out.count("held-out") == 1, err
    assert duskdet.Detector.load("out", device="cpu").names == ["square", "disc"]
    assert "multiple of the 2 ranks" in on_two(launcher, *words, "--batch", 3)[2]


def test_the_examples_of_the_manual_run(launcher, tmp_path):
    """Two ranks on this CPU stand in for each launcher and its GPUs."""
    shapes = write_shape_set(tmp_path, max_batches=2)
    shapes.data.rename("obj.data"), shapes.cfg.rename("yolov4.cfg")
    page = (Path(__file__).parents[2] / "docs/scaling.md").read_text("utf-8")
    examples = re.findall(r"^[\w =-]*\bduskdet (detector [^#\n]*)", page, re.M)
    assert len(examples) == 3
    for example in set(map(str.strip, examples)):
        if "-gpus" not in example:
            status, _, err = on_two(launcher, *example.split())
            assert status == 0 and Path("backup/yolov4_final.weights").is_file(), err
        elif len(_core.usable_gpus()) < 4:
            assert "cuda:3" in command(*example.split()).err


@pytest.fixture
def toy(tmp_path):
    """Five images, so that the shares differ in length. One, of the second rank's, cannot be read."""
    toy = write_model(tmp_path)
    images = [board(("red", k, 1), ("green", 2, k + 2)) for k in range(5)]
    write_list(tmp_path, "valid", images, [[[0, (k % 3 + 0.5) / 8, 1.5 / 8, 1 / 8, 1 / 8]] for k in range(5)])
    (tmp_path / "valid/3.png").write_bytes(b"")
    toy.data.write_text(f"{toy.data.read_text()}valid=valid.txt\n")
    return toy


def test_the_map_of_two_ranks_is_that_of_one_process(launcher, toy):
    words = ("detector", "map", *toy.darknet_arguments)
    alone = command(*words, *CPU)
    status, out, err = on_two(launcher, *words)
    assert (status, out.splitlines()) == (0, alone.out.splitlines())
    assert "TP = 3, FP = 5, FN = 1" in out and err.count("3.png is empty") == 1


def test_the_report_of_two_ranks_is_that_of_one_process(launcher, toy):
    words = ("detector", "map", *toy.darknet_arguments, "--metric", "coco", "--report")
    assert command(*words, "one", *CPU).status == on_two(launcher, *words, "two")[0] == 0
    assert Path("one/report.json").read_text() == Path("two/report.json").read_text()


def test_a_folder_gives_the_same_files_on_two_ranks(launcher, toy, tmp_path):
    def words(name):
        return ("detect", toy.cfg, toy.weights, "valid", "--json", f"{name}.json", "--save", name)

    assert command(*words("one"), *CPU).status == on_two(launcher, *words("two"))[0] == 1
    found = json.loads(Path("two.json").read_text())
    assert found == json.loads(Path("one.json").read_text())
    assert [len(entry.get("detections", [])) for entry in found] == [2, 2, 2, 0, 2]
    one, two = ({path.name: path.read_bytes() for path in Path(name).iterdir()} for name in ("one", "two"))
    assert len(two) == 4 and one == two


def test_a_fault_of_all_ranks_is_reported_once(launcher, tmp_path):
    shapes = write_shape_set(tmp_path)
    (tmp_path / "train/0.txt").write_text("0 24 24 8 8")
    status, _, err = on_two(launcher, "detector", "train", *shapes.files)
    assert status != 0 and err.count("look like pixels") == 1


def test_a_rank_that_dies_ends_the_job_and_leaves_a_whole_checkpoint(launcher, tmp_path):
    shapes = write_shape_set(tmp_path, data="savelast=2", max_batches=LONG_RUN)
    # Each rank notes its process id, and then becomes the command.
    noting = ["sh", "-c", 'echo $$ > "rank$OMPI_COMM_WORLD_RANK$PMI_RANK.pid"; exec "$@"', "sh"]
    words = [launcher, "-n", 2, *noting, *COMMAND, "detector", "train", *shapes.files, *CPU]
    # A rank that reads the dead one's memory directly would fail before the launcher reports the death.
    variables = environment() | {"MPIR_CVAR_CH4_CMA_ENABLE": "0"}
    with start(words, tmp_path, env=variables, stdin=subprocess.DEVNULL) as job:
        try:
            assert any(line.startswith(" 5: ") for line in job.stdout)
            os.kill(int(Path("rank1.pid").read_text()), signal.SIGKILL)
            out, err = job.communicate(timeout=60)
        finally:
            job.terminate()
    assert job.returncode != 0 and "Killed" in out + err
    assert ResumeFile.read(shapes.saved("last", ".resume")).iteration >= 4
    assert duskdet.Trainer(shapes.cfg, shapes.saved("last"), device="cpu").iteration >= 4


def test_the_ranks_that_gpus_starts_save_when_told_to_stop(launcher, tmp_path):
    shapes = write_shape_set(tmp_path, max_batches=LONG_RUN)
    script = "import sys; from duskdet._cli.launch import start_ranks; sys.exit(start_ranks(2, sys.argv[1:]))"
    words = [sys.executable, "-c", script, "detector", "train", *shapes.files, *CPU]
    with start(words, tmp_path, env=environment(), stdin=subprocess.DEVNULL) as job:
        try:
            assert "avg loss" in job.stdout.readline()
            job.terminate()
            _, err = job.communicate(timeout=60)
        finally:
            job.terminate()
    iteration = int(re.search(r"saved at iteration ([\d,]+)", err)[1].replace(",", ""))
    assert job.returncode == 130 and ResumeFile.read(shapes.saved("last", ".resume")).iteration == iteration


def test_ranks_without_mpi4py_are_told_how_to_get_it(toy, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    outcome = command("detector", "map", *toy.darknet_arguments)
    assert outcome.status == 1 and "one of 4 ranks" in outcome.err and "pip install mpi4py" in outcome.err
