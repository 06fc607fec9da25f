"""Compiling small programs against the GPU back end's headers."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def nvcc(*arguments):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not on the PATH")
    flags = ["-std=c++20", "--expt-relaxed-constexpr", f"-I{ROOT / 'csrc'}", f"-I{ROOT / 'cuda'}"]
    return subprocess.run(["nvcc", *flags, *map(str, arguments)], capture_output=True, text=True)
