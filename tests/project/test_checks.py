"""The project's own checks fail when they should."""

import importlib
import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import reference_cases
from labelled_sets import child_environment

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize(
    ("values", "status"), [([1, 2], 0), ([0.9, 2], 1), ([], 3), ([math.nan], 3), ([2, math.nan], 3)]
)
def test_a_benchmarks_target_is_met_only_if_it_was_measured(values, status, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools/benchmarks")
    targets = importlib.import_module("targets")
    both = [targets.Target("time", [1], max, high=1), targets.Target("lead", values, min, low=1)]
    assert targets.exit_status(both) == status


def test_a_lost_recorded_case_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(reference_cases, "RECORDED", tmp_path)
    with pytest.raises(AssertionError, match="has 0 cases, and should have 56"):
        reference_cases.inference_cases()


def test_in_ci_a_missing_package_is_a_failure_and_a_missing_gpu_a_skip(tmp_path):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('absent_oracle')")
    (tmp_path / "test_functions.py").write_text(
        "import pytest\n"
        "def test_package(): pytest.importorskip('absent_oracle')\n"
        "def test_gpu(): pytest.skip('no GPU')\n"
    )
    flags = ["--require-tools", "--continue-on-collection-errors", "-o", f"pythonpath={ROOT}/tests/support"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *flags], cwd=tmp_path, env=child_environment(), capture_output=True
    )
    assert b"1 failed, 1 skipped, 1 error" in done.stdout
