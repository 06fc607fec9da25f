"""Cross-build the wheel and the C library for 64-bit Windows, and test them under Wine.

Needs micromamba, Debian's wine and wine64, and
`pip install uv ziglang scikit-build-core pybind11 apache-tvm-ffi cmake ninja`.
It works in build/windows, and leaves the wheel in wheelhouse/ and the C library in build/windows/c.
"""

import os
from pathlib import Path

import cross

FOLDER = cross.ROOT / "build/windows"
PREFIX = FOLDER / "python"
C_PREFIX = FOLDER / "c"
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
]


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
    cross.run_aloud(*python, "-m", "duskdet", "info", **variables)
    cross.run_aloud(*python, "-m", "pytest", "-q", "-m", "not gpu", *args.tests, **variables)


if __name__ == "__main__":
    main()
