"""A file takes its name only once it is whole, and what it replaces keeps its place and its mode."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import duskdet
from duskdet._io.files import copy_file, prepare_folder, replacing, write_file
from labelled_sets import child_environment

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

HALF_WRITTEN = """
import sys
from pathlib import Path
from duskdet._io.files import replacing
with replacing(Path("a.txt")) as draft:
    draft.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


def names():
    return sorted(path.name for path in Path().iterdir())


def test_a_failed_write_leaves_the_older_file_and_no_draft():
    write_file(Path("a.txt"), "old")
    with pytest.raises(KeyboardInterrupt), replacing(Path("a.txt")) as draft:
        draft.write_text("new")
        raise KeyboardInterrupt
    assert (names(), Path("a.txt").read_text()) == (["a.txt"], "old")


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444, 0o755])
@pytest.mark.posix
def test_a_replaced_file_keeps_its_mode(mode):
    write_file(path := Path("a.txt"), "old")
    path.chmod(mode)
    write_file(path, "new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


@pytest.mark.posix
def test_a_symbolic_link_is_followed_and_a_hard_link_is_left_alone():
    write_file(Path("real/a.txt"), "old")
    Path("link.txt").symlink_to("real/a.txt")
    os.link("real/a.txt", "twin.txt")
    write_file(Path("link.txt"), "new")
    assert Path("link.txt").is_symlink()
    assert (Path("real/a.txt").read_text(), Path("twin.txt").read_text()) == ("new", "old")


def test_a_copy_shares_no_bytes_with_its_source():
    write_file(Path("a.txt"), "old")
    copy_file(Path("a.txt"), Path("b.txt"))
    Path("b.txt").write_text("saved in place")
    assert Path("a.txt").read_text() == "old"


@pytest.mark.posix
def test_a_pipe_is_written_in_place():
    reading, writing = os.pipe()
    write_file(Path(f"/dev/fd/{writing}"), "through")
    os.close(writing)
    with os.fdopen(reading) as pipe:
        assert pipe.read() == "through"


def test_the_longest_name_can_be_written_and_a_folder_cannot():
    write_file(path := Path("n" * 251 + ".txt"), "long")
    assert path.read_text() == "long"
    with pytest.raises(duskdet.Error, match="is a folder"):
        write_file(Path(), "")


def test_a_draft_is_cleared_once_its_writer_is_dead():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HALF_WRITTEN], env=child_environment(), **pipes) as writer:
        writer.stdout.readline()
        prepare_folder(Path())
        assert len(names()) == 1
        writer.kill()
    assert len(names()) == 1
    prepare_folder(Path())
    assert names() == []
