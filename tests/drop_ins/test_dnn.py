"""`duskdet.dnn` gives what OpenCV 4's Darknet reader gives."""

import cv2
import numpy as np
import pytest

import duskdet
import opencv_script
from duskdet import dnn
from duskdet._inference.model import load_model
from duskdet._models.catalog import SAMPLE_PHOTO
from reference_cases import RECORDED, load_case
from toy_model import SCORES, board


def assert_same_results(opencv4, *arguments):
    words = [str(argument) for argument in arguments]
    ours, theirs = opencv_script.run(dnn, *words), opencv4("run", *words)
    for key in ("names", "types", "outputs"):
        assert ours[key] == theirs[key]
    for key in ("one", "batch"):
        for actual, expected in zip(ours[key], theirs[key], strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            # OpenCV's batch norm adds 1e-6 to the variance where Darknet adds 1e-5.
            np.testing.assert_allclose(actual, expected, rtol=0.003, atol=0.003)
    assert len(theirs["detections"][1][0]) > 0
    for actual, expected in zip(ours["detections"], theirs["detections"], strict=True):
        for ours_part, their_part, tolerance in zip(actual, expected, (0, 0.005, 2), strict=True):
            assert type(ours_part) is type(their_part)
            assert np.asarray(ours_part).dtype == np.asarray(their_part).dtype
            np.testing.assert_allclose(ours_part, their_part, atol=tolerance)


@pytest.mark.parametrize(
    ("model", "image", "side"),
    [
        ("yolov3-tiny", "photos/dog.jpg", 320),
        ("yolo-fastest-1.1", "photos/horses.jpg", 320),
        ("yolo-lite-coco-trial6", "photos/person.jpg", 224),
        ("yolov4-tiny-face", "fddb/originalPics/2002/08/11/big/img_591.jpg", 256),
        ("yoloface-500k-v2", "fddb/originalPics/2002/08/11/big/img_591.jpg", 288),
    ],
)
def test_published_models_agree_with_opencv(model, image, side, opencv4, shared):
    folder = shared / "models" / model
    # OpenCV fails on a batch of this model.
    batch = 1 if model == "yoloface-500k-v2" else 2
    assert_same_results(
        opencv4, folder / "model.cfg", folder / "model.weights", shared / "data" / image, side, batch
    )


@pytest.mark.parametrize(
    "name", ["head-yolo-new-coords-diounms", "head-yolo-scale-xy-greedynms", "head-region"]
)
def test_other_heads_agree_with_opencv(name, opencv4, tmp_path):
    case = load_case(RECORDED / f"layers/{name}.cfg", tmp_path)
    assert_same_results(opencv4, case.cfg, case.weights, SAMPLE_PHOTO, 64, 2)


def test_every_last_layer_has_opencvs_shape_and_name(opencv4, tmp_path):
    stem = "[convolutional]\nfilters=8\nsize=3\npad=1\nstride=2\nactivation=leaky\n"
    pointwise = "[convolutional]\nfilters=8\nsize=1\nactivation=linear\n"
    connected = "[connected]\noutput=5\nactivation=leaky\n"
    endings = [
        "",
        "[avgpool]\n",
        "[avgpool]\n[softmax]\n[cost]\ntype=sse\n",
        f"[avgpool]\n{pointwise}[softmax]\n",
        connected,
        f"{connected}[dropout]\nprobability=.5\n",
        f"{connected}[softmax]\n[cost]\ntype=sse\n",
        f"{connected}{connected}[route]\nlayers=-1,-2\n",
        f"{connected}{connected}[shortcut]\nfrom=-2\nactivation=linear\n",
        "[maxpool]\nsize=2\nstride=2\n",
        "[upsample]\nstride=2\n",
        f"{pointwise}[sam]\nfrom=-2\n",
        f"{stem}[route]\nlayers=-2\n",
        f"{pointwise}[yolo]\nmask=0\nanchors=8,8\nnum=1\nclasses=3\n[route]\nlayers=-3\n{stem}",
    ]
    for number, ending in enumerate(endings):
        cfg, weights = tmp_path / f"{number}.cfg", tmp_path / f"{number}.weights"
        cfg.write_text(f"[net]\nwidth=16\nheight=16\nchannels=3\n{stem}{ending}")
        values = np.random.default_rng(number).normal(0, 0.2, sum(load_model(cfg).layer_parameters()))
        weights.write_bytes(np.array([0, 2, 0, 0, 0], "<i4").tobytes() + values.astype("<f4").tobytes())
    stems = [str(tmp_path / str(number)) for number in range(len(endings))]
    pairs = zip(opencv_script.describe(dnn, *stems), opencv4("describe", *stems), strict=True)
    for ending, ((our_answers, ours), (their_answers, theirs)) in zip(endings, pairs, strict=True):
        assert our_answers == their_answers, ending
        for actual, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True, err_msg=ending)


def test_every_constant_of_opencv_4_is_there(opencv4):
    theirs = opencv4("constants")
    assert "DNN_BACKEND_HALIDE" in theirs
    assert opencv_script.constants(dnn, *theirs) == theirs


def test_the_module_can_take_the_place_of_opencvs(toy, monkeypatch):
    monkeypatch.setattr(cv2, "dnn", dnn)
    model = cv2.dnn.DetectionModel(cv2.dnn.readNet(toy.weights, toy.cfg, None))
    model.setInputParams(scale=1 / 255, swapRB=True)
    _, scores, boxes = model.detect(board(("blue", 4, 0)))
    assert list(cv2.dnn.NMSBoxes(boxes, scores, 0.5, 0.4)) == [0]


def rows_for(net, image):
    net.setInput(dnn.blobFromImage(image, 1 / 255, swapRB=True))
    return net.forward()


def test_rows_hold_box_objectness_and_scores(toy):
    net = dnn.readNetFromDarknet(toy.cfg, toy.weights)
    rows = rows_for(net, board(("green", 2, 5)))
    assert net.getLayerNames() == ("conv_0", "permute_1", "yolo_1")
    assert np.count_nonzero(rows[:, 5:]) == 1
    np.testing.assert_allclose(
        rows[5 * 8 + 2], [2.5 / 8, 5.5 / 8, 1 / 8, 1 / 8, 1, 0, SCORES[1], 0], atol=1e-5
    )
    assert net.forward("conv_0").shape == (1, 8, 8, 8)
    assert net.getPerfProfile()[0] > 0


@pytest.mark.parametrize("written", [".999", "+0.999", "0.999 # strict", "0.999 // strict", "0.999f"])
def test_a_heads_thresh_is_read_like_any_other_number(written, toy):
    toy.cfg.write_text(f"{toy.cfg.read_text()}\nthresh={written}\n")
    rows = rows_for(dnn.readNetFromDarknet(toy.cfg, toy.weights), board(("green", 2, 5)))
    assert rows[:, 4].max() > 0.99 and not rows[:, 5:].any()


def test_every_way_of_loading(toy):
    cfg, weights, image = toy.cfg.read_bytes(), np.fromfile(toy.weights, np.uint8), board(("red", 1, 1))
    nets = [
        dnn.readNet(str(toy.weights), str(toy.cfg)),
        dnn.readNet(toy.cfg, toy.weights, "darknet"),
        dnn.readNet("darknet", weights, cfg),
        dnn.readNet(framework="Darknet", bufferModel=weights, bufferConfig=cfg),
        dnn.readNet(toy.weights, toy.cfg, None, 0),
        dnn.readNetFromDarknet(cfg, weights),
        dnn.readNetFromDarknet(bufferCfg=bytearray(cfg), bufferModel=weights),
    ]
    assert [rows_for(net, image)[9, 5] for net in nets] == pytest.approx([SCORES[0]] * len(nets), abs=1e-5)


def test_set_input_leaves_the_blob_alone(toy):
    net, blob = dnn.readNet(toy.cfg, toy.weights), dnn.blobFromImage(board(("red", 1, 1)), swapRB=True) + 10
    net.setInput(blob, scalefactor=1 / 255, mean=(10, 10, 10))
    assert blob.min() == 10
    assert net.forward()[9, 5] == pytest.approx(SCORES[0], abs=1e-5)


def test_detection_model(toy):
    model = dnn.DetectionModel(toy.weights, toy.cfg).setInputScale(1 / 255).setInputSwapRB(True)
    class_ids, scores, boxes = model.detect(board(("blue", 4, 0)), confThreshold=0.5, nmsThreshold=0.4)
    assert (class_ids.tolist(), boxes.tolist()) == ([2], [[32, 0, 8, 8]])
    assert scores == pytest.approx([SCORES[2]], abs=1e-5)
    assert model.detect(board()) == ((), (), ())


def test_a_gpu_target_without_a_gpu_warns_and_runs(toy):
    if duskdet._core.survey_gpus().devices:
        pytest.skip("this machine has a GPU")
    net = dnn.readNet(toy.cfg, toy.weights)
    with pytest.warns(duskdet.DuskdetWarning, match="the CPU is used"):
        net.setPreferableTarget(dnn.DNN_TARGET_CUDA_FP16)
    assert rows_for(net, board(("red", 1, 1)))[9, 5] > 0.9


@pytest.mark.gpu
def test_targets_choose_device_and_precision(toy):
    if problem := duskdet._core.survey_gpus().problem:
        pytest.skip(f"no GPU: {problem}")
    net = dnn.readNet(toy.cfg, toy.weights)
    targets = {"CUDA_FP16": ("cuda:0", "fp16"), "CPU": ("cpu", "fp32"), "CUDA": ("cuda:0", "fp32")}
    for target, expected in targets.items():
        net.setPreferableTarget(getattr(dnn, f"DNN_TARGET_{target}"))
        assert (net._network._loaded.device, net._network._loaded.precision) == expected
        assert rows_for(net, board(("red", 1, 1)))[9, 5] == pytest.approx(SCORES[0], abs=0.005)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net.forward(), "Call setInput"),
        (lambda net: net.setInput(board()), r"N×3×H×W .* \(64, 64, 3\)"),
        (lambda net: net.getLayer("yolo_82"), "Its outputs are yolo_1"),
        (lambda net: dnn.DetectionModel(net).detect(None), "cv2.imread, not None"),
        (lambda net: dnn.readNet("model.weights", None), "both a cfg and its weights"),
        (lambda net: dnn.readNet("model.onnx"), "use cv2.dnn.readNet"),
        (lambda net: dnn.readNetFromDarknet("model.cfg"), "both a cfg and its weights"),
    ],
)
def test_mistakes_are_named(call, message, toy):
    with pytest.raises(duskdet.Error, match=message):
        call(dnn.readNet(toy.cfg, toy.weights))
