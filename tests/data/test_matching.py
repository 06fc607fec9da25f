"""Each label file finds its own image, and what is ambiguous is named."""

from pathlib import Path

import pytest

from exports import NAMES, coco_text, lines, voc_text, yolo_text
from published_layouts import write
from small_sources import edges_of, init, photo, stems, voc_folder, yolo_folder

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
