"""Cross-build the wheel for Linux on aarch64, and test inference and training under qemu.

Needs micromamba, Debian's g++-aarch64-linux-gnu and qemu-user, and
`pip install uv auditwheel patchelf scikit-build-core pybind11 apache-tvm-ffi cmake ninja`.
It works in build/aarch64, and leaves the wheel in wheelhouse/.
"""

import shlex
from pathlib import Path

import cross

FOLDER = cross.ROOT / "build/aarch64"
PREFIX = FOLDER / "python"
SYSTEM_LIBRARIES = "/usr/aarch64-linux-gnu"
TESTS = [
    "tests/engine/test_reference_cases.py",
    "tests/inference/test_detector.py",
    "tests/training/test_training_reference.py",
]


def build() -> Path:
    built = cross.build_wheel(
        FOLDER,
        "linux_aarch64",
        f".cpython-{cross.PYTHON_VERSION.replace('.', '')}-aarch64-linux-gnu.so",
        CMAKE_SYSTEM_NAME="Linux",
        CMAKE_SYSTEM_PROCESSOR="aarch64",
        CMAKE_CXX_COMPILER="aarch64-linux-gnu-g++",
        Python_INCLUDE_DIR=PREFIX / f"include/python{cross.PYTHON_VERSION}",
    )
    libraries = f"{SYSTEM_LIBRARIES}/lib"
    cross.run("auditwheel", "repair", "-w", built.parent, built, AUDITWHEEL_LD_LIBRARY_PATH=libraries)
    (repaired,) = built.parent.glob("*manylinux*.whl")
    return repaired


def emulated_python() -> Path:
    """A script that is its own `sys.executable`, so that the processes of a test are emulated too."""
    script, python = PREFIX / "bin/python-emulated", shlex.quote(str(PREFIX / "bin/python3"))
    script.write_text(
        f'#!/bin/sh\nexec qemu-aarch64 -cpu cortex-a76 -L {SYSTEM_LIBRARIES} -0 "$0" {python} "$@"\n'
    )
    script.chmod(0o755)
    return script


def main() -> None:
    args = cross.parse_arguments(__doc__, TESTS)
    cross.require("qemu-aarch64")
    if not args.no_build:
        cross.require("micromamba", "aarch64-linux-gnu-g++", "uv", "auditwheel", "patchelf")
        cross.fetch_python(PREFIX, "linux-aarch64")
        site_packages = PREFIX / f"lib/python{cross.PYTHON_VERSION}/site-packages"
        cross.install(build(), site_packages, "aarch64-manylinux_2_36")
    python = emulated_python()
    cross.run(python, "-m", "duskdet", "info")
    # The full-sized models of the test data are too slow under emulation.
    cross.run(
        python, "-m", "pytest", "-q", "-m", "not gpu", *args.tests, DUSKDET_TEST_DATA=str(FOLDER / "none")
    )


if __name__ == "__main__":
    main()
