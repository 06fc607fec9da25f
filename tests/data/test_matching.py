"""Each label file finds its own image, and what is ambiguous is named."""

from pathlib import Path

import pytest

from exports import NAMES, coco_text, lines, voc_text, yolo_text
from published_layouts import write
from small_sources import coco_file, edges_of, init, photo, stems, voc_folder, yolo_folder

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def test_a_name_that_fits_two_folders_is_not_guessed():
    voc_folder(range(4))
    photo(9, "3").save("source/second"), Path("source/first").mkdir()
    Path("source/JPEGImages/3.png").rename("source/first/3.png")
    for number in range(3):
        Path(f"source/JPEGImages/{number}.png").rename(f"source/first/{number}.png")
    assert "3.xml could mean source/first/3.png or source/second/3.png" in init().err
    assert stems("train") + stems("valid") != [] and 3 not in stems("train") + stems("valid")


def test_the_labels_of_a_deleted_image_do_not_go_to_a_background_of_its_name():
    for part, numbers in (("train", range(4)), ("val", (3, 4))):
        for one in map(photo, numbers):
            one.save(f"source/images/{part}"), write(f"source/labels/{part}/{one.stem}.txt", yolo_text(one))
    Path("source/images/val/3.png").unlink(), Path("source/labels/train/3.txt").unlink()
    write("source/classes.txt", lines(NAMES))
    assert "without an image (1)" in init().err and Path("out/images/train/3.txt").read_text() == ""


def test_labels_whose_whole_folder_is_absent_take_no_images_from_the_other_split():
    for one in map(photo, range(4)):
        one.save("source/train")
    write("source/train/result.json", coco_text([photo(0), photo(1)]))
    write("source/val/result.json", coco_text([photo(2), photo(3)]))
    assert "without an image (2)" in init().err


def test_an_annotation_that_names_another_image_is_pointed_out():
    voc_folder(range(4))
    write("source/Annotations/1.xml", voc_text(photo(2)))
    assert "1.xml names 2.png, but goes with source/JPEGImages/1.png" in init().err


@pytest.mark.parametrize(
    ("stated", "edges"), [((200, 100), [5, 5, 15.5, 15]), ((150, 150), [10, 10, 31, 30]), ((0, 0), None)]
)
def test_a_stated_size_that_is_not_the_images_is_named(stated, edges):
    voc_folder(range(4))
    text = voc_text(photo(1)).replace(">100<", f">{stated[0]}<").replace(">50<", f">{stated[1]}<")
    write("source/Annotations/1.xml", text)
    err = init().err
    assert (
        "states {}x{}, but source/JPEGImages/1.png is 100x50".format(*stated) in err if edges else err == ""
    )
    assert edges_of(1) == [[0, *(edges or [10, 10, 31, 30])]]


def test_an_image_with_labels_in_another_layout_is_no_background():
    yolo_folder("all", range(4))
    photo(4).save("source/all"), write("source/all/4.xml", voc_text(photo(4)))
    result = init()
    assert "in another layout, Pascal VOC (1)" in result.err and "images: 5 found, 4 used" in result.out


def test_labelled_images_under_hidden_names_are_counted():
    yolo_folder("all", range(3)), yolo_folder(".old", (3,)), photo(0).save("source/.thumbnails")
    photo(4, ".4").save("source/all"), write("source/all/.4.txt", yolo_text(photo(4)))
    write("source/all/._0.png", "macOS"), write("source/all/._0.txt", "macOS")
    result = init()
    assert "images: 5 found, 3 used, left out: 2 under a hidden name" in result.out
    assert "label files: 5 found, 3 used" in result.out and "source/.old/3.png" in result.err


@pytest.mark.parametrize("valid", [".held", "held.txt"])
def test_a_hidden_folder_that_a_yaml_file_leads_to_is_used(valid):
    yolo_folder("all", range(3)), yolo_folder(".held", (3,))
    write("source/data.yaml", f"train: all\nval: {valid}"), write("source/held.txt", ".held/3.png")
    result = init()
    assert (result.err, stems("valid")) == ("", [3]) and "images: 4 found, 4 used" in result.out


@pytest.mark.parametrize("is_coco", [False, True])
def test_labels_of_an_image_in_an_unread_format_say_so(is_coco):
    coco_file("all.json", range(3)) if is_coco else yolo_folder("images", range(3))
    Path("source/images/2.png").rename("source/images/2.HEIC")
    err = init().err
    assert "format that cannot be read (1)" in err and "source/images/2.HEIC" in err


def test_two_entries_of_one_file_for_one_image_are_named():
    coco_file("all.json", range(3), lambda document: document["images"][2].update(file_name="0.png"))
    assert "source/all.json has several entries for source/images/0.png" in init().err
