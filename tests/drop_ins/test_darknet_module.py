"""Scripts written for `darknet.py` run on `duskdet.darknet`."""

import ctypes
import json
import os

import cv2
import numpy as np
import pytest

import duskdet
from backends import unmatched
from duskdet import darknet
from toy_model import NAMES, SCORES, board, write_model


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setattr(darknet._network, "_device", "cpu")


def load(folder, **options):
    toy = write_model(folder, **options)
    return darknet.load_network(str(toy.cfg), str(toy.data), str(toy.weights), batch_size=1)


def as_image(bgr):
    image = darknet.make_image(bgr.shape[1], bgr.shape[0], 3)
    darknet.copy_image_from_bytes(image, bgr[:, :, ::-1].tobytes())
    return image


def test_the_usual_script(tmp_path, capsys):
    network, names, colors = load(tmp_path)
    assert (names, list(colors)) == (NAMES, NAMES)
    assert (darknet.network_width(network), darknet.network_height(network)) == (64, 64)
    found = darknet.detect_image(network, names, as_image(board(("red", 1, 4), ("blue", 6, 6))), thresh=0.5)
    assert found == [("blue", "73.11", (52, 52, 8, 8)), ("red", "95.26", (12, 36, 8, 8))]
    assert darknet.bbox2points(found[1][2]) == (8, 32, 16, 40)

    darknet.print_detections(found[1:], coordinates=True)
    assert (
        capsys.readouterr().out
        == "\nObjects:\nred: 95.26%    (left_x: 12   top_y:  36   width:   8   height:  8)\n"
    )
    canvas = board()
    assert darknet.draw_boxes(found[1:], canvas, colors) is canvas
    assert tuple(canvas[40, 16]) == colors["red"]
    assert canvas[:30].any()
    assert not canvas[33:40, 9:16].any()


def test_confidences_are_sorted_as_numbers(tmp_path):
    network, names, _ = load(tmp_path)
    image = board(("red", 0, 0), ("blue", 3, 3))
    image[24:32, 24:32, 0] = 175
    found = darknet.detect_image(network, names, as_image(image), thresh=0.05)
    assert [name for name, *_ in found] == ["blue", "red"]
    assert float(found[0][1]) < 10 < float(found[1][1])


@pytest.mark.parametrize("letterbox", [0, 1])
def test_floats_and_bytes_give_the_same_boxes(letterbox, tmp_path):
    network, names, _ = load(tmp_path, net=f"letter_box={letterbox}")
    image = as_image(board(("green", 2, 1), height=32))
    from_bytes = darknet.detect_image(network, names, image)
    assert image.data[64 * 32 + 8 * 64 + 16] == 1
    assert darknet.detect_image(network, names, image) == from_bytes
    assert from_bytes[-1][2] == (20, 12, 8, 8) if letterbox else from_bytes[-1][2][2:] == (8, 4)


def test_data_is_shared_with_the_caller(tmp_path):
    network, names, _ = load(tmp_path)
    image, pixels = darknet.make_image(64, 64, 3), board(("blue", 0, 0))
    floats = np.ctypeslib.as_array(image.data, (3, 64, 64))
    darknet.copy_image_from_bytes(image, pixels.ctypes.data_as(ctypes.c_char_p))
    assert floats[0, 0, 0] == 1
    floats[:] = floats[[2, 1, 0]]
    assert darknet.detect_image(network, names, image)[0][0] == "blue"


def test_the_low_level_calls(tmp_path):
    network, names, _ = load(tmp_path, anchor=32)
    output = darknet.predict_image(network, as_image(board(("red", 3, 3), ("red", 4, 3), ("green", 3, 4))))
    assert output[5 * 64 + 3 * 8 + 3] == pytest.approx(SCORES[0], abs=1e-5)

    def after(nms):
        count = darknet.pointer(darknet.c_int(0))
        dets = darknet.get_network_boxes(network, 640, 320, 0.5, 0.5, None, 0, count, 0)
        assert (count[0], dets[2].best_class_idx, dets[2].classes) == (3, 1, 3)
        assert dets[0].bbox == darknet.BOX(280, 140, 320, 160)
        nms(dets, count[0], 3, 0.45)
        return [name for name, *_ in darknet.remove_negatives(dets, names, count[0])]

    assert after(darknet.do_nms_sort) == ["red", "green"]
    assert after(darknet.do_nms_obj) == ["red"]


def test_a_batch(tmp_path):
    network, names, _ = load(tmp_path)
    boards = np.stack([board(("red", 0, 0)), board(), board(("blue", 1, 0), ("green", 2, 0))])
    floats = np.ascontiguousarray(boards[..., ::-1].transpose(0, 3, 1, 2).flat, np.float32) / 255
    images = darknet.IMAGE(64, 64, 3, floats.ctypes.data_as(darknet.POINTER(darknet.c_float)))
    pairs = darknet.network_predict_batch(network, images, 3, 64, 64, 0.5, 0.5, None, 0, 0)
    found = [[name for name, *_ in darknet.remove_negatives(pair.dets, names, pair.num)] for pair in pairs]
    assert found == [["red"], [], ["blue", "green"]]


def test_freeing_twice_and_using_again_is_harmless(tmp_path):
    network, names, _ = load(tmp_path)
    image = as_image(board(("red", 0, 0)))
    for _ in range(2):
        darknet.free_image(image)
        darknet.free_detections([], 0)
        darknet.free_batch_detections([], 0)
        darknet.free_network_ptr(network)
    assert darknet.detect_image(network, names, image)[0][0] == "red"


def test_pjreddies_detect(tmp_path):
    toy, path = write_model(tmp_path), tmp_path / "wide.png"
    cv2.imwrite(str(path), board(("green", 2, 1), height=32))
    net, meta = darknet.load_net(bytes(toy.cfg), bytes(toy.weights), 0), darknet.load_meta(bytes(toy.data))
    assert (meta.classes, meta.names[2]) == (3, b"blue")
    assert darknet.detect(net, meta, bytes(path)) == [(b"green", pytest.approx(SCORES[1]), (20, 12, 8, 8))]
    resized = darknet.load_image(bytes(path), 32, 16)
    assert (resized.w, resized.h, resized.c, resized.data[32 * 16 + 6 * 32 + 10]) == (32, 16, 3, 1)


def test_pjreddies_classify(tmp_path):
    toy = write_model(tmp_path)
    toy.cfg.write_text("[net]\nwidth=64\nheight=64\nchannels=3\n[avgpool]\n[softmax]\n")
    toy.weights.write_bytes(toy.weights.read_bytes()[:20])
    image = as_image(np.full((64, 64, 3), (0, 255, 0), np.uint8))
    ranked = darknet.classify(darknet.load_net(toy.cfg, toy.weights, 0), darknet.load_meta(toy.data), image)
    assert ranked[0] == (b"green", pytest.approx(np.e / (np.e + 2)))


@pytest.mark.parametrize("model", ["yolov3-tiny", "yolo-lite-coco-trial6"])
def test_published_models_give_darknets_boxes_by_both_routes(model, shared):
    folder, name = shared / "models" / model, "data/photos/dog.jpg"
    expected = np.array(json.loads((folder / "expected.json").read_text())[name])
    net = darknet.load_net_custom(
        os.fsencode(folder / "model.cfg"), os.fsencode(folder / "model.weights"), 0, 1
    )
    image, numbers = darknet.load_image(shared / name, 0, 0), [str(number) for number in range(80)]
    darknet.predict_image(net, image)
    dets = darknet.get_network_boxes(net, image.w, image.h, 0.25)
    darknet.do_nms_sort(dets, len(dets), 80, 0.45)
    by_steps = darknet.decode_detection(darknet.remove_negatives(dets, numbers, len(dets)))
    for found in (by_steps, darknet.detect_image(net, numbers, image, thresh=0.25)):
        rows = np.array(
            [[int(name), float(score) / 100, *darknet.bbox2points(box)] for name, score, box in found]
        )
        assert len(rows) == len(expected)
        assert not unmatched(expected, rows, [0, 0.005, 1, 1, 1, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: darknet.detect_image(net, NAMES, board()), "expected an IMAGE"),
        (lambda net: darknet.detect_image(net, NAMES[:2], as_image(board())), "2 names, but .* 3 classes"),
        (lambda net: darknet.detect_image(net, NAMES, darknet.make_image(4, 4, 1)), "takes 3 channels"),
        (lambda net: darknet.copy_image_from_bytes(darknet.make_image(4, 4, 3), b"abc"), "takes 48 bytes"),
        (lambda net: darknet.get_network_boxes(net, 1, 1, 0.5), "Call predict_image first"),
        (lambda net: darknet.network_width((net, NAMES, {})), "load_network returns"),
        (lambda net: darknet.load_image(b"absent.jpg", 0, 0), "absent.jpg does not exist"),
        (lambda net: darknet.set_gpu(99), "cuda:99"),
    ],
)
def test_mistakes_are_named(call, message, tmp_path):
    with pytest.raises(duskdet.Error, match=message):
        call(load(tmp_path)[0])
