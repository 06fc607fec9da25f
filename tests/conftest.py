"""Fixtures that the whole suite uses."""

import os
import pickle
import re
import signal
import subprocess
import sys

import cv2
import pytest

import opencv_script
from reference_cases import DATA
from toy_model import write_model

MISSING_TOOL = re.compile(
    "could not import|needs xvfb|is not built|no (MPI|OpenCV 4|pkg-config|cmake)|(font|locale).* installed"
)
"""The reasons of skips that `.ci/run` prevents by installing something."""


def pytest_addoption(parser):
    parser.addoption(
        "--require-tools", action="store_true", help="fail the tests that would skip for lack of a package"
    )


def fail_if_a_tool_is_missing(report, config):
    if config.getoption("--require-tools") and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if MISSING_TOOL.search(reason):
            report.outcome, report.longrepr = "failed", f"{reason}. Install it in .ci/run."
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_a_tool_is_missing((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_a_tool_is_missing((yield), item.config)


@pytest.fixture(scope="session")
def shared():
    """The folder of real models, images and recorded results, which is not part of the repository."""
    if not (DATA / "reference").is_dir():
        pytest.skip("no test data: set DUSKDET_TEST_DATA to the folder of reference models and images")
    return DATA


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests away from the user's own cache, and from the publishers' servers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DUSKDET_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("DUSKDET_MIRROR", "none")
        yield


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_is_heard():
    """A shell makes its background jobs ignore it, and they pass that on to their children."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test on the CPU, and again on a GPU if there is one."""
    from duskdet import _core

    if request.param == "cuda" and not (survey := _core.survey_gpus()).devices:
        pytest.skip(f"no GPU: {survey.problem}")
    return request.param


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def toy(tmp_path, in_scratch_folder):
    """The files of a small detector, in a new working folder."""
    return write_model(tmp_path)


@pytest.fixture(scope="session")
def opencv4():
    """Runs the script on OpenCV 4: the installed one, or the one in the folder DUSKDET_OPENCV4."""
    folder = os.environ.get("DUSKDET_OPENCV4")
    if not folder and not hasattr(cv2.dnn, "readNetFromDarknet"):
        pytest.skip("no OpenCV 4: set DUSKDET_OPENCV4 to a folder made by `pip install --target`")
    environment = {**os.environ, "PYTHONPATH": folder or ""}
    command = [sys.executable, opencv_script.__file__]
    return lambda *words: pickle.loads(subprocess.check_output([*command, *words], env=environment))
