"""What a source states wins, what is ambiguous is named, and what is left out is counted."""

import json
import os
import shlex
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import duskdet
from duskdet._data.drafts import drafting
from duskdet._data.formats.coco import read_coco_file
from duskdet._data.importing import import_data_set
from exports import NAMES, Photo, coco_text, lines, voc_text, yolo_text
from labelled_sets import command, shapes_cfg
from published_layouts import write

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

CAT = NAMES.index("cat")


def photo(number, stem=None):
    """100 by 50, with one cat."""
    pixels = np.random.default_rng(number).integers(0, 256, (50, 100, 3), np.uint8)
    return Photo(stem or str(number), "", pixels, [("cat", 10, 10, 30 + number % 50, 30)])


def yolo_folder(folder, numbers):
    for one in map(photo, numbers):
        one.save(f"source/{folder}")
        write(f"source/{folder}/{one.stem}.txt", yolo_text(one))
    write("source/classes.txt", lines(NAMES))


def voc_folder(numbers):
    for one in map(photo, numbers):
        one.save("source/JPEGImages")
        write(f"source/Annotations/{one.stem}.xml", voc_text(one))


def coco_file(name, numbers, edit=lambda document: None):
    photos = list(map(photo, numbers))
    for one in photos:
        one.save("source/images")
    edit(document := json.loads(coco_text(photos)))
    write(f"source/{name}", json.dumps(document))


def init(*flags, source="source"):
    write("small.cfg", shapes_cfg())
    return command("init", source, "out", "--model", "small.cfg", *flags)


def stems(part):
    return sorted(int(Path(line).stem) for line in Path(f"out/{part}.txt").read_text().splitlines())


def edges_of(stem):
    """Class, left, top, right, bottom of each box, in the pixels of a `photo`."""
    rows = np.loadtxt(next(Path("out/images").rglob(f"{stem}.txt")), ndmin=2)
    centres, sides = rows[:, 1:3] * (100, 50), rows[:, 3:] * (100, 50)
    return np.hstack([rows[:, :1], centres - sides / 2, centres + sides / 2]).round(2).tolist()


def refusal(result):
    assert result.status != 0 and not Path("out").exists() and not list(Path().glob(".duskdet*"))
    return result.err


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


def test_eval_names_a_validation_set():
    coco_file("train.json", range(4)), coco_file("eval.json", (4, 5, 6))
    assert init().status == 0 and stems("valid") == [4, 5, 6]


def test_a_yaml_file_says_that_it_stands_only_for_yolo_labels():
    voc_folder(range(3)), write("source/data.yaml", "train: JPEGImages\nnames: [cat]")
    assert "give their folder" in refusal(init(source="source/data.yaml"))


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


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("images", {"id": 0}, "0.png and 1.png both have the id 0"),
        ("categories", {"id": 1}, "007 and R&D both have the id 1"),
        ("annotations", {"category_id": 99}, "99 is missing or unknown"),
        ("annotations", {"bbox": [1, 2, 3]}, "four numbers"),
        ("annotations", {"bbox": [1, 2, 3, "nan"]}, "not a finite number"),
    ],
)
def test_a_coco_entry_that_cannot_be_right_is_an_error(part, change, message):
    coco_file("all.json", range(4), lambda document: document[part][1].update(change))
    assert message in refusal(init())


def test_coco_boxes_are_all_accounted_for():
    def edit(document):
        cat = {"image_id": "1", "category_id": CAT + 1}
        document["annotations"] += [
            cat | {"segmentation": [[50, 5, 70, 5, 60, 25]]},
            cat | {"bbox": [0, 0, 9, 9], "iscrowd": 1},
            cat | {"bbox": [0, 0, 0, 9]},
            cat | {"keypoints": [1, 2, 2]},
            cat | {"bbox": [0, 0, 9, 9], "image_id": 77},
        ]

    coco_file("all.json", range(4), edit)
    result = init()
    assert edges_of(1) == [[CAT, 10, 10, 31, 30], [CAT, 50, 5, 70, 25]]
    assert "boxes: 9 found, 5 used" in result.out and result.err.count("left out") == 4
    assert "note: 1 polygons" in result.out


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


def test_cvats_shapes_and_tracks_become_boxes():
    shapes = (
        '<box label="a" xtl="40" ytl="20" xbr="60" ybr="30" rotation="90"/>'
        '<polygon label="a" points="1,2;11,2;6,12"/><ellipse label="a" cx="50" cy="25" rx="20" ry="5"/>'
        '<mask label="a" rle="0, 6" left="3" top="4" width="2" height="3"/><points label="a" points="1,1"/>'
    )
    track = "".join(f'<box frame="{k}" outside="{k - 1}" xtl="1" ytl="2" xbr="5" ybr="9"/>' for k in (1, 2))
    for number, stem in enumerate(("0", "frame_000001", "frame_000002")):
        photo(number, stem).save("source/images")
    content = f'<image name="0.png">{shapes}</image><track label="a">{track}</track>'
    write("source/annotations.xml", f"<annotations>{content}</annotations>")
    result = command("init", "voc", "source", "out")
    assert [row[1:] for row in edges_of(0)] == [
        [45, 15, 55, 35],
        [1, 2, 11, 12],
        [30, 20, 70, 30],
        [3, 4, 5, 7],
    ]
    assert edges_of("frame_000001") == [[0, 1, 2, 5, 9]]
    assert "6 found, 5 used, left out: 1 not a box" in result.out and "1 without labels" in result.out


def test_label_studios_short_json_turns_a_box_about_its_corner():
    region = {"x": 50, "y": 20, "width": 20, "height": 20, "rotation": 90, "rectanglelabels": ["a"]}
    region |= {"original_width": 100, "original_height": 50}
    for number in range(2):
        photo(number).save("source/my photos")
    tasks = [
        {"image": f"/data/local-files/?d=my%20photos/{k}.png", "annotator": 1, "label": [region]}
        for k in (0, 1)
    ]
    write("source/export.json", json.dumps(tasks))
    assert init().status == 0 and edges_of(1) == [[0, 40, 10, 50, 30]]


@pytest.mark.parametrize(
    "text",
    [
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "a,1.5,2,10,20,0.png,100,50\na,1,2,3,4,1.png,100,50",
        "a,1.5,2,10,20,0.png,100,50\na,1,2,3,4,1.png,100,50",
        "My boxes\n\nFile name;Class;xmin;ymin;xmax;ymax\n0.png;a;1,5;2;11,5;22\n1.png;a;1;2;4;6\n;;;;;",
    ],
)
def test_a_table_of_boxes_is_read(text):
    photo(0).save("source"), photo(1).save("source"), write("source/labels.csv", text)
    assert init().status == 0 and edges_of(0) == [[0, 1.5, 2, 11.5, 22]]


@pytest.mark.parametrize(
    ("last", "classes", "message"),
    [
        ("1.png,e\u0301 ,1,2,3,4", "é", ""),
        ("1.png,É.,1,2,3,4", "É., é", "differ only in case or punctuation"),
        ('1.png,é,1,2,"1,024",4', None, "labels.csv:3: the comma in 1,024"),
        ("1.png,é,1,2,N/A,4", None, "labels.csv:3: 'N/A' is not a finite number"),
    ],
)
def test_a_table_as_people_type_it(last, classes, message):
    photo(0).save("source"), photo(1).save("source")
    write("source/labels.csv", lines(["image,class,xmin,ymin,xmax,ymax", "0.png,é,1,2,3,4", last]))
    result = init()
    assert message in result.err if message else result.err == ""
    assert f"classes: {classes}\n" in result.out if classes else result.status == 1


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


def test_voc_in_a_namespace_with_polygons_and_parts():
    voc_folder(range(3))
    outline = "<polygon><x1>2</x1><y1>3</y1><x2>12</x2><y2>3</y2><x3>7</x3><y3>13</y3></polygon>"
    content = f"<object><name>cat</name>{outline}<part><name>head</name></part></object>"
    write("source/Annotations/1.xml", f'<Annotation xmlns="urn:example">{content}</Annotation>')
    assert "marking a part of another object (1)" in init().err and edges_of(1) == [[0, 1, 2, 11, 12]]


def test_keypoints_after_a_box_are_no_polygon():
    yolo_folder("all", range(3))
    write("source/all/1.txt", "0 0.5 0.5 0.2 0.4 0.1 0.1 0.9 0.9")
    write("source/data.yaml", f"kpt_shape: [2, 2]\nnames: {NAMES}")
    assert init().status == 0 and edges_of(1) == [[0, 40, 15, 60, 35]]


def test_darkmarks_cache_is_set_aside_and_its_lists_lead_to_the_originals():
    yolo_folder("clip", range(4)), yolo_folder("darkmark_image_cache/resize", range(10, 14))
    cached = [f"/nn/darkmark_image_cache/resize/{n}.png" for n in range(10, 14)]
    records = (f"#0: /nn/clip/{n}.png [100x50] -> {path} [64x32]" for n, path in enumerate(cached))
    write("source/darkmark_image_cache/resize/resized.txt", lines(records))
    write("source/set_train.txt", lines(cached[1:])), write("source/set_valid.txt", cached[0])
    assert "images: 8 found, 4 used, left out: 4 in DarkMark's cache" in init().out
    assert (stems("train"), stems("valid")) == ([1, 2, 3], [0])


def test_an_image_with_labels_in_another_layout_is_no_background():
    yolo_folder("all", range(4))
    photo(4).save("source/all"), write("source/all/4.xml", voc_text(photo(4)))
    result = init()
    assert "in another layout, Pascal VOC (1)" in result.err and "images: 5 found, 4 used" in result.out


def test_a_line_break_in_a_name_breaks_no_list_and_forges_no_line():
    yolo_folder("all", range(3))
    (
        (one := photo(3, "3\nboxes: 0")).save("source/all"),
        write(f"source/all/{one.stem}.txt", yolo_text(one) * 2),
    )
    assert "3\\nboxes: 0.txt" in init().err
    result = command("check", "out/obj.data", "out/small.cfg")
    assert "3 training images" in result.out and "not found" not in result.out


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


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("../escaped.txt", b"", "leads out of it"),
        ("zeros.txt", bytes(80 << 20), "over 100 times its size"),
        ("0.txt", b"0 .5 .5 .1 .1", "but no images"),
    ],
    ids=["path", "size", "labels alone"],
)
def test_a_zip_file_that_cannot_be_used_is_explained(name, content, message):
    with zipfile.ZipFile("set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content), archive.writestr("classes.txt", "a")
    assert message in refusal(init(source="set.zip"))


def test_xml_entities_and_other_archives_are_refused():
    voc_folder(range(3))
    assert "cannot be a source" in refusal(init(source=shutil.make_archive("set", "gztar", "source")))
    write("source/Annotations/1.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>')
    assert "1.xml defines XML entities" in refusal(init())
    write("source/Annotations/1.xml", "<annotation>" * 65 + "</annotation>" * 65)
    assert "1.xml is nested too deeply" in refusal(init())


def test_check_finds_a_copy_in_another_format():
    yolo_folder("train", range(3)), yolo_folder("val", (3,))
    Image.fromarray(photo(1).pixels).save("source/val/4.bmp"), write("source/val/4.txt", "")
    init()
    out = command("check", "out/obj.data", "out/small.cfg").out
    assert "`valid` (1)" in out and "train/1.png is the same picture as out/images/val/4.bmp" in out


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
