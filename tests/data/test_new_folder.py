"""The folder that `init` makes is whole or absent, and can be used as it is."""

import errno
import os
import shlex
import shutil
from pathlib import Path

import filelock
import pytest
from PIL import Image

import duskdet
from duskdet._data.drafts import drafting
from duskdet._data.importing import import_data_set
from exports import yolo_text
from labelled_sets import command, shapes_cfg
from published_layouts import write
from small_sources import init, photo, refusal, yolo_folder

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.mark.posix
def test_a_line_break_in_a_name_breaks_no_list_and_forges_no_line():
    yolo_folder("all", range(3))
    (
        (one := photo(3, "3\nboxes: 0")).save("source/all"),
        write(f"source/all/{one.stem}.txt", yolo_text(one) * 2),
    )
    assert "3\\nboxes: 0.txt" in init().err
    result = command("check", "out/obj.data", "out/small.cfg")
    assert "3 training images" in result.out and "not found" not in result.out


@pytest.mark.posix
def test_a_line_break_in_a_path_forges_no_line_of_check():
    yolo_folder("all", range(3)), init()
    folder = Path("out").rename("out\n0 errors")
    (folder / "obj.names").unlink()
    assert "\n0 errors" not in command("check", folder / "obj.data", folder / "small.cfg").out


def test_saving_over_a_copy_leaves_the_source_as_it_is():
    yolo_folder("all", range(3))
    before = Path("source/all/0.png").read_bytes()
    init(), Path("out/images/0.png").write_bytes(b"")
    assert Path("source/all/0.png").read_bytes() == before


@pytest.mark.parametrize("out", ["out", "-out", "source/new/out", "empty"])
def test_the_suggested_command_runs(out):
    yolo_folder("all", range(2))
    for number in range(2, 12):
        photo(number).save("source/all"), write(f"source/all/{number}.txt", "")
    Path("empty").mkdir(), write("small.cfg", shapes_cfg())
    printed = command("init", "--model", "small.cfg", "--iterations", 1, "--", "source", out).out
    assert command(*shlex.split(printed.splitlines()[-1])[1:], "-dont_show").status == 0


def test_a_cfg_that_training_would_refuse_leaves_no_folder():
    yolo_folder("all", range(3))
    write("bad.cfg", shapes_cfg(learning_rate="0,001"))
    assert "0.001" in refusal(command("init", "source", "out", "--model", "bad.cfg"))


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_half_way_leaves_nothing(monkeypatch, failure):
    def copy_twice(*paths):
        if len(list(paths[1].parent.glob("*.png"))) == 2:
            raise failure
        os.link(*paths)

    yolo_folder("all", range(4))
    monkeypatch.setattr(shutil, "copyfile", copy_twice)
    with pytest.raises((duskdet.Error, KeyboardInterrupt)):
        import_data_set("source", "new/out")
    assert [path.name for path in Path().iterdir()] == ["source"]


def test_a_draft_has_one_owner_and_what_a_kill_left_is_cleared():
    yolo_folder("all", range(3))
    with drafting(Path("out"), "obj.data") as (draft, _):
        assert "another program is making out" in init().err
    Path("out").rmdir(), write(draft / "stale", "")
    assert init().status == 0 and not Path("out/stale").exists() and not draft.parent.exists()


def test_a_disk_without_locks_costs_only_a_warning(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    yolo_folder("all", range(3))
    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    result = init()
    assert result.status == 0 and "cannot be locked" in result.err and Path("out/obj.data").is_file()


def test_check_finds_a_copy_in_another_format():
    yolo_folder("train", range(3)), yolo_folder("val", (3,))
    Image.fromarray(photo(1).pixels).save("source/val/4.bmp"), write("source/val/4.txt", "")
    init()
    out = command("check", "out/obj.data", "out/small.cfg").out
    first, second = Path("train/1.png"), Path("out/images/val/4.bmp")
    assert "`valid` (1)" in out and f"{first} is the same picture as {second}" in out
