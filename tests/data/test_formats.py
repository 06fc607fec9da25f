"""Each format is read as its tools write it, and what is left out is counted."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from exports import NAMES, lines, voc_text
from labelled_sets import command
from published_layouts import write
from small_sources import CAT, coco_file, edges_of, init, photo, refusal, stems, voc_folder, yolo_folder

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def test_a_yaml_file_says_that_it_stands_only_for_yolo_labels():
    voc_folder(range(3)), write("source/data.yaml", "train: JPEGImages\nnames: [cat]")
    assert "give their folder" in refusal(init(source="source/data.yaml"))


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


def test_a_box_outside_any_object_is_counted():
    voc_folder(range(3))
    write("source/Annotations/1.xml", voc_text(photo(1)).replace("object>", "item>"))
    result = init()
    assert "boxes: 3 found, 2 used, left out: 1 outside any <object>" in result.out
    assert "1.xml: cat" in result.err


def test_darkmarks_json_without_its_text_file_is_a_warning():
    yolo_folder("all", range(3)), photo(3).save("source/all")
    for number in range(4):
        write(f"source/all/{number}.json", '{"mark": [{"class_idx": 0}]}')
    err = init().err
    assert "without its .txt file (1)" in err and "3.json" in err


def test_a_json_file_with_two_lists_of_annotations_loses_neither():
    coco_file("all.json", range(3))
    text = Path("source/all.json").read_text()
    write("source/all.json", text[:-1] + ', "annotations": []}')
    assert "all.json: `annotations` is set twice" in refusal(init())
    write("source/all.json", text[:-1] + ', "year": 1, "year": 1}')
    assert "boxes: 3 found, 3 used" in init().out


def test_a_file_in_no_known_layout_is_a_warning_if_it_names_an_image_without_labels():
    coco_file("first.json", range(3)), photo(3, "day 3").save("source/images")
    write("source/second.csv", "img,kind,l,t,r,b\nimages/day 3.png,cat,1,2,3,4")
    write("source/cameras.csv", "img,camera\n0.png,left")
    err = init().err
    assert "in a layout that is not known (1)" in err and "second.csv" in err
