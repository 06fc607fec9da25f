"""An install shows its progress and harms nothing, and a machine that lacks something is told what to get."""

import importlib.util
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from labelled_sets import child_environment

TOOLS = Path(__file__).resolve().parents[2] / "tools"
QUICKSTART = TOOLS / "quickstart.py"
HEADLESS = "opencv-python-headless>=4.5"


def environment_with(folder, cv2=None, package=None, numpy="2.1.0"):
    """A new environment's Python. `cv2` is the text of that module."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    (packages / "numpy.py").write_text(f"__version__ = {numpy!r}")
    if cv2:
        (packages / "cv2.py").write_text(cv2)
    if package:
        (record := packages / f"{package.replace('-', '_')}-4.dist-info").mkdir()
        (record / "METADATA").write_text(f"Name: {package}\nVersion: 4\n")
    return folder / "bin/python"


def opencv_requirements(python, **variables):
    script = "import runpy, sys; print(*runpy.run_path(sys.argv[1])['requirements']())"
    command = [python, "-c", script, TOOLS / "opencv_requirement.py"]
    return subprocess.check_output(command, env=variables, text=True).split()


@pytest.mark.parametrize(
    ("installed", "expected"),
    [
        ({}, [HEADLESS]),
        ({"cv2": "__version__ = '4.12.0'", "package": "opencv-python"}, ["opencv-python>=4.5"]),
        (
            {"cv2": "__version__ = '5.0.0'", "package": "opencv-contrib-python"},
            ["opencv-contrib-python>=4.5"],
        ),
        ({"cv2": "__version__ = '4.10.0-dev'; print('built by hand')"}, []),
        ({"cv2": "__version__ = '4.6.0'", "numpy": "1.24.2"}, ["numpy<2"]),
        ({"cv2": "__version__ = '4.2.0'", "package": "opencv-python"}, ["opencv-python>=4.5"]),
        ({"cv2": "__version__ = '3.4.0'"}, [HEADLESS]),
        ({"cv2": "raise ImportError('libGL.so.1')", "package": "opencv-python"}, [HEADLESS]),
    ],
)
def test_a_build_requires_no_opencv_that_would_overwrite_a_usable_one(installed, expected, tmp_path):
    assert opencv_requirements(environment_with(tmp_path, **installed)) == expected


def test_the_users_opencv_is_seen_through_build_isolation(tmp_path):
    python = environment_with(tmp_path / ".venv", "__version__ = '4.12.0'", "opencv-python")
    (overlay := tmp_path / "pip-build-env-1").mkdir()
    (overlay / "sitecustomize.py").write_text("import sys; sys.modules['cv2'] = None")
    assert opencv_requirements(python, PYTHONPATH=str(overlay)) == ["opencv-python>=4.5"]
    uvs = environment_with(tmp_path / "builds-v0/.tmp1")
    for variables in (
        {"PATH": f"{uvs.parent}:{python.parent}"},
        {"PATH": str(uvs.parent), "PWD": str(overlay)},
    ):
        assert opencv_requirements(uvs, **variables) == ["opencv-python>=4.5"]


def test_a_variable_chooses_the_opencv(tmp_path):
    python = environment_with(tmp_path)
    assert opencv_requirements(python, DUSKDET_OPENCV="none") == []
    assert opencv_requirements(python, DUSKDET_OPENCV="opencv-python") == ["opencv-python>=4.5"]
    with pytest.raises(subprocess.CalledProcessError):
        opencv_requirements(python, DUSKDET_OPENCV="cv2")


def test_the_quickstart_is_never_silent_for_long_and_shows_a_failure_whole(capsys):
    spec = importlib.util.spec_from_file_location("quickstart", QUICKSTART)
    spec.loader.exec_module(quickstart := importlib.util.module_from_spec(spec))
    quickstart.MAX_SILENT_SECONDS = 0.05
    build = "import time; print('  [3/90] Building CXX a.o\\nchatter', flush=True); time.sleep(1); exit(7)"
    with pytest.raises(SystemExit, match="7"):
        quickstart.run_with_progress(sys.executable, "-c", build)
    printed = capsys.readouterr()
    assert printed.out.count("Compiled 3 of 90") > 1
    assert ("chatter" in printed.out, "chatter" in printed.err) == (False, True)
    assert any(name.startswith("scikit-build-core") for name in quickstart.build_requirements())


def test_a_missing_compiler_gets_the_remedy(tmp_path):
    environment = {**os.environ, "PATH": str(tmp_path), "CXX": ""}
    done = subprocess.run([sys.executable, QUICKSTART], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("No C++ compiler was found. Install one (`sudo apt install g++`")


def test_an_opencv_without_libgl_gets_the_remedy_and_spares_still_images(toy):
    Path("cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    script = """
import numpy, duskdet
detector = duskdet.Detector("toy.cfg", "toy.weights", device="cpu")
print(len(detector.detect(numpy.full((64, 64, 3), 255, numpy.uint8))) > 0)
try:
    detector.detect(numpy.zeros((64, 64), numpy.uint8))
except duskdet.Error as error:
    print(error)
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], env=child_environment(), capture_output=True, text=True, check=True
    ).stdout
    assert printed.startswith("True\nOpenCV cannot be imported (libGL.so.1")
    assert "opencv-python-headless" in printed


def test_asking_the_quickstart_for_help_is_no_failure():
    assert "quickstart.py test" in subprocess.check_output([sys.executable, QUICKSTART, "--help"], text=True)
