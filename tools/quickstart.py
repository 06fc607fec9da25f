"""Set duskdet up in .venv, and then find the face in the sample photograph or run the tests.

    python3 tools/quickstart.py
    python3 tools/quickstart.py test [PYTEST ARGUMENTS]

It needs only Python and a C++ compiler, and downloads only from the Python package index. The GPU back end is
built if the machine has both nvcc and an NVIDIA driver.
"""

from __future__ import annotations

import ast
import importlib.util
import os
import queue
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / "bin" / "python"
PIP_INSTALL = (PYTHON, "-m", "pip", "install", "--disable-pip-version-check")
MAX_SILENT_SECONDS = 15.0


def missing_prerequisite() -> str:
    if sys.version_info < (3, 10):  # noqa: UP036
        return f"duskdet needs Python 3.10 or later, and this is {sys.version.split()[0]}."
    compilers = shlex.split(os.environ.get("CXX", ""))[:1] or ["c++", "g++", "clang++"]
    if not any(map(shutil.which, compilers)):
        return (
            "No C++ compiler was found. Install one (`sudo apt install g++`, or `sudo dnf install gcc-c++`), "
            "or name it in CXX."
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python's headers are missing. Install python3-dev (apt) or python3-devel (dnf)."
    if not importlib.util.find_spec("ensurepip"):
        return "This Python cannot make environments: `sudo apt install python3-venv`."
    return ""


def run(*command: str | Path) -> None:
    if status := subprocess.run(command, cwd=ROOT).returncode:
        sys.exit(status)


def progress_in(line: str) -> str:
    """What a line of pip's, CMake's or Ninja's output says of the progress, if anything."""
    if step := re.match(r"\s*\[(\d+)/(\d+)\] (Building|Linking)", line):
        return f"Compiled {step[1]} of {step[2]}"
    if package := re.match(r"\s*Collecting ([\w.-]+)", line):
        return f"Fetching {package[1]}"
    if choice := re.match(r"\s*-- duskdet: (.*)", line):
        return choice[1]
    return "Installing" if line.startswith("Installing collected") else ""


def run_with_progress(*command: str | Path) -> None:
    """Show only the progress, also while one long step runs. After a failure, show everything."""
    process = subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    lines: queue.Queue[str] = queue.Queue()

    def read() -> None:
        for line in process.stdout or ():
            lines.put(line)
        lines.put("")

    threading.Thread(target=read, daemon=True).start()
    log, state, start = [], "Starting", time.monotonic()
    shown_at, in_place = start, sys.stdout.isatty()
    period = 1 if in_place else MAX_SILENT_SECONDS
    while True:
        try:
            if not (line := lines.get(timeout=period / 10)):
                break
        except queue.Empty:
            line = ""
        log.append(line)
        if (news := progress_in(line)) or time.monotonic() - shown_at >= period:
            state, shown_at = news or state, time.monotonic()
            minutes, seconds = divmod(int(shown_at - start), 60)
            text = f"  {minutes}:{seconds:02}  {state}"
            print(f"{text[:79]:79}" if in_place else text, end="\r" if in_place else "\n", flush=True)
    if in_place:
        print()
    if status := process.wait():
        print("".join(log), file=sys.stderr)
        sys.exit(status)


def build_requirements() -> list[str]:
    # Python 3.10 has no tomllib.
    (listed,) = re.findall(
        r"^requires = (\[.*?\])$", (ROOT / "pyproject.toml").read_text("utf-8"), re.M | re.S
    )
    return [*ast.literal_eval(listed), "cmake>=3.26", "ninja"]


def install(target: str) -> None:
    # Build tools that stay in the environment keep their paths, so a second run compiles nothing.
    print("Fetching the build tools.", flush=True)
    run_with_progress(*PIP_INSTALL, *build_requirements())
    # CUDA code takes most of a build's time, and is of no use without a driver.
    gpu = "AUTO" if shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists() else "OFF"
    scope = "" if gpu == "AUTO" else " for the CPU, as there is no NVIDIA driver"
    print(f"Building duskdet{scope}. The first time takes a few minutes.", flush=True)
    settings = ["--config-settings=build-dir=build/quickstart", f"--config-settings=cmake.define.GPU={gpu}"]
    run_with_progress(*PIP_INSTALL, "--verbose", "--no-build-isolation", *settings, target)


def main() -> None:
    action, *extra = sys.argv[1:] or ["detect"]
    if action in ("-h", "--help"):
        print(__doc__)
        return
    if action not in ("detect", "test"):
        sys.exit(__doc__)
    if problem := missing_prerequisite():
        sys.exit(problem)
    if not PYTHON.exists():
        run(sys.executable, "-m", "venv", ENVIRONMENT)
    # The build looks for CMake and Ninja there.
    os.environ["PATH"] = f"{PYTHON.parent}{os.pathsep}{os.environ.get('PATH', '')}"
    install(".[test]" if action == "test" else ".")
    if action == "test":
        run(PYTHON, "-m", "pytest", *extra)
    else:
        run(PYTHON, "-m", "duskdet", "detect", *extra)
        print(f"To use the `duskdet` command: source {shlex.quote(str(ENVIRONMENT / 'bin/activate'))}")


if __name__ == "__main__":
    main()
