"""JPEGs that a GPU decodes give the CPU's boxes, and all other files are still decoded on the CPU."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import duskdet
from backends import Backend
from duskdet._errors import DeviceError, ImageError
from duskdet._inference.gpu_jpeg import GpuJpeg, leave_to_gpu
from duskdet._models.catalog import SAMPLE_PHOTO
from labelled_sets import command
from toy_model import board, cells_of, save_board


def encoded(mode="RGB", size=(301, 277), kind="JPEG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    with Image.open(SAMPLE_PHOTO) as picture:
        picture.convert(mode).resize(size).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


PLAIN = {
    "4:4:4": {"subsampling": 0},
    "4:2:2": {"subsampling": 1},
    "4:2:0": {"subsampling": 2},
    "grey": {"mode": "L"},
    "own tables": {"optimize": True},
    "restart markers": {"restart_marker_rows": 1},
    "upright": {"orientation": 1},
    "least": {"size": (16, 16)},
    "widest": {"size": (8192, 33)},
    "large": {"size": (3001, 2003)},
}
OTHERS = {
    "progressive": {"progressive": True},
    "CMYK": {"mode": "CMYK"},
    "RGB": {"keep_rgb": True},
    "turned": {"orientation": 6},
    "tiny": {"size": (5, 40)},
    "too wide": {"size": (8193, 16)},
    "PNG": {"kind": "PNG"},
}


@pytest.mark.parametrize("name", [*PLAIN, *OTHERS])
def test_only_plain_jpegs_are_left_to_the_gpu(name):
    options = (PLAIN | OTHERS)[name]
    left = leave_to_gpu(encoded(**options), exif=True)
    assert isinstance(left, GpuJpeg) == (name in PLAIN)
    if name in PLAIN:
        assert left.shape == (*options.get("size", (301, 277))[::-1], 3)


def test_a_file_cut_anywhere_stays_on_the_cpu():
    whole = encoded(size=(16, 16))
    assert not any(isinstance(leave_to_gpu(whole[:n], exif=True), GpuJpeg) for n in range(len(whole)))


def test_asking_for_it_where_it_cannot_work_is_an_error(toy):
    with pytest.raises(duskdet.Error, match="needs a detector on a GPU"):
        toy.load().detect_batch([board()], nvjpeg=True)
    outcome = command("detect", toy.cfg, toy.weights, save_board("a.jpg"), "--nvjpeg", "--save", "out")
    assert outcome.status == 2 and "no pixels to draw on" in outcome.err


@pytest.fixture(scope="module")
def detector():
    Backend("cuda", "own", "fp32").skip_unless_usable()
    faces = duskdet.Detector(device="cuda", precision="fp32")
    try:
        faces.detect_batch([encoded()], nvjpeg=True)
    except DeviceError as error:
        if "pip install" not in str(error) and "no JPEG engines" not in str(error):
            raise
        pytest.skip(str(error))
    return faces


@pytest.mark.gpu
@pytest.mark.parametrize("order", ["bgr", "rgb"])
def test_a_mixed_batch_gives_the_boxes_of_the_cpus_decoder(detector, order):
    images = [SAMPLE_PHOTO, board(), *(encoded(**options) for options in (PLAIN | OTHERS).values())] * 2
    expected = detector.detect_batch(images, channel_order=order, threshold=0.5)
    found = detector.detect_batch(images, channel_order=order, threshold=0.5, nvjpeg=True)
    assert sum(map(len, expected)) >= 20
    for one, other in zip(found, expected, strict=True):
        assert one.image_size == other.image_size
        # A few pixels differ by one level in 255.
        np.testing.assert_allclose(one.confidence, other.confidence, atol=2e-3)
        np.testing.assert_allclose(one.xyxy, other.xyxy, atol=1e-3 * max(one.image_size))


@pytest.mark.gpu
def test_a_file_that_the_gpu_refuses_is_named_and_the_others_get_their_boxes(detector, toy):
    for column in range(5):
        save_board(f"photos/{column}.jpg", ("red", column, 1))
    whole = Path("photos/2.jpg").read_bytes()
    tables = whole.index(b"\xff\xc4")
    spoilt = whole[: tables + 5] + b"\xff" * 16 + whole[tables + 21 :]
    assert isinstance(leave_to_gpu(spoilt, exif=True), GpuJpeg)
    Path("photos/2.jpg").write_bytes(spoilt)

    outcome = command("detect", toy.cfg, toy.weights, "photos", "--nvjpeg", "--json", "-")
    assert outcome.status == 1 and "photos/2.jpg" in outcome.err
    assert [len(one.get("detections", ())) for one in json.loads(outcome.out)] == [1, 1, 0, 1, 1]

    on_gpu = toy.load(device="cuda")
    with pytest.raises(ImageError, match=r"photos/2\.jpg"):
        on_gpu.detect_batch(["photos/1.jpg", "photos/2.jpg"], nvjpeg=True)
    assert cells_of(on_gpu.detect_batch(["photos/3.jpg"], nvjpeg=True)[0]) == [("red", 3, 1)]
