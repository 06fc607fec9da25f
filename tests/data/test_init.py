"""`init`, the cfg templates, `calc_anchors` and `partial`."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import duskdet
from duskdet._data.cfg_editor import find_cfg, template_names
from duskdet._data.faults import Faults
from duskdet._data.formats.coco import read_coco_file
from duskdet._data.image_lists import read_labelled_list
from duskdet._inference.model import load_model
from duskdet._io.datafile import DataFile
from labelled_sets import command, shapes_cfg, write_list, write_shape_set
from published_layouts import (
    DOG,
    HEIGHT,
    WIDTH,
    coco_source,
    fddb_source,
    objects,
    voc_source,
    write,
    write_image,
    yolo_source,
)

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def samples_of(folder, key, classes=2):
    faults = Faults()
    samples = read_labelled_list(DataFile(Path(folder, "obj.data")).file(key), classes, faults)
    assert not faults.errors and not faults.warnings
    return samples


@pytest.mark.parametrize(
    ("layout", "make"), [("voc", voc_source), ("coco", coco_source), ("yolo", yolo_source)]
)
def test_each_layout_becomes_a_folder_that_can_be_moved(layout, make):
    make()
    outcome = command("init", layout, "source", "my set")
    assert (outcome.status, outcome.err) == (0, "")
    next_command = shlex.split(outcome.out.splitlines()[-1])
    assert next_command[:5] == ["duskdet", "detector", "train", "my set/obj.data", "my set/yolov4-tiny.cfg"]

    Path("my set").rename("moved")
    Path("source").rename("gone")
    train, valid = samples_of("moved", "train"), samples_of("moved", "valid")
    assert (len(train), len(valid)) == (8, 2)
    assert {int(sample.image.stem) for sample in train + valid} == set(range(10))
    for sample in train + valid:
        width = 0.1 + int(sample.image.stem) / 50
        assert sample.boxes == pytest.approx(np.array([[0, width / 2, 0.2, width, 0.4], DOG]), abs=1e-6)
    assert DataFile("moved/obj.data").class_names(2, "the cfg") == ["cat", "dog"]


def test_a_folder_is_not_confused_with_the_working_folder(monkeypatch):
    voc_source()
    for name in ("one", "two"):
        command("init", "voc", "source", name)
    Path("two/backup").rmdir()
    monkeypatch.chdir("one")
    data, two = DataFile("../two/obj.data"), Path("../two").resolve()
    images = [sample.image for sample in samples_of("../two", "train")]
    for path in (data.names_file(), data.output_folder("backup", "backup"), *images):
        assert path.resolve().is_relative_to(two)
    Path("../two/train.txt").unlink()
    with pytest.raises(duskdet.Error, match=r"train\.txt does not exist"):
        DataFile("../two/obj.data").file("train")


@pytest.mark.parametrize("exists", [True, False])
def test_an_output_folder_may_be_quoted(exists):
    write("set/obj.data", 'classes=1\nbackup="my runs"')
    write("set/.duskdet-folder", "")
    if exists:
        Path("set/my runs").mkdir()
    assert DataFile("set/obj.data").output_folder("backup", "backup") == Path("set/my runs")


def test_results_never_replace_the_annotations():
    coco_source()
    write("mine.cfg", shapes_cfg())
    command("init", "coco", "source", "out", "--model", "mine.cfg")
    duskdet.Trainer("out/mine.cfg", device="cpu").save("mine.weights")
    write("out/obj.data", Path("out/obj.data").read_text() + "results=.")
    err = command("detector", "valid", "out/obj.data", "out/mine.cfg", "mine.weights", "-out", "valid").err
    assert "would overwrite the annotations" in err and read_coco_file(Path("out/valid.json")).images


def test_the_split_of_darknets_lists_is_kept():
    yolo_source()
    for part, plain in (("train", "a"), ("val", "b")):
        for kind in ("images", "labels"):
            Path("source", kind, part).rename(f"source/{kind}/{plain}")
    write("source/train.txt", "".join(f"C:\\old\\{number}.jpg\n" for number in (0, 3, 4, 5, 6, 7, 9)))
    write("source/test.txt", "".join(f"/old/{number}.jpg\n" for number in (1, 2, 8)))
    assert command("init", "yolo", "source", "out").err == ""
    assert [sample.image.stem for sample in samples_of("out", "valid")] == ["1", "2", "8"]


def turn_sources(orientation, pattern="*.jpg"):
    """Returns the box of each photograph's white patch, the dog, once the photograph is upright."""
    stored = Image.new("L", (WIDTH, HEIGHT))
    stored.paste(255, objects(0)[1][1:])
    stored.getexif()[0x0112] = orientation
    for path in Path("source").rglob(pattern):
        stored.save(path, exif=stored.getexif())
    upright = ImageOps.exif_transpose(stored)
    return upright.getbbox(), upright.size


def stating_size(width, height):
    for path in Path("source").rglob("*.xml"):
        size = f"<size><width>{width}</width><height>{height}</height></size>"
        path.write_text(path.read_text().replace("<object>", f"{size}<object>", 1))


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize(("layout", "make"), [("voc", voc_source), ("coco", coco_source)])
def test_boxes_drawn_on_the_stored_pixels_are_turned_upright(layout, make, orientation):
    make()
    stating_size(WIDTH, HEIGHT)
    (left, top, right, bottom), (width, height) = turn_sources(orientation)
    # A half turn or a mirroring does not show in the size, so another photograph has to tell.
    turn_sources(6, "1.jpg")
    assert "turned upright too" in command("init", layout, "source", "out").err
    in_pixels = samples_of("out", "valid")[0].boxes[1, 1:] * (width, height, width, height)
    expected = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    assert in_pixels == pytest.approx(expected, abs=1e-3)
    if layout == "coco":
        image = read_coco_file(Path("out/valid.json")).images[0]
        assert (image.width, image.height, *image.truths.xyxy[1]) == (width, height, left, top, right, bottom)


@pytest.mark.parametrize(("orientation", "size", "is_clear"), [(6, (100, 200), True), (3, (100, 50), False)])
def test_other_boxes_are_taken_as_upright(orientation, size, is_clear):
    voc_source()
    stating_size(*size)
    turn_sources(orientation)
    err = command("init", "voc", "source", "out").err
    assert ("do not tell which way up" in err) != is_clear and ("have been resized" in err) == is_clear
    assert samples_of("out", "valid")[0].boxes[1, 1:3] * size == pytest.approx([70, 25], abs=1e-3)


@pytest.mark.parametrize("encoding", ["GB2312", "Shift_JIS", "utf-16", "unheard-of"])
def test_an_annotation_is_read_in_the_encoding_that_it_declares(encoding):
    voc_source()
    is_known = encoding != "unheard-of"
    for path in Path("source").rglob("*.xml"):
        text = f'<?xml version="1.0" encoding="{encoding}"?>{path.read_text().replace("dog", "犬")}'
        path.write_text(text, encoding if is_known else "utf-8")
    outcome = command("init", "voc", "source", "out")
    assert "classes: cat, 犬" in outcome.out if is_known else "Save it as UTF-8" in outcome.err


def test_class_names_that_differ_only_in_case_are_pointed_out():
    voc_source()
    path = Path("source/Annotations/0.xml")
    path.write_text(path.read_text().replace("dog", "Dog"))
    assert "Dog and dog" in command("init", "voc", "source", "out").err


@pytest.mark.parametrize("name", template_names())
def test_each_template_is_fitted_to_the_data(name):
    voc_source()
    flags = ("--model", name, "--iterations", 500, "--batch", 16, "--size", "320x256")
    assert command("init", "voc", "source", "out", *flags).err == ""
    model = load_model(f"out/{name}.cfg")
    net = model.net.written
    assert (model.classes, model.width, model.height, model.warnings) == (2, 320, 256, [])
    assert (net["max_batches"], net["burn_in"], net["batch"]) == ("500", "50", "16")
    assert net["clip_norm"] == "100"
    assert net["policy"] == "sgdr" or net["steps"] == "400,450"
    # Every box is 0.4 of its image high, and the images are twice as wide as high.
    height = 0.4 * (160 if model.letterbox else 256) / (32 if model.heads[0].kind == "region" else 1)
    assert [anchor[1] for anchor in model.heads[0].anchors] == pytest.approx(
        [height] * len(model.heads[0].anchors), rel=0.01
    )


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("tiny-yolo", "tiny-yolo-voc"),
        ("tiny-yolo-face", "tiny-yolo-voc"),
        ("yolov3-tiny",) * 2,
        ("yolov4-tiny",) * 2,
    ],
)
@pytest.mark.filterwarnings("ignore::duskdet.DuskdetWarning")
def test_templates_have_the_layers_of_the_published_networks(shared, name, published):
    ours, theirs = load_model(find_cfg(name)), load_model(shared / f"reference/zoo/{published}.cfg")
    outputs = {layer for head in ours.heads for layer in (head.layer, head.input_layer)}

    def body(model):
        described = zip(model.layers, model.layer_parameters(), strict=True)
        return [
            (one.kind, one.sources, one.detail, count)
            for k, (one, count) in enumerate(described)
            if k not in outputs
        ]

    assert body(ours) == body(theirs)


def test_a_linked_folder_counts_and_a_loop_of_links_ends():
    yolo_source()
    Path("source/images/val").rename("elsewhere")
    Path("source/images/val").symlink_to(Path("elsewhere").absolute())
    Path("elsewhere/back").symlink_to(Path("source").absolute())
    assert command("init", "yolo", "source", "out").status == 0
    assert sorted(sample.image.stem for sample in samples_of("out", "valid")) == ["8", "9"]
    assert len(samples_of("out", "train")) == 8


def test_fddbs_images_may_be_linked():
    fddb_source()
    Path("source/originalPics").rename("elsewhere")
    Path("source/originalPics").symlink_to(Path("elsewhere").absolute())
    assert command("init", "fddb", "source", "out").status == 0
    assert len(samples_of("out", "train", classes=1)) == 8


def test_partial_overwrites_nothing_but_weights():
    write("net.cfg", shapes_cfg())
    write("obj.data", "classes=2\n")
    duskdet.Trainer("net.cfg", device="cpu").save("net.weights")
    assert "would be overwritten" in command("partial", "net.cfg", "net.weights", "obj.data", 2).err
    assert Path("obj.data").read_text() == "classes=2\n"
    assert [command("partial", "net.cfg", "net.weights", "net.conv.2", 2).status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("written", ["16", "+16", "16 # small card", "16 // small card"])
def test_a_training_batch_is_kept_however_it_is_written(written):
    voc_source()
    write("mine.cfg", shapes_cfg(batch=written))
    assert command("init", "voc", "source", "out", "--model", "mine.cfg").status == 0
    assert f"\nbatch={written}\n" in Path("out/mine.cfg").read_text()


def test_a_cfg_of_ones_own_keeps_its_comments_and_gets_a_training_batch():
    voc_source()
    write("mine.cfg", "# Mine\r\n" + shapes_cfg(classes=5, batch=1))
    assert command("init", "voc", "source", "out", "--model", "mine.cfg").status == 0
    text = Path("out/mine.cfg").read_text()
    assert text.startswith("# Mine\n") and "\nbatch=64\n" in text and "filters=7\n" in text


def test_vocs_own_split_and_difficult_objects_are_kept():
    voc_source(difficult=1)
    write("source/ImageSets/Main/train.txt", "\n".join(map(str, range(7))))
    write("source/ImageSets/Main/val.txt", "7\n8\n9\n")
    assert command("init", "voc", "source", "out").status == 0
    assert [(one.image.stem, len(one.boxes)) for one in samples_of("out", "valid")] == [
        ("7", 1),
        ("8", 1),
        ("9", 1),
    ]
    assert np.loadtxt("out/difficult/7.txt") == pytest.approx(DOG)


def test_images_that_differ_only_in_their_extension_keep_their_own_labels():
    coco_source()
    listing = Path("source/annotations/instances_train2017.json")
    listing.write_text(listing.read_text().replace("1.jpg", "0.png"))
    write_image("source/train2017/0.png")
    assert command("init", "coco", "source", "out").status == 0
    assert [(one.image.name, one.boxes[0, 3]) for one in samples_of("out", "train")[:2]] == [
        ("0.jpg", 0.1),
        ("0.png", 0.12),
    ]


def test_fddb_gives_tight_boxes_and_holds_out_the_last_two_folds():
    fddb_source()
    assert command("init", "fddb", "source", "out").status == 0
    assert len(samples_of("out", "train", 1)) == 8
    valid = samples_of("out", "valid", 1)
    assert [sample.image.stem for sample in valid] == ["img_9", "img_10"]
    assert valid[1].boxes[0] == pytest.approx([0, 0.5, 0.3, 0.2, 0.6])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("voc", "absent", "out"), "does not exist"),
        (("voc", "source", "source"), "not an empty folder"),
        (("fddb", "source", "out"), "originalPics.tar.gz"),
        (("coco", "source", "out"), "no JSON file"),
        (("yolo", "source", "out"), "classes.txt"),
        (("voc", "source", "out", "--model", "yolov9"), "built-in models are"),
        (("voc", "source", "out", "--size", "400"), "416"),
    ],
)
def test_a_mistake_is_explained_and_nothing_is_written(words, message):
    voc_source()
    outcome = command("init", *words)
    assert outcome.status == 1 and message in outcome.err
    assert not Path("out").exists()


def test_all_damaged_annotations_are_reported_together():
    voc_source()
    write("source/Annotations/1.xml", "<annotation>")
    write("source/Annotations/2.xml", "<annotation><object><name>cat</name></object></annotation>")
    err = command("init", "voc", "source", "out").err
    assert "cannot be read (2)" in err and "1.xml" in err and "2.xml: an object lacks <bndbox/xmin>" in err


def test_calc_anchors_finds_the_clusters_and_writes_darknets_files(tmp_path):
    shapes = write_shape_set(tmp_path)
    labels = [
        [[0, 0.5, 0.5, 0.1 + shift, 0.2], [1, 0.5, 0.5, 0.6, 0.5 + shift]] for shift in (-0.01, 0, 0.01)
    ]
    labels[0].append([0, 0.5, 0.5, 0, 0.3])
    write_list(tmp_path, "train", [np.zeros((4, 4, 3), np.uint8)] * 3, labels)
    words = ("detector", "calc_anchors", shapes.data, "-num_of_clusters")
    outcome = command(*words, 2, "-width", 200, "-height", 100)
    assert "zero width or height (1)" in outcome.err and " avg IoU = 96.1" in outcome.out
    assert Path("anchors.txt").read_text() == " 20, 20, 120, 50"
    assert Path("counters_per_class.txt").read_text() == "counters_per_class = 3, 3"
    command(*words, 2, "-width", 10, "-height", 10)
    assert Path("anchors.txt").read_text() == "1.0000,2.0000, 6.0000,5.0000"
    assert "too few for 9 anchors" in command(*words, 9, "-width", 10, "-height", 10).err


def test_partial_keeps_the_first_layers_and_clears_seen():
    write("net.cfg", shapes_cfg())
    counts = load_model("net.cfg").layer_parameters()
    values = np.random.default_rng(0).random(sum(counts), np.float32)
    Path("net.weights").write_bytes(np.array([0, 2, 0, 640, 0], "<i4").tobytes() + values.tobytes())
    assert command("partial", "net.cfg", "net.weights", "net.conv.2", 2).status == 0
    header = np.array([0, 2, 5, 0, 0], "<i4").tobytes()
    assert Path("net.conv.2").read_bytes() == header + values[: sum(counts[:2])].tobytes()
    assert "would be lost" in command("partial", "net.cfg", "net.weights", "net.weights", 2).err
    assert "holds the first 2" in command("partial", "net.cfg", "net.conv.2", "out", 3).err
