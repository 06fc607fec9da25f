"""A cfg, .data file, names file or list reads the same however it was saved, and its paths are found."""

import codecs
import locale
import os
import re
import subprocess
import warnings
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import duskdet
from duskdet._errors import DataError
from duskdet._inference.model import load_model
from duskdet._io.datafile import DataFile, read_names
from duskdet._io.paths import read_image_list
from duskdet._io.text import decode_text
from labelled_sets import COMMAND
from toy_model import NAMES, board, cells_of, save_board, write_model

pytestmark = pytest.mark.filterwarnings("error")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

WAYS_OF_SAVING = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "CRLF converted twice": lambda text: text.replace("\n", "\r\r\n").encode(),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 1).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "blank lines at the end": lambda text: (text + "\n \n\n").encode(),
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16 LE": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "blanks and tabs": lambda text: ("  " + text.replace("\n", " \t\n\t").replace("=", "\t= ")).encode(),
    "copied from a web page": lambda text: text.replace("=", "\xa0=\xa0").replace("\n", "\u200b\n").encode(),
    "Ctrl-Z at the end": lambda text: text.encode() + b"\x1a",
}


@pytest.mark.parametrize("way", WAYS_OF_SAVING)
def test_any_way_of_saving_reads_as_clean(way, toy):
    listing = Path("list.txt")
    listing.write_text(f"{save_board('a.png', ('red', 1, 2))}\n\n{save_board('b.png', ('blue', 3, 4))}\n")
    for file in (toy.cfg, toy.data, toy.names, listing):
        file.write_bytes(WAYS_OF_SAVING[way](file.read_text()))
    detector = duskdet.Detector(toy.cfg, toy.weights, toy.data, device="cpu")
    assert detector.names == NAMES
    assert [cells_of(frame.detections) for frame in detector.stream(listing)] == [
        [("red", 1, 2)],
        [("blue", 3, 4)],
    ]


def test_names_in_a_legacy_encoding_are_read_with_a_warning(toy):
    toy.names.write_bytes("rot\ngrün\nblau\n".encode("cp1252"))
    with pytest.warns(duskdet.DuskdetWarning, match=r"toy.names:2: the text is not UTF-8"):
        assert toy.load().names[1] == "grün"


def test_numbers_do_not_follow_the_locale(tmp_path):
    toy, before = write_model(tmp_path, anchor=8.5), locale.setlocale(locale.LC_ALL)
    try:
        locale.setlocale(locale.LC_ALL, "de_DE.UTF-8")
    except locale.Error:
        pytest.skip("the locale de_DE.UTF-8 is not installed")
    try:
        assert '"xyxy": [7.75, 7.75, 16.25, 16.25]' in toy.load().detect(board(("red", 1, 1))).to_json()
    finally:
        locale.setlocale(locale.LC_ALL, before)


def test_blank_lines_between_names_never_shift_ids_silently(toy):
    toy.names.write_text("red\n\nblue\n")
    assert toy.load().names == ["red", "", "blue"]
    toy.names.write_text("red\n\ngreen\nblue\n")
    with pytest.warns(duskdet.DuskdetWarning, match="toy.names:2: blank lines are skipped"):
        assert toy.load().names == NAMES
    toy.names.write_text("red\n\n\nblue\n")
    with pytest.raises(duskdet.Error, match=r"toy.names:2: .* 4 entries .* 2 without, but the model has 3"):
        toy.load()


def test_counts_of_classes_that_disagree_are_all_given(toy):
    def load():
        return duskdet.Detector(toy.cfg, toy.weights, toy.data, device="cpu")

    toy.data.write_text("classes=2\nnames=toy.names\n")
    with pytest.warns(duskdet.DuskdetWarning, match=r"toy.data:1: classes=2, but .*toy.cfg has 3 classes"):
        assert load().names == NAMES
    toy.names.write_text("red\n")
    with pytest.raises(
        duskdet.Error, match=r"toy.names has 1 names, but .*cfg has 3 .*data:1 says classes=2"
    ):
        load()
    toy.names.write_text("a\nb\nc\nd\n")
    with pytest.warns(duskdet.DuskdetWarning, match="has 4 names"):
        assert toy.load().names == ["a", "b", "c"]


@pytest.mark.parametrize(
    "text",
    ["red,green,blue\n", "red, green, blue"],
)
def test_names_on_one_line_are_explained(text, toy):
    toy.names.write_text(text)
    with pytest.raises(duskdet.Error, match="each on its own line"):
        toy.load()


@pytest.mark.parametrize(
    "line",
    [
        'names = "toy.names"',
        "names = toy.names  # the classes",
        "NAMES=toy.names",
        "labels = toy.names",
        r"names=.\toy.names",
    ],
)
def test_ways_of_typing_a_data_file(line, toy):
    toy.data.write_text(f"# mine\nclasses= 3 ; three\n{line}\n")
    assert DataFile(toy.data).class_names(3, "the cfg") == NAMES


@pytest.mark.parametrize(
    "folder",
    [
        "my photos (1) [a] & Bob's #2",
        "Фото/写真",
        pytest.param("/".join(["long" * 50] * 12), marks=pytest.mark.posix),
    ],
    ids=len,
)
def test_odd_paths_open_as_written(folder, toy):
    image = save_board(f"{folder}/a b.png", ("red", 0, 0))
    toy.names.rename(f"{folder}/c.names")
    toy.data.write_text(f"names = {folder}/c.names\n", encoding="utf-8")
    Path("list.txt").write_text(f"{image}\n{str(image).replace('/', chr(92))}\n", encoding="utf-8")
    detector = duskdet.Detector(toy.cfg, toy.weights, toy.data, device="cpu")
    assert [cells_of(frame.detections) for frame in detector.stream("list.txt")] == [[("red", 0, 0)]] * 2
    assert [frame.source for frame in detector.stream(folder)] == [str(image)]


def test_accents_may_be_stored_as_on_macos(toy):
    image = save_board("caf\xe9.png")
    Path("list.txt").write_text("cafe\u0301.png\n", encoding="utf-8")
    assert read_image_list(Path("list.txt"))[0].path.samefile(image)


def test_a_list_finds_its_images_under_an_ascii_locale(toy):
    Path("list.txt").write_text(f"{save_board('café.png', ('red', 0, 0))}\n", encoding="utf-8")
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    words = [*COMMAND, "detect", toy.cfg, toy.weights, "list.txt", "-nogpu", "-dont_show"]
    done = subprocess.run(words, env=ascii_locale, capture_output=True, check=True)
    assert b"0: 95%" in done.stdout


def test_a_literal_backslash_comes_before_a_separator(toy):
    literal, _ = save_board("a\\b.png"), save_board("a/b.png")
    Path("list.txt").write_text("a\\b.png\n")
    assert read_image_list(Path("list.txt"))[0].path == literal


def test_relative_paths_are_tried_from_three_folders_in_order(toy):
    places = [save_board(place) for place in ("a.png", "set/lists/a.png", "set/a.png")]
    listing = Path("set/lists/list.txt")
    listing.write_text("a.png\n")
    other = re.escape(str(Path("set/lists/a.png")))
    with pytest.warns(duskdet.DuskdetWarning, match=f"from the working folder.*also {other}"):
        assert read_image_list(listing)[0].path.samefile(places[0])
    places[0].unlink()
    for place in places[1:]:
        assert read_image_list(listing)[0].path.samefile(place)
        place.unlink()
    with pytest.raises(DataError) as error:
        read_image_list(listing)
    assert all(str(place.absolute()) in str(error.value) for place in places)


def test_stale_paths_are_matched_by_their_longest_tail(toy):
    images = [save_board(f"set/{name}") for name in ("obj/a.png", "other/a.png", "obj/b.png")]
    listing = Path("set/list.txt")
    listing.write_text("/content/darknet/obj/a.png\nC:\\Users\\me\\b.png\n../x/a.png\n/content/gone.png\n")
    with pytest.warns(duskdet.DuskdetWarning, match="list.txt:1: /content/darknet/obj/a.png") as caught:
        found = [entry.path for entry in read_image_list(listing)]
    assert found == [images[0].absolute(), images[2].absolute(), None, None]
    assert len(caught) == 1
    listing.write_text("/content/obj/x.png\n/content/obj/y.png\n")
    with pytest.raises(DataError, match=r"none of its 2 images was found. Replace the prefix /content/obj/"):
        read_image_list(listing)


@pytest.mark.parametrize("actual", ["obj.data.txt", pytest.param("OBJ.Data", marks=pytest.mark.posix)])
def test_a_near_match_is_pointed_to(actual, toy):
    toy.data.rename(actual)
    with pytest.raises(duskdet.Error, match=f"obj.data does not exist. Did you mean {actual}"):
        duskdet.Detector(toy.cfg, toy.weights, "obj.data", device="cpu")


@pytest.mark.parametrize("copies", [1, 2000])
@pytest.mark.posix
def test_a_text_file_may_be_a_pipe(copies, toy):
    """As a shell's <(...) gives."""
    reading, writing = os.pipe()
    os.write(writing, toy.cfg.read_bytes() + b"# padding\n" * copies)
    os.close(writing)
    assert load_model(f"/dev/fd/{reading}").classes == 3
    os.close(reading)


words = (
    st.text(st.characters(categories=["L", "N"], include_characters=" -_'\"&/"), min_size=1)
    .map(str.strip)
    .filter(bool)
)


@seeded
@given(
    names=st.lists(words, min_size=1, max_size=8),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    final=st.integers(0, 3),
)
def test_names_survive_any_encoding_and_line_end(tmp_path_factory, names, encoding, line_end, final):
    path = tmp_path_factory.getbasetemp() / "any.names"
    path.write_bytes((line_end.join(names) + line_end * final).encode(encoding))
    assert read_names(path, len(names)) == names


@seeded
@given(content=st.binary(max_size=64))
def test_any_bytes_give_text_or_our_error(content):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", duskdet.DuskdetWarning)
        try:
            assert "\r" not in decode_text(content, "a file")
        except DataError as error:
            assert "Save it as UTF-8" in str(error)


@seeded
@given(
    which=st.sampled_from(["cfg", "data", "names"]),
    at=st.integers(0, 160),
    cut=st.integers(0, 8),
    insert=st.binary(max_size=4),
)
def test_a_damaged_file_loads_or_is_named(tmp_path_factory, which, at, cut, insert):
    toy = write_model(tmp_path_factory.getbasetemp())
    content = getattr(toy, which).read_bytes()
    at %= len(content)
    getattr(toy, which).write_bytes(content[:at] + insert + content[at + cut :])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", duskdet.DuskdetWarning)
        try:
            assert duskdet.Detector(toy.cfg, toy.weights, toy.data, device="cpu").names
        except duskdet.Error as error:
            assert "toy." in str(error)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["a", "a\n", "é\n", "cat\nкот\n", "Straße", "a猫\n"])
def test_the_shortest_unicode_files_give_their_text(text, encoding):
    assert decode_text(text.encode(encoding), "a file") == text


@pytest.mark.parametrize("text", ["é", "Käse\n", "œuf – 5 €…\n"])
def test_the_shortest_windows_files_give_their_text(text):
    with pytest.warns(duskdet.DuskdetWarning, match="a file:1: the text is not UTF-8"):
        assert decode_text(text.encode("cp1252"), "a file") == text


@pytest.mark.parametrize("encoding", ["cp1252", "cp1251", "gbk", "shift_jis"])
def test_a_comment_may_be_in_any_encoding(encoding):
    comment = "# größe … 、学習率 скорость".encode(encoding, "ignore")
    assert decode_text(comment + b"\nwidth=32\n", "a cfg").split("\n")[1:] == ["width=32", ""]


@pytest.mark.parametrize(
    "content",
    [
        "grün\n".encode() + "Käse\n".encode("cp1252"),
        "猫\n犬\n".encode("utf-16-le"),
        "猫\n犬\n".encode("utf-16-be"),
        "cat\ndog\n".encode("utf-16")[:-1],
        "、\n".encode("shift_jis"),
    ],
    ids=["two encodings", "unmarked LE", "unmarked BE", "cut off", "another legacy encoding"],
)
def test_text_that_cannot_be_told_is_an_error(content):
    with pytest.raises(DataError, match=r"a file.* as UTF-8"):
        decode_text(content, "a file")


def test_detect_notices_a_changed_names_file_behind_a_data_file(toy):
    def name_found():
        options = {"cfg": toy.cfg, "weights": toy.weights, "names": toy.data, "device": "cpu"}
        return duskdet.detect(board(("red", 0, 0)), **options).class_name[0]

    assert name_found() == "red"
    toy.names.write_text("rouge\nvert\nbleu\n")
    assert name_found() == "rouge"
