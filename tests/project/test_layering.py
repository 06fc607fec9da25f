"""Folders depend one way only."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# What each folder may include, besides itself and what those may.
MAY_USE = {
    "csrc/core": [],
    "csrc/math": ["csrc/core"],
    "csrc/graph": ["csrc/core"],
    "csrc/darknet": ["csrc/graph"],
    "csrc/passes": ["csrc/graph"],
    "csrc/runtime": ["csrc/passes", "csrc/math"],
    "csrc/engine": ["csrc/runtime", "csrc/darknet"],
    "csrc/training": ["csrc/runtime", "csrc/darknet"],
    "csrc/cpu": ["csrc/runtime"],
    "csrc/cpu/training": ["csrc/cpu", "csrc/training"],
    "csrc/bindings": ["csrc/engine", "csrc/training"],
    "csrc/c": ["csrc/engine"],
    "cuda/device": ["csrc/runtime"],
    "cuda/ops": ["cuda/device"],
    "cuda/convolution": ["cuda/ops"],
    "cuda/detection": ["cuda/device"],
    "cuda/cudnn": ["cuda/convolution"],
    "cuda/inference": ["cuda/cudnn", "cuda/detection"],
    "cuda/training": ["cuda/inference", "csrc/training"],
}


def reachable(folder):
    return {folder}.union(*map(reachable, MAY_USE[folder]))


def folder_of(file):
    return max((folder for folder in MAY_USE if file.is_relative_to(ROOT / folder)), key=len)


def included_files(file):
    for name in re.findall(r'^#include "(\w+/.*)"', file.read_text("utf-8"), re.M):
        (found,) = [path for top in ("csrc", "cuda") if (path := ROOT / top / name).exists()]
        yield found


@pytest.mark.parametrize(
    "folder",
    sorted(path for top in ("csrc", "cuda") for path in (ROOT / top).iterdir() if path.is_dir()),
    ids=lambda path: path.relative_to(ROOT).as_posix(),
)
def test_a_folder_includes_only_those_below_it(folder):
    includes = [(file, used) for file in folder.rglob("*.*") for used in included_files(file)]
    assert includes
    assert [
        (file, used) for file, used in includes if folder_of(used) not in reachable(folder_of(file))
    ] == []


def test_only_the_os_layer_calls_the_system():
    system = re.compile(
        r'#include <(sys/\w+|dlfcn|fcntl|link|pthread|sched|unistd|windows)\.h>|"/(proc|sys)/'
    )
    sources = [file for top in ("csrc", "cuda") for file in (ROOT / top).rglob("*.*")]
    folders = {file.parent for file in sources if system.search(file.read_text("utf-8"))}
    assert folders == {ROOT / "csrc/core/os" / system for system in ("", "posix", "windows")}


def test_python_modules_and_subpackages_form_no_cycle():
    package = ROOT / "python/duskdet"
    uses = {}
    for file in set(package.rglob("*.py")) - {package / "__init__.py"}:
        part = file.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("duskdet"):
                names = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                uses.setdefault(part, set()).update(set(names) - {part})
    assert "_inference" in uses["_cli"]
    assert [part for part in uses if "_cli" in uses[part]] == ["__main__"]
    graphlib.TopologicalSorter(uses).prepare()


SOURCES = (".h", ".cpp", ".cuh", ".py", "")


def test_the_architecture_page_names_only_files_and_symbols_that_exist():
    tops = ("csrc", "cuda", "python", "tests", "tools", ".ci")
    paths = [path for top in tops for path in (ROOT / top).rglob("*") if "__pycache__" not in path.parts]
    code = "".join(path.read_text("utf-8") for path in paths if path.is_file() and path.suffix in SOURCES)
    words = set(re.findall(r"\w+", code))
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    missing = []
    for name in re.findall(r"`([\w./:]+)`", page):
        if re.search(r"/|\.(h|cpp|pyi?)$", name):
            exists = any(path.as_posix().endswith("/" + name.rstrip("/")) for path in paths)
        else:
            exists = set(re.findall(r"\w+", name)) <= words
        missing += [] if exists else [name]
    assert missing == []
