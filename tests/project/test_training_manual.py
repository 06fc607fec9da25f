"""The examples of the manual's pages on training and evaluation run as they are written."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import duskdet
from labelled_sets import SIDE, command, shapes_cfg, write_shape_set
from published_layouts import fddb_source, voc_source, write, write_image

ROOT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.filterwarnings("ignore::duskdet.DuskdetWarning")


def run_examples(page, variables):
    """What they print. Each cfg that `init` writes gives way to a small one with a short run."""
    printed = ""
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S):
        if language == "python":
            exec(code, variables)
            continue
        for _, *words in (shlex.split(line, comments=True) for line in code.splitlines()):
            outcome = command(*words)
            assert outcome.status == 0, outcome.err
            printed += outcome.out
            for cfg in Path(words[3]).glob("*.cfg") if words[:2] == ["init", "voc"] else ():
                cfg.write_text(shapes_cfg())
    return printed


def test_the_examples_on_training_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for make, name in ((voc_source, "BCCD"), (fddb_source, "FDDB")):
        make()
        Path("source").rename(name)
    shutil.copytree(ROOT / "cfg", "cfg")
    write("cfg/tiny-yolo-face.cfg", shapes_cfg(classes=1))
    write("yolo-fastest.cfg", shapes_cfg(classes=5))
    duskdet.Trainer("yolo-fastest.cfg").save("yolo-fastest.conv.109")
    write_image("photo.jpg")
    batch = {"x": np.zeros((8, 3, SIDE, SIDE)), "boxes": [[0, 1, 0.5, 0.5, 0.2, 0.2]]}
    variables = {"cfg": "yolo-fastest.cfg", "weights": None, **batch}
    printed = run_examples("docs/training.md", variables)
    assert (
        "ready to train" in printed and "FDDB discrete score" in printed and "photo.jpg: Predicted" in printed
    )
    assert variables["detector"].names == ["cat", "dog"] and Path("mine.weights").is_file()


def test_the_examples_on_evaluation_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shapes = write_shape_set(tmp_path)
    duskdet.train(shapes.data.rename("obj.data"), shapes.cfg.rename("yolov4-tiny.cfg"), evaluate=True)
    variables = {"duskdet": duskdet}
    printed = run_examples("docs/evaluation.md", variables)
    assert printed == f"{variables['scores']}\n"
