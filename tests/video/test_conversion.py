"""From FFmpeg's frames to arrays, whole or in the rows that a network reads."""

import json

import av
import cv2
import numpy as np
import pytest

from clips import steady, write_clip
from duskdet import _core
from duskdet._image.loading import load_image
from duskdet._models.catalog import SAMPLE_PHOTO
from duskdet._video.conversion import Converter
from labelled_sets import command

BT709, BT601, UNKNOWN_MATRIX = 1, 5, 8
LIMITED, FULL = 1, 2


def noise(width, height, layout="yuv420p", matrix=BT709, color_range=LIMITED, seed=0):
    frame = av.VideoFrame(width, height, layout)
    frame.colorspace, frame.color_range = matrix, color_range
    for index, plane in enumerate(frame.planes):
        plane.update(np.random.default_rng([seed, index]).bytes(plane.buffer_size))
    return frame


def some_rows(size):
    return _core.rows_read(size, (16, 16), False)


@pytest.mark.parametrize("layout", ["yuv420p", "yuvj420p", "yuv422p", "nv12", "yuv420p10le", "gray", "bgr24"])
@pytest.mark.parametrize("size", [(320, 240), (322, 242), (321, 241)])
@pytest.mark.parametrize(("matrix", "color_range", "order"), [(BT709, LIMITED, "bgr"), (BT601, FULL, "rgb")])
def test_the_colours_are_ffmpegs_whole_and_in_the_needed_rows(layout, size, matrix, color_range, order):
    frame = noise(*size, layout, matrix, FULL if layout == "yuvj420p" else color_range)
    expected = frame.reformat(format=f"{order}24", src_color_range=frame.color_range).to_ndarray()
    converter, rows = Converter(frame, 1), some_rows(size)
    np.testing.assert_array_equal(converter.pixels(frame, order), expected)
    np.testing.assert_array_equal(converter.pixels(frame, order, some_rows)[rows], expected[rows])


@pytest.mark.parametrize("needed", [None, some_rows])
def test_an_array_keeps_its_pixels_while_later_frames_of_any_size_are_converted(needed):
    frames = [noise(320, 240 + 80 * (seed == 3), seed=seed) for seed in range(8)]
    converter, kept = Converter(frames[0], 1), []
    for frame in frames:
        converter.pixels(frames[-1], "bgr", needed)
        kept.append(converter.pixels(frame, "bgr", needed))
    for frame, pixels in zip(frames, kept, strict=True):
        rows = some_rows((frame.width, frame.height))
        np.testing.assert_array_equal(pixels[rows], frame.to_ndarray(format="bgr24")[rows])


def test_a_matrix_that_ffmpeg_cannot_convert_counts_as_bt601():
    odd, usual = noise(64, 64, matrix=UNKNOWN_MATRIX), noise(64, 64, matrix=BT601)
    np.testing.assert_array_equal(Converter(odd, 1).pixels(odd, "bgr"), usual.to_ndarray(format="bgr24"))


@pytest.mark.parametrize("letterbox", [False, True])
@pytest.mark.parametrize("height", [1, 7, 32, 33, 250, 1080])
def test_the_resize_reads_no_other_rows(height, letterbox):
    planes = np.random.default_rng(0).random((1, height, 40), np.float32)
    sparse = np.full_like(planes, np.nan)
    rows = _core.rows_read((40, height), (32, 32), letterbox)
    sparse[:, rows] = planes[:, rows]
    assert len(rows) <= 64
    np.testing.assert_array_equal(*(_core.resize(one, 32, 32, letterbox) for one in (sparse, planes)))


@pytest.mark.parametrize("flags", [[], ["--letterbox"], ["--tile", "256"]])
def test_json_has_the_boxes_of_the_whole_frames(flags, device, tmp_path):
    photo = cv2.resize(load_image(SAMPLE_PHOTO), (640, 640))
    clip = write_clip(tmp_path / "a.mp4", steady(6), pictures=[np.roll(photo, 9 * n, 0) for n in range(6)])
    words = [
        "detect",
        clip,
        "--device",
        device,
        "--size",
        "64x64",
        "--threshold",
        0.01,
        "--json",
        "-",
        *flags,
    ]
    alone, beside_a_copy = command(*words), command(*words, "--save", tmp_path / "out")
    assert all(frame["detections"] for frame in json.loads(alone.out))
    assert alone.out == beside_a_copy.out
