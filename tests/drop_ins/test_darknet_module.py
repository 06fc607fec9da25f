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

FLOATS = ctypes.POINTER(ctypes.c_float)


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
    images = batch_of([board(("red", 0, 0)), board(), board(("blue", 1, 0), ("green", 2, 0))], (64, 64))
    pairs = predict_batch(network, images, 3)
    found = [[name for name, *_ in darknet.remove_negatives(pair.dets, names, pair.num)] for pair in pairs]
    assert found == [["red"], [], ["blue", "green"]]


def batch_of(boards, stated_size):
    floats = np.ascontiguousarray(np.stack(boards)[..., ::-1].transpose(0, 3, 1, 2), np.float32) / 255
    return darknet.IMAGE(*stated_size, 3, floats.ctypes.data_as(FLOATS))


def predict_batch(network, images, batch):
    return darknet.network_predict_batch(network, images, batch, 64, 64, 0.5)


@pytest.mark.parametrize("size", [(640, 320), (32, 16)])
def test_a_batch_may_state_the_photographs_size(size, tmp_path):
    network, names, _ = load(tmp_path)
    images = batch_of([board(), board(("blue", 1, 0))], size)
    _, pair = darknet.network_predict_batch(network, images, 2, *size, 0.5, 0.5, None, 0, 0)
    ((name, _, box),) = darknet.remove_negatives(pair.dets, names, pair.num)
    assert (name, box) == ("blue", (size[0] * 1.5 / 8, size[1] * 0.5 / 8, size[0] / 8, size[1] / 8))


def test_scripts_of_2020_pass_metadata_and_get_bytes_and_fractions(tmp_path):
    toy, pixels = write_model(tmp_path), board(("red", 1, 4), ("blue", 6, 6))
    net = darknet.load_net_custom(ctypes.c_char_p(bytes(toy.cfg)), bytes(toy.weights), 0, 1)
    meta = darknet.load_meta(bytes(toy.data))
    expected = [
        (b"red", pytest.approx(SCORES[0]), (12, 36, 8, 8)),
        (b"blue", pytest.approx(SCORES[2]), (52, 52, 8, 8)),
    ]
    assert darknet.lib.network_width(net) == 64
    assert darknet.detect_image(net, meta, as_image(pixels), thresh=0.25, debug=False) == expected
    image, floats = darknet.array_to_image(pixels)
    darknet.rgbgr_image(image)
    assert floats[32 * 64 + 8] == 1
    assert darknet.detect_image(net, meta, image, nms=None) == expected
    copied = darknet.IMAGE(64, 64, 3, darknet.c_array(darknet.c_float, floats))
    assert darknet.detect_image(net, meta, copied) == expected
    found = darknet.detect_image(net, meta, image)
    assert darknet.draw_boxes(found, board(), darknet.class_colors(meta.names)).any()


def test_the_loader_tells_whose_detect_is_meant(tmp_path):
    toy, path = write_model(tmp_path, anchor=32), tmp_path / "a.png"
    cv2.imwrite(str(path), board(("red", 3, 3), ("green", 3, 4)))
    meta = darknet.load_meta(toy.data)
    for loader, names in ((darknet.load_net, [b"red"]), (darknet.load_net_custom, [b"red", b"green"])):
        assert [name for name, *_ in darknet.detect(loader(toy.cfg, toy.weights), meta, path)] == names


def test_perform_detect_keeps_its_network(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(darknet._perform_detect, "main", None)
    toy, path = write_model(tmp_path), tmp_path / "a.png"
    cv2.imwrite(str(path), pixels := board(("green", 2, 5)))
    assert darknet.netMain is None
    darknet.performDetect(configPath=toy.cfg, weightPath=toy.weights, metaPath=toy.data, initOnly=True)
    expected = [("green", pytest.approx(SCORES[1]), (20, 44, 8, 8))]
    assert darknet.performDetect(path, showImage=False) == expected
    assert darknet.detect_image(darknet.netMain, darknet.metaMain, as_image(pixels)) == expected
    shown = darknet.performDetect(path, makeImageOnly=True)
    assert shown["caption"] == capsys.readouterr().out.strip() == "green: 88.0%"
    assert shown["image"][:38].any()
    (tmp_path / "other").mkdir()
    other = write_model(tmp_path / "other", names=["a", "b", "c"])
    assert darknet.performDetect(path, 0.25, other.cfg, other.weights, other.data, False)[0][0] == "b"


def test_hank_ais_script(tmp_path, capsys):
    toy, path = write_model(tmp_path), tmp_path / "a.png"
    cv2.imwrite(str(path), board(("red", 1, 4), ("blue", 6, 6)))
    darknet.set_verbose(True)
    darknet.show_version_info()
    assert darknet.version_short().decode() in capsys.readouterr().out
    network, names, _ = darknet.load_network(toy.cfg, toy.names, toy.weights)
    width, height = darknet.c_int(), darknet.c_int()
    assert darknet.network_dimensions(network) == (64, 64, 3)
    darknet.network_dimensions(network, darknet.byref(width), darknet.pointer(height), None)
    image = darknet.load_image(bytes(path), width.value, height.value, 3)
    assert darknet.load_image(path, 8, 8, 1).c == 1

    def found():
        darknet.network_predict(network, image.data)
        dets = darknet.get_network_boxes(network, 64, 64, 0.5)
        by_steps = [name for name, *_ in darknet.remove_negatives_faster(dets, names, len(dets))]
        assert by_steps[::-1] == [name for name, *_ in darknet.detect_image(network, names, image)]
        return by_steps

    darknet.add_skipped_class(network, 0)
    darknet.add_skipped_class(network, 2)
    assert found() == []
    darknet.del_skipped_class(network, 2)
    assert found() == ["blue"]
    darknet.clear_skipped_classes(network)
    assert found() == ["red", "blue"]


def test_fast_nms_drops_what_a_lower_box_covers():
    large, inside, apart = ("a", 0.3, (50, 50, 40, 40)), ("b", 0.9, (50, 40, 9, 9)), ("a", 0.5, (9, 9, 9, 9))
    assert darknet.non_max_suppression_fast([inside, apart, large], 0.5) == [large, apart]
    assert darknet.non_max_suppression_fast([], 0.5) == []


def test_letterbox_image_pads_with_grey():
    fitted = darknet.letterbox_image(as_image(np.full((2, 4, 3), 255, np.uint8)), 4, 4)
    assert fitted.data[:16] == [0.5] * 4 + [1] * 8 + [0.5] * 4


def test_a_class_named_dont_show_is_found_but_not_drawn(tmp_path):
    network, names, colors = load(tmp_path, names=["dont_show red", "green", "blue"])
    found = darknet.detect_image(network, names, as_image(board(("red", 1, 4))))
    assert len(found) == 1
    assert not darknet.draw_boxes(found, board(), colors).any()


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
        (lambda net: predict_batch(net, batch_of([board()], (64, 64)), 2), "2×3×64×64 floats .* 12,288"),
        (lambda net: predict_batch(net, batch_of([board(width=128)], (128, 64)), 1), "Resize each image"),
        (lambda net: predict_batch(net, batch_of([board(width=32)], (32, 64)), 1), "Resize each image"),
        (lambda net: darknet.predict(net, np.zeros(64 * 64 * 3).ctypes.data_as(FLOATS)), "of float64"),
        (lambda net: darknet.add_skipped_class(net, 3), "from 0 to 2, not 3"),
        (lambda net: darknet.detect(net, NAMES, "a.png"), "result of load_meta, not list"),
        (lambda net: darknet.set_gpu(99), "cuda:99"),
    ],
)
def test_mistakes_are_named(call, message, tmp_path):
    with pytest.raises(duskdet.Error, match=message):
        call(load(tmp_path)[0])
