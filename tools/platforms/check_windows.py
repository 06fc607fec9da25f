"""Cross-build the wheel and the C library for 64-bit Windows, and test them under Wine.

Needs micromamba, Debian's wine and wine64, and
`pip install uv ziglang scikit-build-core pybind11 apache-tvm-ffi cmake ninja`.
With Wine 8, run it with Python 3.11: later versions call functions of Windows that it lacks.
It works in build/windows, and leaves the wheel in wheelhouse/ and the C library in build/windows/c.
"""

import os
from pathlib import Path

import cross

FOLDER = cross.ROOT / "build/windows"
PREFIX = FOLDER / "python"
C_PREFIX = FOLDER / "c"
C_EXAMPLE = C_PREFIX / "bin/detect.exe"
WINE = {
    "WINEPREFIX": str(FOLDER / "wine"),
    "WINEDEBUG": "-all",
    # NumPy needs more of the C library than Wine's has. Microsoft's comes with conda-forge's Python.
    "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winedbg.exe=",
    # Wine reads the names of files in the locale's encoding.
    "LC_ALL": "C.UTF-8",
}
TESTS = [
    "tests/engine/test_reference_cases.py",
    "tests/inference/test_detector.py",
    "tests/image/test_images.py",
    "tests/io",
    "tests/data/test_new_folder.py",
    "tests/data/test_round_trip.py",
    "tests/training/test_training_reference.py",
    "tests/training/test_stored_formats.py",
    "tests/training/test_train.py",
    "tests/fit/test_fit.py",
]
COMPARE_C_WITH_PYTHON = """
import pathlib, subprocess, sys
import duskdet, numpy, PIL.Image
example, built_in = pathlib.Path(sys.argv[1]), pathlib.Path(duskdet.__file__).with_name("_builtin")
PIL.Image.open(built_in / "sample.jpg").convert("RGB").save(photo := example.with_name("photo.ppm"))
files = [built_in / f"face.{kind}" for kind in ("cfg", "weights", "names")]
name, score, *box = subprocess.check_output([example, *files, photo], text=True).split()
numpy.testing.assert_allclose([list(map(float, box))], duskdet.Detector(*files).detect(photo).xyxy, atol=0.01)
print("The C example gets Python's box.")
"""


def as_windows_path(path: Path) -> str:
    return "Z:" + str(path.resolve()).replace("/", "\\")


def build() -> None:
    version = cross.PYTHON_VERSION.replace(".", "")
    wheel = cross.build_wheel(
        FOLDER,
        "win_amd64",
        f".cp{version}-win_amd64.pyd",
        CMAKE_TOOLCHAIN_FILE=cross.ROOT / "cmake/zig-windows.cmake",
        Python_INCLUDE_DIR=PREFIX / "include",
        Python_LIBRARY=PREFIX / f"libs/python{version}.lib",
    )
    cross.install(wheel, PREFIX / "Lib/site-packages", "windows")
    cross.run("cmake", "--build", FOLDER / "cmake", "--target", "duskdet")
    cross.run("cmake", "--install", FOLDER / "cmake", "--component", "c", "--prefix", C_PREFIX)
    cross.run(
        *("python-zig", "cc", "-target", "x86_64-windows-gnu", "-std=c99", "docs/examples/detect.c"),
        *(f"-I{C_PREFIX / 'include'}", C_PREFIX / "lib/libduskdet.dll.a", "-o", C_EXAMPLE),
    )


def main() -> None:
    args = cross.parse_arguments(__doc__, TESTS)
    cross.require("wine")
    if not args.no_build:
        cross.require("micromamba", "uv", "python-zig", "cmake")
        cross.fetch_python(PREFIX, "win-64")
        build()
    variables = WINE | {"WINEPATH": as_windows_path(PREFIX / "Library/bin")}
    if data := os.environ.get("DUSKDET_TEST_DATA"):
        variables["DUSKDET_TEST_DATA"] = as_windows_path(Path(data))
    cross.run("wine", "winecfg", "-v", "win10", **variables)
    python = ("wine", PREFIX / "python.exe")
    cross.run(*python, "-m", "duskdet", "info", **variables)
    cross.run(*python, "-c", COMPARE_C_WITH_PYTHON, as_windows_path(C_EXAMPLE), **variables)
    cross.run(*python, "-m", "pytest", "-q", "-m", "not gpu and not posix", *args.tests, **variables)


if __name__ == "__main__":
    main()
