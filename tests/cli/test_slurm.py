"""Telling ranks from a lone process under Slurm, with its variables and launcher as mocks."""

import json
import os
import sys
from unittest import mock

import pytest

from duskdet._cli import launch
from duskdet._io.ranks import launched_size
from labelled_sets import command
from toy_model import save_board

STEP = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "16", "SLURM_STEP_NUM_TASKS": "16", "SLURM_PROCID": "0"}
SHELL = STEP | {"SLURM_PTY_PORT": "40000", "SLURM_TASK_PID": str(os.getppid())}


@pytest.mark.parametrize(
    ("variables", "size"),
    [
        pytest.param({"SLURM_JOB_ID": "7", "SLURM_NTASKS": "16"}, 1, id="sbatch"),
        pytest.param(STEP, 16, id="srun"),
        pytest.param(SHELL, 1, id="shell"),
        pytest.param(SHELL | {"PMI_SIZE": "16"}, 1, id="shell with PMI-2"),
        pytest.param(SHELL | {"OMPI_COMM_WORLD_SIZE": "4"}, 4, id="Open MPI in a shell"),
        pytest.param(SHELL | {"PMI_SIZE": "16", "MPI_LOCALNRANKS": "8"}, 16, id="MPICH in a shell"),
        pytest.param(SHELL | {"SLURM_TASK_PID": str(os.getpid())}, 16, id="first task of srun in a shell"),
        pytest.param(SHELL | {"SLURM_PROCID": "3"}, 16, id="later task of srun in a shell"),
    ],
)
def test_the_number_of_ranks(variables, size):
    with mock.patch.dict(os.environ, variables, clear=True):
        assert launched_size() == size


@pytest.mark.parametrize(("terminal", "size"), [("/dev/pts/3", 1), (None, 16)])
def test_a_script_that_srun_starts_from_a_shell_is_a_rank(terminal, size):
    task = mock.Mock(
        **{"terminal.return_value": terminal, "parent.return_value.name.return_value": "slurmstepd"}
    )
    with mock.patch.dict(os.environ, SHELL, clear=True), mock.patch("psutil.Process", return_value=task):
        assert launched_size() == size


def test_detect_runs_in_an_interactive_shell(toy):
    with mock.patch.dict(os.environ, SHELL):
        outcome = command(
            "detect", toy.cfg, toy.weights, save_board("a.png", ("red", 0, 0)), "-nogpu", "-dont_show"
        )
    assert outcome.status == 0 and "0: 95%" in outcome.out


def test_the_launcher_of_gpus_does_not_see_a_job_of_one_task(tmp_path, monkeypatch):
    launcher, seen = tmp_path / "mpiexec", tmp_path / "seen.json"
    launcher.write_text(
        f"#!{sys.executable}\nimport json, os\njson.dump(dict(os.environ), open({str(seen)!r}, 'w'))"
    )
    launcher.chmod(0o755)
    monkeypatch.setattr(launch, "find_launcher", lambda: str(launcher))
    monkeypatch.setattr("importlib.util.find_spec", lambda _: object())
    job = {"SLURM_JOBID": "7", "SLURM_TASKS_PER_NODE": "1", "PMIX_RANK": "0", "CUDA_VISIBLE_DEVICES": "2,3"}
    with mock.patch.dict(os.environ, job):
        assert launch.start_ranks(2, ["info"]) == 0
    variables = json.loads(seen.read_text())
    assert job.keys() & variables.keys() == {"CUDA_VISIBLE_DEVICES"}
    assert variables["OMPI_MCA_rmaps_base_oversubscribe"] == "1"
