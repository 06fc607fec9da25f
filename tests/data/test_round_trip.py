"""A random set, written as each tool exports it, comes back with the same images, boxes and split."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import exports
from duskdet._data.faults import Faults
from duskdet._data.image_lists import read_labelled_list
from duskdet._data.importing import import_data_set

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def expected(photos):
    return {photo.pixels.tobytes(): sorted(photo.boxes) for photo in photos}


def read_back(listing):
    """From the files, as training reads them."""
    found, faults = {}, Faults()
    for sample in read_labelled_list(Path("out", listing), len(exports.NAMES), faults):
        with Image.open(sample.image) as image:
            pixels, size = np.asarray(image).tobytes(), image.size
        centres, sides = sample.boxes[:, 1:3] * size, sample.boxes[:, 3:] * size
        edges = np.hstack([centres - sides / 2, centres + sides / 2]).round(3).tolist()
        assert pixels not in found
        found[pixels] = sorted(
            (exports.NAMES[int(k)], *box) for k, box in zip(sample.boxes[:, 0], edges, strict=True)
        )
    assert not faults.errors and not faults.warnings
    return found


def assert_same(photos):
    parts = exports.parts_of(photos)
    assert Path("out/obj.names").read_text("utf-8").splitlines() == exports.NAMES
    assert read_back("train.txt") == expected(parts["train"])
    assert read_back("valid.txt") == expected(parts["val"])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("write", exports.WRITERS)
def test_every_export_comes_back_whole(write, seed):
    photos = exports.random_photos(seed, repeat_names=write not in exports.ONE_FOLDER)
    write(photos)
    source = shutil.make_archive("export", "zip", "source") if seed == 2 else "source"
    balance = import_data_set(source, "out").balance
    assert_same(photos)
    assert (balance.images.found, balance.images.used) == (len(photos), len(photos))
    assert balance.boxes.found == balance.boxes.used == sum(len(photo.boxes) for photo in photos)
    assert sorted(path.name for path in Path().iterdir() if path.suffix != ".zip") == ["out", "source"]


@pytest.mark.filterwarnings("ignore:Label files left out, without an entry")
@pytest.mark.parametrize("seed", range(3))
def test_fddbs_folds_come_back_whole(seed):
    photos = exports.random_photos(seed, repeat_names=False)
    exports.fddb(photos)
    import_data_set("source", "out")
    for listing, part in zip(("train.txt", "valid.txt"), exports.parts_of(photos).values(), strict=True):
        found = [sorted(box[1:] for box in boxes) for boxes in read_back(listing).values()]
        assert sorted(found) == sorted(sorted(box[1:] for box in photo.boxes) for photo in part)


@pytest.mark.parametrize("write", exports.WRITERS)
def test_a_suffix_may_be_in_capitals(write):
    photos = exports.random_photos(6, repeat_names=False)
    write(photos)
    for path in list(Path("source").rglob("*.*")):
        path.rename(path.with_suffix(path.suffix.upper()))
    import_data_set("source", "out")
    assert_same(photos)


@pytest.mark.parametrize("write", exports.WRITERS)
@pytest.mark.parametrize("loss", ["deleted", "damaged"])
def test_a_lost_image_is_counted_and_its_labels_go_to_no_other(write, loss):
    photos = exports.random_photos(7, repeat_names=write not in exports.ONE_FOLDER)
    lost = exports.parts_of(photos)["val"][1]
    lost.boxes = [("cat", 1, 2, 11, 12)]
    write(photos)
    for path in Path("source").rglob(lost.name):
        with Image.open(path) as image:
            is_lost = np.array_equal(image, lost.pixels)
        if is_lost:
            path.unlink() if loss == "deleted" else path.write_bytes(path.read_bytes()[:300])
    reason = "without an image" if loss == "deleted" else "with a damaged image"
    with pytest.warns(UserWarning) as caught:
        balance = import_data_set("source", "out").balance
    assert f"Labels left out, {reason} (1)" in "".join(str(warning.message) for warning in caught)
    assert_same([photo for photo in photos if photo is not lost])
    assert balance.boxes.left_out == {reason: 1}
    assert balance.images.left_out == ({} if loss == "deleted" else {reason: 1})


@pytest.mark.parametrize(
    ("write", "entry"),
    [
        (exports.ultralytics, "data.yaml"),
        (exports.roboflow_yolo, "data.yaml"),
        (exports.cvat_yolo, "obj.data"),
        (exports.darkmark, "set.data"),
        (exports.cvat_xml, "annotations.xml"),
        (exports.cvat_coco, "annotations"),
    ],
)
def test_a_file_can_be_the_source(write, entry):
    photos = exports.random_photos(4, repeat_names=write not in exports.ONE_FOLDER)
    write(photos)
    import_data_set(f"source/{entry}", "out")
    assert_same(photos)


def test_a_training_folder_can_be_the_source():
    photos = exports.random_photos(5, repeat_names=True)
    exports.label_img_voc(photos)
    import_data_set("source", "first")
    import_data_set("first", "out")
    assert_same(photos)
