"""What the network sees in training: pixels, and boxes that stay on their objects."""

import cv2
import numpy as np
import pytest

from backends import assert_close
from training_tools import BEST_CPU, cfg_of, make_trainer, on_each_device, on_each_device_and_precision

WIDTH, HEIGHT = 96, 64
BOX = [0.4, 0.55, 0.3, 0.3]


def samples(backend, images, boxes, net="", head="", iterations=1):
    """Levels as (sample, y, x, channel), and for each sample rows of class and four edges in pixels."""
    text = cfg_of(
        f"net {net} width={WIDTH} height={HEIGHT} channels={images[0].shape[2]} "
        "batch=32 subdivisions=2 flip=0",
        "conv filters=7 size=1 stride=8",
        f"yolo {head} classes=2 num=1 anchors=9,9 jitter=0",
    )
    trainer = make_trainer(backend, text)
    trainer.set_labels(len(images), np.array(boxes, float))
    pictures, labels = [], []
    for iteration in range(iterations):
        x, rows = trainer.samples(iteration, dict(enumerate(images)))
        pictures += list(x.transpose(0, 2, 3, 1) * 255)
        centres, sizes = rows[:, 2:4] * (WIDTH, HEIGHT), rows[:, 4:] * (WIDTH, HEIGHT)
        edges = np.column_stack([rows[:, 1], centres - sizes / 2, centres + sizes / 2])
        labels += [edges[rows[:, 0] == i] for i in range(len(x))]
    return np.array(pictures), labels


def noise_image(height=50, width=70, channels=3):
    return np.random.default_rng(0).integers(0, 256, (height, width, channels), np.uint8)


def marked_images():
    """Black pictures of two shapes. In each, a box of class k is filled in channel k."""
    images = [np.zeros((100, 200, 3), np.uint8), np.zeros((160, 120, 3), np.uint8)]
    for k, image in enumerate(images):
        height, width, _ = image.shape
        image[round(0.4 * height) : round(0.7 * height), round(0.25 * width) : round(0.55 * width), k] = 255
    return images, [[0, 0, *BOX], [1, 1, *BOX]]


@on_each_device
@pytest.mark.parametrize("shape", [(50, 70, 3), (200, 131, 3), (77, 40, 1), (1, 1, 3), (30, 30, 4)])
def test_without_augmentation_an_image_is_resized_as_by_opencv(backend, shape):
    image = noise_image(*shape)
    pictures, labels = samples(backend, [image], [[0, 1, *BOX]])
    expected = cv2.resize(image.astype(np.float32), (WIDTH, HEIGHT)).reshape(HEIGHT, WIDTH, -1)
    assert np.abs(pictures - expected).max() < 0.05
    assert np.allclose(labels, [1, 0.25 * WIDTH, 0.4 * HEIGHT, 0.55 * WIDTH, 0.7 * HEIGHT], atol=1e-3)


def test_half_of_the_samples_are_mirrored():
    image = noise_image(HEIGHT, WIDTH)
    pictures, _ = samples(BEST_CPU, [image], [], "flip=1", iterations=4)
    plain, mirrored = (np.abs(pictures - one).max(axis=(1, 2, 3)) < 0.05 for one in (image, image[:, ::-1]))
    assert (plain ^ mirrored).all() and 0.35 < mirrored.mean() < 0.65


def test_a_letterbox_keeps_proportions_and_pads_with_the_mean_colour():
    image = noise_image(32, 96)
    pictures, labels = samples(BEST_CPU, [image], [[0, 0, 0.5, 0.5, 1, 1]], "letter_box=1")
    assert np.abs(pictures[:, 16:48] - image).max() < 0.05
    assert np.abs(pictures[:, np.r_[:16, 48:64]] - image.mean(axis=(0, 1))).max() < 0.05
    assert np.allclose(labels, [0, 0, 16, 96, 48], atol=1e-3)


@on_each_device
@pytest.mark.parametrize(
    "net",
    [
        "flip=1",
        "flip=1 letter_box=1",
        "flip=1 mosaic=1 mosaic_bound=1",
        "flip=1 mosaic=1 letter_box=1 mosaic_bound=1",
    ],
)
def test_boxes_stay_on_their_objects(backend, net):
    pictures, labels = samples(backend, *marked_images(), net, "jitter=0.3 resize=1.5", iterations=4)
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    for picture, rows in zip(pictures, labels, strict=True):
        for k in (0, 1):
            # How far inside the nearest edge of a box each pixel lies.
            depths = [np.min([x - a, y - b, c - x, d - y], axis=0) for _, a, b, c, d in rows[rows[:, 0] == k]]
            depth, filled = np.max([*depths, x * 0 - 9], axis=0), picture[..., k] > 128
            assert filled[depth > 0.6].all()
            # A sliver less than a pixel wide has no box.
            assert not cv2.erode((filled & (depth < -0.6)).astype(np.uint8), np.ones((3, 3))).any()
    assert len({tuple(rows.flat) for rows in labels}) > 100
    assert max(map(len, labels)) > 2 if "mosaic" in net else max(map(len, labels)) == 1


@on_each_device
@pytest.mark.parametrize("net", ["", "letter_box=1", "stretch=1.5", "mosaic=1", "mosaic=1 letter_box=1"])
def test_boxes_stay_on_their_objects_under_affine_augmentation(backend, net):
    pictures, labels = samples(backend, *marked_images(), f"augment=affine flip=1 {net}", iterations=4)
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    labelled = shown = 0
    for picture, rows in zip(pictures, labels, strict=True):
        for k in (0, 1):
            depths = [np.min([x - a, y - b, c - x, d - y], axis=0) for _, a, b, c, d in rows[rows[:, 0] == k]]
            depth, filled = np.max([*depths, x * 0 - 9], axis=0), picture[..., k] > 128
            assert filled[depth > 0.6].all()
            labelled, shown = labelled + filled[depth > -0.6].sum(), shown + filled.sum()
    # Only the last slivers of an object have no box.
    assert labelled > 0.98 * shown
    assert len({tuple(rows.flat) for rows in labels}) > 100
    assert max(map(len, labels)) > 2 if "mosaic" in net else max(map(len, labels)) == 1


def test_mosaics_stop_at_augment_until():
    net = "augment=affine mosaic=1 augment_until=2"
    _, labels = samples(BEST_CPU, *marked_images(), net, iterations=4)
    assert [max(map(len, batch)) > 1 for batch in (labels[i : i + 32] for i in range(0, 128, 32))] == [
        True,
        True,
        False,
        False,
    ]


def test_jitter_moves_each_edge_by_up_to_its_share():
    _, labels = samples(
        BEST_CPU, [noise_image(400, 400)], [[0, 0, 0.5, 0.5, 0.1, 0.1]], head="jitter=0.25", iterations=12
    )
    windows = 0.1 * WIDTH / np.array([rows[0, 3] - rows[0, 1] for rows in labels])
    assert 0.5 <= windows.min() < 0.6 and 1.4 < windows.max() <= 1.5
    assert windows.std() == pytest.approx(0.25 * np.sqrt(2 / 3), rel=0.1)


def test_a_mosaic_has_four_quadrants_that_meet_near_the_middle():
    images = [np.full((20, 30, 3), level, np.uint8) for level in range(250)]
    pictures, _ = samples(BEST_CPU, images, [], "mosaic=1", iterations=4)
    levels = pictures[..., 0].round()
    mosaics = [picture for picture in levels if len(np.unique(picture)) == 4]
    assert 0.35 < len(mosaics) / len(levels) < 0.65
    for picture in mosaics:
        across, down = (picture[0] == picture[0, 0]).sum(), (picture[:, 0] == picture[0, 0]).sum()
        assert 0.19 <= across / WIDTH <= 0.81 and 0.18 <= down / HEIGHT <= 0.82
        assert (picture[down:, across:] == picture[-1, -1]).all()


def test_mixup_averages_two_images_and_joins_their_boxes():
    pictures, labels = samples(BEST_CPU, *marked_images(), "mixup=1")
    assert {len(rows) for rows in labels} == {1, 2}
    for picture, rows in zip(pictures, labels, strict=True):
        shares = [np.mean(rows[:, 0] == k) for k in range(3)]
        assert picture[35, 38] == pytest.approx(255 * np.array(shares), abs=0.05)


def test_max_keeps_a_random_choice_of_the_visible_boxes():
    boxes = [[0, 0, 0.1 + i / 10, 0.5, 0.05, 0.2] for i in range(8)] + [[0, 1, 0.5, 0.5, 0.001, 0.001]] * 20
    _, labels = samples(BEST_CPU, [noise_image()], boxes, head="max=3")
    assert {len(rows) for rows in labels} == {3}
    assert len(np.unique(np.concatenate(labels), axis=0)) == 8


def test_colours_change_within_their_ranges_and_hue_wraps():
    red = np.full((8, 8, 3), (150, 75, 75), np.uint8)
    pictures, _ = samples(BEST_CPU, [red], [], "hue=0.1 saturation=1.5 exposure=1.6", iterations=10)
    hue, saturation, value = cv2.cvtColor(pictures[None, :, 0, 0].copy(), cv2.COLOR_RGB2HSV)[0].T
    turns = ((hue + 180) % 360 - 180) / 360
    for drawn, most in (
        (turns, 0.1),
        (np.log(saturation / 0.5), np.log(1.5)),
        (np.log(value / 150), np.log(1.6)),
    ):
        assert -most <= drawn.min() < -0.9 * most and 0.9 * most < drawn.max() <= most


def test_noise_darkens_as_much_as_it_brightens():
    pictures, _ = samples(BEST_CPU, [np.full((8, 8, 3), 128, np.uint8)], [], "gaussian_noise=20")
    noisy = pictures[pictures.std(axis=(1, 2, 3)) > 1]
    assert 8 < len(noisy) < 24
    assert (noisy.mean(), noisy.std()) == pytest.approx((128, 20), abs=0.2)


@on_each_device
def test_blur_is_opencvs_everywhere_or_outside_the_boxes(backend):
    image = noise_image(HEIGHT, WIDTH).astype(np.float32)
    background = cv2.GaussianBlur(image, (17, 17), 2.9)
    background[8:56, 24:72] = image[8:56, 24:72]
    kinds = np.array([image, background, cv2.GaussianBlur(image, (5, 5), 1.1)])
    pictures, _ = samples(backend, [image.astype(np.uint8)], [[0, 0, 0.5, 0.5, 0.5, 0.75]], "blur=5")
    errors = np.abs(pictures[:, None] - kinds)[:, :, 8:-8, 8:-8].max(axis=(2, 3, 4))
    assert errors.min(axis=1).max() < 0.1 and set(errors.argmin(axis=1)) == {0, 1, 2}


@on_each_device_and_precision
def test_every_device_draws_the_same_samples(backend):
    images, boxes = [noise_image(), noise_image(90, 60)], [[0, 0, *BOX], [1, 1, *BOX]]
    keys = (
        "flip=1 mosaic=1 blur=3 gaussian_noise=9 hue=0.1 saturation=1.5 exposure=1.5",
        "jitter=0.3 resize=1.5",
    )
    (pictures, labels), (expected, expected_labels) = (
        samples(one, images, boxes, *keys) for one in (backend, BEST_CPU)
    )
    assert_close(pictures, expected, backend.tolerance(1))
    assert all(map(np.array_equal, labels, expected_labels))
