"""A machine that lacks something is told what to install."""

import os
import subprocess
import sys
from pathlib import Path

from labelled_sets import child_environment

QUICKSTART = Path(__file__).resolve().parents[2] / "tools" / "quickstart.py"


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
