"""What the checks of other platforms share: a Python for the platform, a wheel for it, and the tests."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE, STDOUT

ROOT = Path(__file__).resolve().parents[2]
# A wheel is built for the version that builds it.
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def parse_arguments(description: str | None, tests: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--no-build", action="store_true", help="test what the last run built")
    parser.add_argument("tests", nargs="*", default=tests, help="pytest's arguments; put -- before flags")
    return parser.parse_args()


def require(*programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        sys.exit(f"Not on the PATH: {', '.join(missing)}. --help says where to get them.")


def run(*command: str | Path, **variables: str) -> None:
    """A failure ends the check. Output is passed on through a pipe, as Python under Wine refuses a file."""
    # With PYTHONPATH the tests could import the checkout in place of the wheel.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    with subprocess.Popen(
        command, 0, cwd=ROOT, env=environment, stdin=PIPE, stdout=PIPE, stderr=STDOUT
    ) as process:
        assert process.stdin and process.stdout
        process.stdin.close()
        while chunk := process.stdout.read(1 << 16):
            sys.stdout.buffer.write(chunk)
            sys.stdout.flush()
    if process.returncode:
        sys.exit(f"{shlex.join(map(str, command))} ended with status {process.returncode}")


def fetch_python(prefix: Path, platform: str) -> None:
    """`platform` is conda's name for it."""
    if not any(prefix.glob("conda-meta/python-*.json")):
        options = ("--quiet", "--yes", "--override-channels", "--channel=conda-forge")
        run(
            "micromamba", "create", *options, "-p", prefix, "--platform", platform, f"python={PYTHON_VERSION}"
        )


def build_wheel(folder: Path, platform: str, module_suffix: str, **defines: str | Path) -> Path:
    """`platform` is the wheel's tag. A second build compiles only what has changed."""
    defines |= {"GPU": "OFF", "CMAKE_COMPILE_WARNING_AS_ERROR": "ON", "PYBIND11_USE_CROSSCOMPILING": "ON"}
    settings = [f"--config-settings=cmake.define.{name}={value}" for name, value in defines.items()]
    shutil.rmtree(folder / "wheel", ignore_errors=True)
    run(
        *(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation"),
        *(f"--wheel-dir={folder / 'wheel'}", f"--config-settings=build-dir={folder / 'cmake'}", *settings),
        ROOT,
        _PYTHON_HOST_PLATFORM=platform,
        SETUPTOOLS_EXT_SUFFIX=module_suffix,
        DUSKDET_OPENCV="opencv-python-headless",
    )
    (wheel,) = folder.glob("wheel/*.whl")
    return wheel


def install(wheel: Path, site_packages: Path, platform: str) -> None:
    """With the requirements of the tests. `platform` is uv's name for it."""
    run(
        *("uv", "pip", "install", "--quiet", "--only-binary=:all:", "--reinstall-package=duskdet"),
        *("--target", site_packages, "--python-platform", platform, "--python-version", PYTHON_VERSION),
        f"{wheel}[test]",
    )
    kept = ROOT / "wheelhouse"
    kept.mkdir(exist_ok=True)
    print(f"Built {shutil.copy(wheel, kept)}", flush=True)
