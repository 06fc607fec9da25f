"""The examples of the manual's pages on detection and `fit` run as they are written."""

import ctypes
import re
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import pytest

from duskdet import darknet
from duskdet._fit import designs, schedule
from labelled_sets import command, write_fit_source
from mirror import publish, serving
from toy_model import board, save_board, write_model

DOCS = Path(__file__).resolve().parents[2] / "docs"


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """The files that the examples name, with a small model in the place of the real one."""
    monkeypatch.chdir(tmp_path)
    toy = write_model(tmp_path, names=["dog", "car", "person"])
    for file, name in zip(toy.files, ("yolov3-tiny.cfg", "yolov3-tiny.weights", "coco.names"), strict=True):
        shutil.copy(file, name)
    shutil.copy(toy.data, "coco.data")
    for name in ("dog.jpg", "photo.jpg", "photos/a.jpg", "aerial.tif"):
        Path(name).parent.mkdir(exist_ok=True)
        cv2.imwrite(name, board(("red", 2, 2)))
    Path("list.txt").write_text(f"{save_board('b.png', ('red', 0, 0))}\n")
    writer = cv2.VideoWriter("clip.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 10, (64, 64))
    writer.write(board(("red", 5, 5), ("blue", 2, 2)))
    writer.release()
    # `fit` takes a few steps, from a backbone that needs no download.
    write_fit_source(tmp_path / "my-images")
    monkeypatch.setitem(designs.DESIGNS, "nano", replace(designs.DESIGNS["nano"], backbone="face"))
    monkeypatch.setattr(schedule, "usual_iterations", lambda *_: 2)
    with serving(monkeypatch, tmp_path / "cache") as mirror:
        publish(toy, mirror, monkeypatch)
        yield


@pytest.mark.usefixtures("readers_folder")
@pytest.mark.parametrize(
    "page",
    [
        "../README.md",
        "fit.md",
        "python.md",
        "video.md",
        "command-line.md",
        "models.md",
        "moving.md",
        "export.md",
        "int8.md",
    ],
)
def test_examples_run(page, monkeypatch, capsys):
    if page == "export.md":
        pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    variables, printed = {}, ""
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S):
        if language == "python":
            exec(code, variables)
            continue
        for line in re.findall(r"^duskdet .*", code, re.M):
            words, _, source = line.partition(" < ")
            with Path(source or "list.txt").open() as given:
                monkeypatch.setattr(sys, "stdin", given)
                outcome = command(*shlex.split(words, comments=True)[1:])
            assert outcome.status == 0, outcome.err
            printed += outcome.out
    assert ("held-out images" if page == "fit.md" else "dog") in printed + capsys.readouterr().out


def test_every_function_of_the_darknet_module_is_in_the_table():
    page = (DOCS / "moving.md").read_text("utf-8")
    ours = [name for name in darknet.__all__ if not hasattr(ctypes, name)]
    assert [name for name in ours if f"`{name}`" not in page and name not in ("BOX", "METADATA")] == []


def test_every_table_has_a_heading_over_each_column():
    faults = []
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for table in re.findall(r"(?m)(?:^\|.*\n)+", page.read_text("utf-8")):
            headings, *rows = (re.split(r"(?<!\\)\|", line)[1:-1] for line in table.splitlines())
            if not all(map(str.strip, headings)) or any(len(row) != len(headings) for row in rows):
                faults.append(f"{page.name}: {table.splitlines()[0]}")
    assert not faults


def test_links_lead_to_pages_and_headings_that_exist():
    broken = []
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            titles = (
                re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                if heading and target.exists()
                else []
            )
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            if not target.exists() or (heading and heading not in anchors):
                broken.append(f"{page.name}: {file}#{heading}")
    assert not broken
