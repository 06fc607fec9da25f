"""Label files and image lists, as people really save them."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duskdet._data import labels
from duskdet._data.faults import Faults
from duskdet._data.image_lists import read_labelled_list
from duskdet._errors import DataError, DuskdetWarning

CLEAN = "0 0.5 0.5 0.2 0.2\n1 0.25 0.75 0.1 0.3\n"
BOXES = [[0, 0.5, 0.5, 0.2, 0.2], [1, 0.25, 0.75, 0.1, 0.3]]


def read(folder, *contents, listed=None):
    """The samples and warnings of a list of images with these label files. None is an absent file."""
    for number, content in enumerate(contents):
        (folder / f"{number}.jpg").touch()
        if content is not None:
            (folder / f"{number}.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    names = [f"{number}.jpg" for number in range(len(contents))] if listed is None else listed
    (folder / "list.txt").write_text("\n".join(names))
    faults = Faults()
    samples = read_labelled_list(folder / "list.txt", 2, faults)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DuskdetWarning)
        faults.report()
    return samples, [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "\xa0"),
        "\n  " + CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace(".", ","),
        CLEAN.replace(" ", ","),
        CLEAN.replace(" ", ", "),
        CLEAN.replace(" ", ";").replace(".", ","),
        "0 0,5 0,5 0,2 0,2\n1.0 0,25 0,75 0,1 0,3",
        "# from a script\n0.0 5e-1 .5 +0.2 0.20 # first\n1.000e+00 0.25 0.75 0.1 0.3",
    ],
)
def test_any_way_of_saving_reads_as_clean(tmp_path, content):
    (sample,), warned = read(tmp_path, content)
    assert sample.boxes.tolist() == BOXES
    assert not warned


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 1.2 0.5 0.2 0.2", "centre is outside"),
        ("0 0.5 -0.1 0.2 0.2", "centre is outside"),
        ("0 nan 0.5 0.2 0.2", "not a finite number"),
        ("0 0.5 0.5 inf 0.2", "not a finite number"),
        ("cat 0.5 0.5 0.2 0.2", "not a finite number"),
        ("0 320 240 50 80", "look like pixels.*Divide"),
        ("0 0.5 0.5 -0.2 0.2", "negative width"),
        ("2 0.5 0.5 0.2 0.2", "from 0 to 1.*raise `classes`"),
        ("-1 0.5 0.5 0.2 0.2", "from 0 to 1"),
        ("0.5 0.5 0.5 0.2 0.2", "not whole numbers"),
        ("0 0.5 0.5 0.2", "too few.*class, centre x, centre y, width, height"),
        ("0 0.5 0.5 0.2 0.2 0.9", "too many"),
        ("0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5", "polygons"),
    ],
)
def test_a_wrong_line_is_shown_with_its_place_and_cause(tmp_path, line, message):
    with pytest.raises(DataError, match=message) as error:
        read(tmp_path, CLEAN + line)
    assert f"0.txt:3: {line}" in str(error.value)


def test_ids_that_count_from_one_are_recognised(tmp_path):
    with pytest.raises(DataError, match="count from 0"):
        read(tmp_path, "1 0.5 0.5 0.2 0.2", "2 0.5 0.5 0.2 0.2")


def test_all_faults_come_together_grouped_and_counted(tmp_path):
    with pytest.raises(DataError) as error:
        read(tmp_path, *["0 320 240 50 80"] * 5, "7 0.5 0.5 0.2 0.2", b"\x89PNG\r\n\x1a\n\0\0")
    for part in ("look like pixels (5)", "and 2 more", "from 0 to 1 (1)", "cannot be read (1)"):
        assert part in str(error.value)


@pytest.mark.parametrize(
    ("line", "boxes", "message"),
    [
        ("0 0.95 0.5 0.2 0.2", 3, "beyond the image"),
        ("0 0.5 0.5 0 0.2", 2, "zero width or height"),
        ("0 0.50 0.5 0.2 0.2", 2, "repeated"),
    ],
)
def test_odd_boxes_get_one_warning(tmp_path, line, boxes, message):
    samples, (warning,) = read(tmp_path, CLEAN + line, CLEAN + line)
    assert [len(sample.boxes) for sample in samples] == [boxes, boxes]
    assert message in warning and "(2)" in warning and "0.txt:3" in warning


def test_a_rounding_overhang_and_an_empty_file_pass_in_silence(tmp_path):
    samples, warned = read(tmp_path, "0 0.905 0.5 0.2 0.2", "")
    assert [sample.boxes.shape for sample in samples] == [(1, 5), (0, 5)]
    assert not warned


def test_a_missing_label_file_is_a_background_with_a_warning(tmp_path):
    samples, (warning,) = read(tmp_path, CLEAN, None)
    assert len(samples[1].boxes) == 0
    assert "without a label file (1)" in warning and str(tmp_path / "1.txt") in warning


@pytest.mark.parametrize(
    ("contents", "message"),
    [((), "is empty"), ((None, None), "No image of .* has a label file"), (("", None), "holds a box")],
)
def test_a_set_with_nothing_to_learn_is_an_error(tmp_path, contents, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, *contents)


def test_absent_images_are_skipped_and_repeated_ones_kept(tmp_path):
    samples, (warning,) = read(tmp_path, CLEAN, listed=["0.jpg", "gone.jpg", "0.jpg"])
    assert [sample.line for sample in samples] == [1, 3]
    assert "not found (1)" in warning and "list.txt:2: gone.jpg" in warning


def test_two_label_files_that_differ_are_named(tmp_path):
    for name, text in {"images/a.b.JPG": "", "images/a.b.txt": CLEAN, "labels/a.b.txt": ""}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (sample,), (warning,) = read(tmp_path, listed=["images/a.b.JPG"])
    assert sample.boxes.tolist() == BOXES
    assert f"{Path('images/a.b.txt')} is used" in warning


def test_the_limit_on_boxes_is_a_refusal_and_not_a_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "MAX_BOXES", 1)
    with pytest.raises(DataError, match=r"0\.txt has 2"):
        read(tmp_path, CLEAN)


FIELD = st.sampled_from(
    ["0", "1", "0.5", "0,5", "-0.1", "2", "300", "nan", "1e400", "x", "#", ";", ",", "\n"]
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(FIELD, max_size=12))
def test_whatever_is_read_is_safe_to_train_on(tmp_path_factory, fields):
    path = tmp_path_factory.getbasetemp() / "arbitrary.txt"
    path.write_text("0 " + " ".join(fields))
    boxes = labels.LabelReader(2, Faults()).read(path)
    assert np.isin(boxes[:, 0], (0, 1)).all() and np.isfinite(boxes).all()
    assert ((boxes[:, 1:3] >= 0) & (boxes[:, 1:3] <= 1) & (boxes[:, 3:] > 0)).all()
