"""How weight gradients are cut up for cards other than the one at hand. Planning needs no card."""

import subprocess
from pathlib import Path

import pytest

from cuda_compiler import nvcc

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def planner(tmp_path_factory):
    program = tmp_path_factory.mktemp("plan") / "program"
    built = nvcc(
        "-o", program, *(ROOT / part / "weight_gradient_plan.cpp" for part in ("cuda/training", "tests/cuda"))
    )
    assert built.returncode == 0, built.stderr
    return program


@pytest.mark.parametrize(
    ("capability", "multiprocessors", "shared_kb", "resident_blocks", "waves"),
    [(75, 40, 64, 1, 3), (86, 82, 99, 1, 1), (89, 128, 99, 1, 1), (80, 108, 163, 2, 1), (90, 132, 227, 2, 1)],
    ids=["T4", "RTX-3090", "RTX-4090", "A100", "H100"],
)
def test_a_weight_gradient_fills_whole_waves_of_the_blocks_that_a_card_holds(
    planner, capability, multiprocessors, shared_kb, resident_blocks, waves
):
    card = map(str, (capability, multiprocessors, shared_kb))
    blocks = int(subprocess.run([planner, *card], capture_output=True, text=True, check=True).stdout)
    assert 0.95 < blocks / (multiprocessors * resident_blocks * waves) <= 1
