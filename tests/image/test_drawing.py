"""Pictures have the boxes in place and labels that can be read."""

import io
import warnings

import numpy as np
import pytest
from PIL import Image

import duskdet
from duskdet._image import fonts
from duskdet._image.drawing import _Layout, class_colour
from toy_model import board, save_board


def test_draw_returns_a_copy_in_the_given_order(toy):
    detector, bgr = toy.load(), board(("red", 2, 6))
    drawn = detector.detect(bgr).draw(bgr)
    assert np.array_equal(bgr, board(("red", 2, 6)))
    assert tuple(drawn[55, 16]) == tuple(drawn[55, 23]) == class_colour(0)[::-1]
    assert tuple(drawn[52, 20]) == (0, 0, 255)
    rgb = bgr[:, :, ::-1]
    assert np.array_equal(detector.detect(rgb, channel_order="rgb").draw(rgb), drawn[:, :, ::-1])
    assert np.array_equal(detector.detect(bgr).draw(Image.fromarray(rgb)), drawn[:, :, ::-1])
    assert np.array_equal(detector.detect(bgr).draw(save_board("a.png", ("red", 2, 6))), drawn)


@pytest.mark.parametrize("order", ["bgr", "rgb"])
def test_a_picture_shows_in_a_notebook_in_true_colours(order, toy):
    image = board(("red", 2, 6))[:, :, :: 1 if order == "bgr" else -1]
    picture = toy.load().detect(image, channel_order=order).draw(image)
    red, _, blue = Image.open(io.BytesIO(picture._repr_jpeg_())).getpixel((20, 52))
    assert red > 200 > 50 > blue
    assert type(picture + 1) is np.ndarray


@pytest.mark.parametrize(("side", "least"), [(128, 14), (1024, 32), (4096, 128)])
def test_labels_grow_with_the_image(side, least, toy):
    drawn = toy.load().detect(board(("red", 2, 6))).draw(np.zeros((side, side, 3), np.uint8))
    assert least <= drawn[: side * 6 // 8].any(axis=(1, 2)).sum() <= 1.2 * least


def test_labels_of_neighbours_keep_apart():
    layout = _Layout(400, 400, 6)
    places = [layout.place((18, 100), (50 + shift, 100, 200, 200)) for shift in (0, 10, 20)]
    assert [top for _, top in places] == [82, 100, 200]
    assert layout.place((18, 100), (390, 0, 400, 50)) == (300, 0)


def test_latin_greek_and_cyrillic_need_no_system_font(monkeypatch):
    monkeypatch.setattr(fonts, "_system_fonts", list)
    masks = {fonts.text_mask([letter], 24).tobytes() for letter in "éłξΩжЯ"}
    assert len(masks) == 6
    with pytest.warns(duskdet.DuskdetWarning, match="in no installed font"):
        fonts.text_mask(["猫"], 24)


def test_other_scripts_come_from_system_fonts():
    if not any("cjk" in path.name.lower() for path in fonts._system_fonts()):
        pytest.skip("no CJK font is installed")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len({fonts.text_mask([letter], 24).tobytes() for letter in "犬鳥개"}) == 3
