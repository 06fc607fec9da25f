"""A plugin of the build back end: it chooses the OpenCV that a build from source requires.

PyPI's four OpenCV packages all install the same `cv2` folder, and pip does not know that they conflict. A
fixed requirement of one would overwrite another, so the requirement names the one that is already there.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

DEFAULT = "opencv-python-headless"
PACKAGES = ("opencv-contrib-python", "opencv-python", "opencv-contrib-python-headless", DEFAULT)
OLDEST = (4, 5)
_FIRST_ALWAYS_BUILT_FOR_NUMPY_2 = (4, 11)
_PROBE = f"""
import importlib.metadata, json, cv2, numpy
packages = [name for name in {PACKAGES} if any(importlib.metadata.distributions(name=name))]
versions = [[int(part) for part in module.__version__.split(".")[:2]] for module in (cv2, numpy)]
print(json.dumps([packages, *versions]))
"""


def dynamic_metadata(settings: Any, project: Any) -> dict[str, list[str]]:
    return {"dependencies": requirements()}


def dynamic_wheel(settings: Any) -> dict[str, bool]:
    """Tells installers not to rely on the requirements that an sdist lists."""
    return {"dependencies": True}


def requirements() -> list[str]:
    if chosen := os.environ.get("DUSKDET_OPENCV", "").strip():
        if chosen not in (*PACKAGES, "none"):
            sys.exit(f"DUSKDET_OPENCV is {chosen!r}, but must be `none` or one of {', '.join(PACKAGES)}.")
        return [] if chosen == "none" else [_at_least_oldest(chosen)]
    if (found := _installed_opencv(_target_python())) is None:
        return [_at_least_oldest(DEFAULT)]
    packages, version, numpy_version = found
    if tuple(version) < OLDEST:
        return [_at_least_oldest([*packages, DEFAULT][0])]
    # The system's OpenCV, or one built by hand, is no package of pip's, and needs no requirement.
    kept = [_at_least_oldest(name) for name in packages[:1]]
    # Another of our requirements could raise NumPy to 2, under which such an OpenCV no longer imports.
    needs_numpy_1 = numpy_version[0] == 1 and tuple(version) < _FIRST_ALWAYS_BUILT_FOR_NUMPY_2
    return [*kept, "numpy<2"] if needs_numpy_1 else kept


def _at_least_oldest(package: str) -> str:
    return f"{package}>={OLDEST[0]}.{OLDEST[1]}"


def _installed_opencv(python: str) -> Any:
    """Its packages, its version and NumPy's, or None if `python` cannot import it."""
    # pip isolates a build by these two variables, and runs it with the target's own Python.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONNOUSERSITE"}
    if "pip-build-env-" in environment.get("PYTHONPATH", ""):
        del environment["PYTHONPATH"]
    done = subprocess.run([python, "-c", _PROBE], env=environment, capture_output=True)
    return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


def _target_python() -> str:
    """uv builds in an environment of its own, so its target has to be looked for as uv looks for it."""
    if not Path(sys.prefix).parent.name.startswith("builds-v"):
        return sys.executable
    found = (shutil.which("python3", path=one) or shutil.which("python", path=one) for one in _uv_folders())
    return next(filter(None, found), sys.executable)


def _uv_folders() -> Iterator[Path]:
    """Folders of programs: the active environment's, conda's, those of the nearest .venv, then any."""
    # uv replaces VIRTUAL_ENV and changes the working folder, but PATH and PWD still tell of the user's.
    on_path = [folder for folder in map(Path, os.get_exec_path()) if not folder.is_relative_to(sys.prefix)]
    yield from (folder for folder in on_path if (folder.parent / "pyvenv.cfg").exists())
    if os.environ.get("CONDA_DEFAULT_ENV", "base") != "base":
        yield from (Path(os.environ.get("CONDA_PREFIX", ""), part) for part in ("bin", ""))
    start = Path(os.environ.get("PWD", "."))
    yield from (folder / ".venv" / part for folder in (start, *start.parents) for part in ("bin", "Scripts"))
    yield from on_path
