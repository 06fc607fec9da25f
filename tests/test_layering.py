"""Folders depend one way only."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
# What each folder may include, besides itself and what those may.
MAY_USE = {
    "core": [],
    "math": ["core"],
    "graph": ["core"],
    "darknet": ["graph"],
    "passes": ["graph"],
    "runtime": ["passes", "math"],
    "cpu": ["runtime"],
    "engine": ["runtime", "darknet"],
    "bindings": ["engine"],
    "device": ["runtime"],
    "ops": ["device"],
    "convolution": ["ops"],
    "detection": ["device"],
    "cudnn": ["convolution"],
    "inference": ["cudnn", "detection"],
    "training": ["inference"],
}


def reachable(folder):
    return {folder}.union(*map(reachable, MAY_USE[folder]))


@pytest.mark.parametrize(
    "folder",
    sorted(path for top in ("csrc", "cuda") for path in (ROOT / top).iterdir() if path.is_dir()),
    ids=lambda path: path.name,
)
def test_a_folder_includes_only_those_below_it(folder):
    includes = [
        (str(file.relative_to(ROOT)), used)
        for file in folder.rglob("*.*")
        for used in re.findall(r'^#include "(\w+)/', file.read_text("utf-8"), re.M)
    ]
    assert includes
    assert [(file, used) for file, used in includes if used not in reachable(folder.name)] == []


def test_python_modules_and_subpackages_form_no_cycle():
    package = ROOT / "python/duskdet"
    uses = {}
    for file in set(package.rglob("*.py")) - {package / "__init__.py"}:
        part = file.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("duskdet"):
                names = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                uses.setdefault(part, set()).update(set(names) - {part})
    assert "_detector" in uses["_cli"]
    graphlib.TopologicalSorter(uses).prepare()
