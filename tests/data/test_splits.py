"""The split that a source states wins over any guess."""

import shutil
from pathlib import Path

import pytest

from duskdet._data.importing import import_data_set
from exports import NAMES, lines, yolo_text
from published_layouts import write
from small_sources import coco_file, init, photo, refusal, stems, yolo_folder

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": "train: a.txt\nval: [b.txt]", "a.txt": "TRAIN", "b.txt": "VALID"},
        {"my.data": "train=C:\\old\\a.txt\nvalid=C:\\old\\b.txt", "a.txt": "TRAIN", "b.txt": "VALID"},
        {"imagesets/MAIN/TRAIN.TXT": "TRAIN", "imagesets/MAIN/Test.txt": "VALID"},
        {"ImageSets/trainval.txt": "TRAINVALID", "ImageSets/val.txt": "VALID"},
        {"autosplit_train.txt": "TRAIN", "autosplit_val.txt": "VALID"},
        {"ImageSets/Segmentation/train.txt": "TRAIN", "ImageSets/Segmentation/val.txt": "VALID"},
        {
            "ImageSets/Main/train.txt": "TRAIN",
            "ImageSets/Main/val.txt": "VALID",
            "ImageSets/Layout/val.txt": "0",
        },
        {"train.list": "TRAIN", "val.list": "VALID"},
        {"data.yaml": "train: a/all.txt\nval\xa0:\xa0b/all.txt", "A/All.txt": "TRAIN", "B/All.txt": "VALID"},
    ],
)
def test_a_stated_split_wins_over_the_names_of_folders(files):
    yolo_folder("train", range(6)), yolo_folder("val", range(6, 10))
    train, valid = (lines(f"{n}.png" for n in numbers) for numbers in ((0, 2, 3, 4, 5, 6, 7, 8), (1, 9)))
    for name, text in files.items():
        write(f"source/{name}", text.replace("TRAIN", train).replace("VALID", valid))
    result = init()
    assert (result.err, stems("valid"), len(stems("train"))) == ("", [1, 9], 8)
    assert Path(next(iter(files))).name in result.out.partition("split: from")[2].splitlines()[0]


@pytest.mark.parametrize(("other", "is_labelled"), [("test_drive", True), ("test", False)])
def test_a_guess_needs_a_training_and_a_validation_folder_with_labels(other, is_labelled):
    yolo_folder("road" if is_labelled else "train", range(8)), yolo_folder(other, range(8, 10))
    for path in () if is_labelled else Path("source/test").glob("*.txt"):
        path.unlink()
    out = init().out
    assert "held out at random" in out and f"images: 10 found, {10 if is_labelled else 8} used" in out


def test_a_test_set_is_left_out_with_a_warning():
    yolo_folder("train", range(6)), yolo_folder("valid", (6, 7)), yolo_folder("test", (8, 9))
    result = init()
    assert (stems("train"), stems("valid")) == ([0, 1, 2, 3, 4, 5], [6, 7])
    assert "images: 10 found, 8 used, left out: 2 in the test set" in result.out
    assert "Labels left out, in the test set (2)" in result.err


def test_an_image_in_both_lists_is_not_trained_on():
    yolo_folder("all", range(5))
    write("source/train.txt", lines(f"all/{n}.png" for n in range(4))), write("source/val.txt", "all/0.png")
    err = init().err
    assert (stems("train"), stems("valid")) == ([1, 2, 3], [0])
    assert "both training and validation (1)" in err and "in no part of the stated split (1)" in err


def test_two_stated_splits_are_both_named():
    yolo_folder("a", range(4)), yolo_folder("b", (4, 5))
    write("source/data.yaml", "train: a\nval: b")
    write("source/train.txt", lines(f"{n}.png" for n in range(1, 6))), write("source/val.txt", "0.png")
    assert "source/data.yaml is used, not source/train.txt and val.txt" in init().err
    assert stems("valid") == [4, 5]


def test_a_file_of_all_images_does_not_undo_the_split():
    coco_file("all.json", range(10)), coco_file("train.json", range(7)), coco_file("val.json", range(7, 10))
    result = init()
    assert (result.err, stems("valid"), len(stems("train"))) == ("", [7, 8, 9], 7)
    assert "boxes: 20 found, 10 used, left out: 10 repeating other labels" in result.out


def test_valid_sets_the_share_and_says_what_it_replaces():
    yolo_folder("train", range(8)), yolo_folder("val", (8, 9))
    assert "--valid replaces" in init("--valid", "0.4").err and len(stems("valid")) == 4


@pytest.mark.parametrize("share", ["0", "1", "20"])
def test_a_share_must_leave_both_sets_something(share):
    yolo_folder("all", range(4))
    assert "0 " in refusal(init("--valid", share))


def test_copies_of_a_photograph_stay_on_one_side():
    for number in range(20):
        (one := photo(number, f"{number % 5}_jpg.rf.{number:032x}")).save("source")
        write(f"source/{one.stem}.txt", yolo_text(one))
    valid = import_data_set("source", "out", names=NAMES).valid
    assert len(valid) == 4 and len({one.path.name[0] for one in valid}) == 1


def test_a_yaml_file_stands_only_for_the_folders_that_it_names():
    yolo_folder("a", range(4)), yolo_folder("b", (4, 5)), yolo_folder("other", (6,))
    write("source/other/6.txt", "99 broken")
    write("configs/mine.yaml", f"path: ../source\ntrain: a\nval: b\nnames: {NAMES}")
    write("source/mine.yaml", f"train: a\nval: b\nnames: {NAMES}")
    for entry in ("configs/mine.yaml", "source/mine.yaml"):
        result = init(source=entry)
        assert (result.err, stems("train"), stems("valid")) == ("", [0, 1, 2, 3], [4, 5])
        shutil.rmtree("out")


def test_eval_names_a_validation_set():
    coco_file("train.json", range(4)), coco_file("eval.json", (4, 5, 6))
    assert init().status == 0 and stems("valid") == [4, 5, 6]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("val.csv", "image,xmin\n0.png,1", "in a layout that is not known (1)"),
        (
            "val.json",
            '{"images": [], "categories": [], "annotations": []}',
            "without an entry for an image (1)",
        ),
        ("data.yaml", "train: images\nval: empty.txt", "split without images (1)"),
    ],
)
def test_a_validation_set_that_comes_to_nothing_is_a_warning(name, text, message):
    coco_file("train.json", range(5))
    write(f"source/{name}", text), write("source/empty.txt", "")
    assert message in init().err


@pytest.mark.filterwarnings("ignore::duskdet.DuskdetWarning")
@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("raccoon", (160, 40, 1)),
        ("bccd", (292, 72, 3)),
        ("chess", (202, 58, 13)),
        ("user-duckietown", (90, 29, 2)),
    ],
)
def test_published_sets_keep_their_splits(shared, name, counts):
    folder = import_data_set(shared / "data" / name, "out")
    assert (len(folder.train), len(folder.valid), len(folder.names)) == counts


def test_a_tables_split_column_is_named_as_the_origin():
    for number in range(3):
        photo(number).save("source")
    rows = (f"{number}.png,a,1,2,3,4,{part}" for number, part in enumerate(("val", "val", "train")))
    write("source/train.csv", lines(["image,class,xmin,ymin,xmax,ymax,split", *rows]))
    assert "split: from the split column of source/train.csv" in init().out and stems("valid") == [0, 1]
