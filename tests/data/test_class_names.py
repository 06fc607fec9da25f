"""Where the class names come from, and what is said when two lists disagree."""

import shutil
from pathlib import Path

import pytest

from duskdet._data.formats.coco import read_coco_file
from duskdet._data.importing import import_data_set
from exports import NAMES, lines, voc_text
from published_layouts import write
from small_sources import CAT, coco_file, edges_of, init, photo, refusal, voc_folder, yolo_folder

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def test_two_lists_of_names_are_both_named_and_the_flag_settles_it():
    yolo_folder("all", range(4))
    write("source/data.yaml", "names: [x, y, z]")
    result = init()
    assert (
        "classes: x, y, z" in result.out
        and "source/data.yaml (x, y, z) is used, not source/classes.txt" in result.err
    )
    shutil.rmtree("out"), write("source/other.yaml", "names: [y, x, z]")
    assert "data.yaml (x, y, z) and source/other.yaml (y, x, z)" in refusal(init())
    result = init("--names", "source/other.yaml")
    assert "classes: y, x, z" in result.out and result.err == ""


def test_names_choose_and_order_the_classes_of_named_labels():
    voc_folder(range(4))
    write("source/Annotations/0.xml", voc_text(photo(0)).replace("cat", "bird"))
    write("mine.names", "dog\ncat\n")
    result = init("--names", "mine.names")
    assert edges_of(1) == [[1, 10, 10, 31, 30]] and "of a class that the names lack (1)" in result.err


@pytest.mark.parametrize(
    ("name", "text", "names", "warning"),
    [
        ("classes.txt", "dog\ncat\n", ["dog", "cat"], ""),
        ("data.yaml", "names: [dog, cat]", ["dog", "cat"], ""),
        ("classes.txt", "cat\ncat\n", ["cat", "cat"], "listed twice (1)"),
        ("labelmap.txt", "# label:color_rgb:parts:actions\ncat:1,2,3::\n", ["cat"], ""),
    ],
)
def test_a_list_of_names_orders_the_classes_of_named_labels(name, text, names, warning):
    voc_folder(range(5)), write(f"source/{name}", text)
    err = init().err
    assert Path("out/obj.names").read_text().split() == names and edges_of(0)[0][0] == names.index("cat")
    assert warning in err and "disagree" not in err


@pytest.mark.parametrize("is_coco", [False, True])
def test_a_list_of_names_that_named_labels_contradict_is_pointed_out(is_coco):
    coco_file("all.json", range(5)) if is_coco else voc_folder(range(5))
    if not is_coco:
        write("source/Annotations/0.xml", voc_text(photo(0)).replace("cat", "owl"))
    write("source/classes.txt", "dog\ncat\n")
    result = init()
    assert "is used, not source/classes.txt (dog, cat)" in result.err and "5 found, 5 used" in result.out


@pytest.mark.parametrize("name", ["[net]", "<html>"])
def test_names_that_training_could_not_read_back_leave_no_folder(name):
    yolo_folder("all", range(3)), write("names.yaml", f"names: {[name, *NAMES]}")
    assert "Rename the first" in refusal(init("--names", "names.yaml"))


@pytest.mark.parametrize("line", ["# my classes", "// classes", "```"])
def test_a_comment_among_the_names_is_pointed_out(line):
    yolo_folder("all", range(3)), write("source/classes.txt", lines([line, *NAMES, "#", "#1"]))
    assert "Class names that look like comments (1)" in init().err


def test_coco_files_with_other_ids_are_matched_by_name():
    def reverse_ids(document):
        for entry in document["categories"]:
            entry["id"] = 7 - entry["id"]
        for entry in document["annotations"]:
            entry["category_id"] = 7 - entry["category_id"]

    coco_file("train.json", range(4)), coco_file("val.json", (4, 5), reverse_ids)
    assert "source/train.json and source/val.json differ" in init().err
    scored = read_coco_file(Path("out/valid.json"))
    assert (edges_of(4)[0][0], scored.names, scored.images[0].truths.class_id.tolist()) == (CAT, NAMES, [CAT])


@pytest.mark.parametrize(
    ("parent", "is_used", "is_class"), [("none", False, False), ("none", True, True), ("", False, True)]
)
def test_only_roboflows_empty_root_is_no_class(parent, is_used, is_class):
    def edit(document):
        document["categories"].append({"id": 0, "name": "things", "supercategory": parent})
        document["annotations"][0]["category_id"] *= not is_used

    coco_file("all.json", range(4), edit)
    assert import_data_set("source", "out").names == ["things"] * is_class + NAMES
    assert read_coco_file(Path("out/valid.json")).names == ["things"] * is_class + NAMES


@pytest.mark.parametrize(
    ("spelled", "warning"), [("1", "classes.txt (dog, cat) is not used"), ("Cat", "not source/classes.txt")]
)
def test_a_list_that_labels_mean_but_do_not_spell_is_pointed_out(spelled, warning):
    voc_folder(range(3)), write("source/classes.txt", "dog\ncat\n")
    for number in range(3):
        write(f"source/Annotations/{number}.xml", voc_text(photo(number)).replace(">cat<", f">{spelled}<"))
    result = init()
    assert f"classes: {spelled}\n" in result.out and warning in result.err
