"""The package is one shared library, which knows how it was built and needs no NVIDIA software to import."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from duskdet import _core


def test_core_and_bindings_are_one_library():
    library = Path(_core.__file__)
    tag = library.name.removeprefix("_core")
    others = [path for path in library.parent.rglob("*.so*") if not path.name.startswith("_core.")]
    assert tag.endswith(".so")
    assert not others


def test_reported_flags_are_those_of_the_build():
    expected = os.environ.get("DUSKDET_EXPECTED_BUILD")
    if not expected:
        pytest.skip("set DUSKDET_EXPECTED_BUILD, such as to 'GPU=ON CUDNN=OFF'")
    info = _core.build_info()
    word = {True: "ON", False: "OFF"}
    assert f"GPU={word[info['gpu']]} CUDNN={word[info['cudnn']]}" == expected
    assert bool(info["cuda_architectures"]) == info["gpu"]


@pytest.mark.skipif(
    not Path("/proc/cpuinfo").exists(), reason="needs Linux's list of the processor's features"
)
def test_the_usable_kernels_are_those_that_the_system_lists():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"avx2": {"avx2", "fma"}, "avx512": {"avx512f", "avx512vl", "avx512bw", "avx512dq"}}
    expected = {name for name, features in needs.items() if features <= flags}
    assert set(_core.usable_instruction_sets()) - {"portable", "neon"} == expected


def test_importing_loads_no_nvidia_library():
    script = "import duskdet._core; print(open('/proc/self/maps').read())"
    maps = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "_core" in maps
    assert not [name for name in ("libcuda", "libcudnn", "libnccl", "libnvjpeg") if name in maps]


def test_a_machine_without_a_gpu_is_told_why():
    script = (
        "from duskdet import _core; found = _core.survey_gpus(); print(len(found.devices), found.problem)"
    )
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    answer = subprocess.run(
        [sys.executable, "-c", script], env=hidden, capture_output=True, text=True, check=True
    )
    assert answer.stdout.startswith("0 ")
    assert ("NVIDIA driver" if _core.build_info()["gpu"] else "no GPU support") in answer.stdout
