"""`Detector`, `Detections`, `Network` and `detect()`, on a model whose answers are known."""

import json
import os
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import duskdet
from backends import on_every_backend
from duskdet import _core
from labelled_sets import child_environment
from toy_model import NAMES, SCORES, board, cells_of, save_board, write_model

pytestmark = pytest.mark.filterwarnings("error")

CELLS = [("red", 1, 2), ("green", 7, 0), ("blue", 4, 4)]


def boards(count):
    return [board((NAMES[index % 3], index % 8, index // 8 % 8)) for index in range(count)]


def cells(count):
    return [[(NAMES[index % 3], index % 8, index // 8 % 8)] for index in range(count)]


@on_every_backend
def test_a_batch_of_mixed_sizes_is_as_one_by_one(backend, toy, monkeypatch):
    detector = toy.load(**backend.public_options(monkeypatch))
    images = [*boards(70), board(*CELLS).repeat(3, axis=0), save_board("a.png", *CELLS), board()[:5, :9]]
    batch = detector.detect_batch(images)
    assert [cells_of(found) for found in batch[:70]] == cells(70)
    for found, alone in zip(batch[70:], map(detector.detect, images[70:]), strict=True):
        assert found.image_size == alone.image_size
        np.testing.assert_allclose(found.xyxy, alone.xyxy, atol=0.01)
    assert batch[70].xyxy[0].tolist() == [8, 48, 16, 72]
    assert detector.detect_batch([]) == []
    assert [cells_of(found) for found in detector.detect_batch(np.stack(boards(3)))] == cells(3)


@pytest.mark.parametrize(("count", "on_cpu", "on_gpu"), [(1, 1, 1), (5, 2, 1), (8, 1, 1), (43, 3, 2)])
def test_batches_keep_order_and_come_in_powers_of_two(count, on_cpu, on_gpu, toy, device):
    """A CPU cuts the last batch into smaller ones, and a GPU fills it up."""
    detector = toy.load(device=device, threads=16)
    paths = [save_board(f"{index}.png", *one) for index, one in enumerate(cells(count))]
    for images in (boards(count), paths):
        assert [cells_of(found) for found in detector.detect_batch(images)] == cells(count)
    assert detector._loaded.engine.cached_programs == (on_cpu if device == "cpu" else on_gpu)


def test_the_engine_s_word_of_an_overflow_becomes_one_warning(toy):
    detector = toy.load()
    overflows = iter(["layer 0 overflows fp16", None])
    detector._loaded.engine = SimpleNamespace(
        detect=detector._loaded.engine.detect, take_overflow=lambda: next(overflows)
    )
    with pytest.warns(duskdet.DuskdetWarning, match="toy.weights .* now runs in fp32.*layer 0 overflows"):
        assert cells_of(detector.detect(board(*CELLS))) == CELLS
    assert cells_of(detector.detect(board(*CELLS))) == CELLS


def test_a_generator_may_refill_one_array(toy):
    def frames():
        frame = board()
        for image in boards(20):
            frame[:] = image
            yield frame

    assert [cells_of(found) for found in toy.load().detect_batch(frames())] == cells(20)
    assert [cells_of(frame.detections) for frame in toy.load().stream(frames())] == cells(20)


@pytest.mark.gpu
def test_images_on_the_gpu(toy):
    torch = pytest.importorskip("torch")
    if _core.survey_gpus().problem or not torch.cuda.is_available():
        pytest.skip("needs a GPU that PyTorch can use")
    detector = toy.load(device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        stack = torch.from_numpy(np.stack(boards(43))).cuda(non_blocking=True)
        assert cells_of(detector.detect(stack[5])) == cells(6)[5]
        assert [cells_of(found) for found in detector.detect_batch(stack)] == cells(43)
        assert cells_of(detector.detect(torch.cat([stack[1], stack[0] * 0], 1), tile=64))[0] == (
            "green",
            1,
            0,
        )
    with pytest.raises(duskdet.Error, match="the detector is on the CPU"):
        toy.load().detect(stack[0])
    assert [cells_of(found) for found in detector.detect_batch(stack[:9:2])] == cells(9)[::2]
    assert [cells_of(found) for found in detector.detect_batch(list(stack[:3]))] == cells(3)
    assert detector.detect_batch(stack[:0]) == []
    with pytest.raises(duskdet.Error, match="uint8"):
        detector.detect_batch(stack.float())


class WithoutCInterface:
    """An array that offers DLPack's Python interface alone."""

    def __init__(self, tensor):
        self.shape = tensor.shape
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.gpu
@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize("wrap", [lambda tensor: tensor, WithoutCInterface])
def test_an_image_on_the_gpu_is_awaited(toy, wrap, own_stream):
    torch = pytest.importorskip("torch")
    if _core.survey_gpus().problem or not torch.cuda.is_available():
        pytest.skip("needs a GPU that PyTorch can use")
    detector = toy.load(device="cuda")
    source = torch.from_numpy(boards(6)[5]).cuda()
    image = torch.zeros_like(source)
    assert len(detector.detect(wrap(image))) == 0
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        torch.cuda._sleep(100_000_000)
        image.copy_(source)
        assert cells_of(detector.detect(wrap(image))) == cells(6)[5]


def test_the_fields_of_detections(toy):
    found = toy.load().detect(board(*CELLS))
    assert (len(found), found.image_size, found.class_id.tolist()) == (3, (64, 64), [0, 1, 2])
    assert found.xyxy.tolist() == [[8, 16, 16, 24], [56, 0, 64, 8], [32, 32, 40, 40]]
    np.testing.assert_allclose(found.confidence, SCORES, atol=1e-5)
    assert [one.class_name for one in found] == found.class_name.tolist() == NAMES
    assert found[-1] == (2, "blue", pytest.approx(SCORES[2], abs=1e-5), (32, 32, 40, 40))
    assert cells_of(found[found.confidence > 0.8]) == cells_of(found[:2]) == CELLS[:2]
    assert cells_of(found[found.class_name == "blue"]) == cells_of(found[[2]]) == CELLS[2:]
    assert repr(found) == "<duskdet.Detections: red 95%, green 88%, blue 73%>"
    assert cells_of(pickle.loads(pickle.dumps(found))) == CELLS
    assert json.loads(found.to_json())[1] == {
        "class_id": 1,
        "class_name": "green",
        "confidence": pytest.approx(SCORES[1], abs=1e-5),
        "xyxy": [56, 0, 64, 8],
    }
    found.xyxy[:] += 100
    assert found[1:][0].xyxy == (156, 100, 164, 108)


def test_no_detections_have_the_same_fields(toy):
    found = toy.load().detect(board())
    assert (found.xyxy.shape, found.class_name.shape, list(found), found.to_json()) == (
        (0, 4),
        (0,),
        [],
        "[]",
    )
    assert not found[found.class_name == "red"]


def test_boxes_are_clipped_to_the_image(tmp_path):
    found = write_model(tmp_path, anchor=32).load().detect(board(("red", 0, 7)))
    assert found.xyxy.tolist() == [[0, 44, 20, 64]]


def test_threshold_nms_and_classes(tmp_path):
    detector, image = (
        write_model(tmp_path, anchor=32).load(),
        board(("red", 3, 3), ("red", 4, 3), ("blue", 3, 4)),
    )
    assert detector.detect(image).class_name.tolist() == ["red", "blue"]
    assert len(detector.detect(image, nms=0)) == len(detector.detect(image, nms=0.7)) == 3
    for options in (
        {"threshold": 0.8},
        {"classes": "red"},
        {"classes": [0, "green"]},
        {"classes": np.arange(1)},
    ):
        assert detector.detect(image, **options).class_name.tolist() == ["red"]


def test_size_and_letterbox(tmp_path):
    wide = board(("red", 2, 1), height=32)
    toy = write_model(tmp_path, net="letter_box=1")
    assert toy.load().detect(wide).xyxy.tolist() == [[16, 8, 24, 16]]
    assert toy.load(letterbox=False).detect(wide).xyxy[:, 3].tolist() in ([12, 16], [16, 12])
    assert toy.load(letterbox=False, size=(64, 32)).detect(wide).xyxy.tolist() == [[16, 8, 24, 16]]


def test_a_model_of_one_channel_gets_grey(tmp_path):
    detector = write_model(tmp_path, channels=1).load()
    assert cells_of(detector.detect(board(("white", 2, 3)))) == [("red", 2, 3)]
    (frame,) = detector.stream(save_board(tmp_path / "a.jpg", ("white", 2, 3)))
    assert (frame.image.shape, cells_of(frame.detections)) == ((64, 64, 3), [("red", 2, 3)])


@pytest.mark.parametrize("form", [str, os.fsencode, Path])
def test_paths_of_any_type_load_in_silence(form, toy, capfd):
    assert duskdet.Detector(*map(form, toy.files), device="cpu").names == NAMES
    assert capfd.readouterr() == ("", "")


def test_without_names_classes_are_numbers(toy):
    assert duskdet.Detector(toy.cfg, toy.weights, device="cpu").names == ["0", "1", "2"]


def test_importing_is_silent_and_light(toy):
    script = (
        "import sys, duskdet\n"
        "duskdet.Detector('toy.cfg', 'toy.weights', device='cpu').detect('a.jpg')\n"
        "print({'cv2', 'PIL', 'matplotlib', 'scipy', 'tqdm', 'onnx'} & set(sys.modules))\n"
        "duskdet.dnn.readNet, duskdet.darknet.load_net"
    )
    save_board("a.jpg")
    done = subprocess.run(
        [sys.executable, "-c", script], env=child_environment(), capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("set()\n", "")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda toy, _: duskdet.Detector(toy.cfg), "weights is missing"),
        (lambda toy, _: duskdet.detect(board(), weights=toy.weights), "cfg is missing"),
        (lambda toy, _: duskdet.Detector(toy.weights, toy.cfg), "looks like a weights file, not a cfg"),
        (lambda toy, _: duskdet.Detector(3, toy.weights), "cfg must be a path, not int"),
        (lambda toy, _: duskdet.Detector(toy.cfg, toy.weights, {"a", "b", "c"}), "in class order"),
        (lambda toy, _: toy.load(device="gpu"), 'device must be "auto", "cpu", "cuda"'),
        (lambda toy, _: toy.load(device="cuda:99"), 'cuda:99.*device="cpu"'),
        (lambda toy, _: toy.load(precision="half"), "precision must be"),
        (lambda toy, _: toy.load(precision="fp16"), "fp16"),
        (lambda toy, _: toy.load(threads=0), "threads must be"),
        (lambda toy, _: toy.load(size=(64, 0)), r"size must be \(width, height\)"),
        (lambda toy, _: toy.load(size=100_000), "100000x100000"),
        (lambda _, detector: detector.detect(board(), threshold=25), "from 0 to 1.*pass 0.25"),
        (lambda _, detector: detector.detect(board(), nms=None), "nms must be"),
        (lambda _, detector: detector.detect(board(), classes="Gren"), "Did you mean 'green'"),
        (lambda _, detector: detector.detect(board(), classes=[3]), "0 to 2"),
        (lambda _, detector: detector.detect(board(), channel_order="RGBA"), '"bgr" or "rgb"'),
        (lambda _, detector: detector.detect(board(), tile=0.5), "tile must be"),
        (lambda _, detector: detector.detect([board()]), "not list"),
        (lambda _, detector: detector.detect(board())["red"], "found.class_name =="),
        (lambda _, detector: detector.detect_batch(board()), "For one image use detect"),
        (lambda _, detector: detector.detect_batch([board(), None]), "not None"),
        (lambda _, detector: list(detector.stream(None)), "the source must be"),
    ],
)
def test_a_mistake_is_our_error_and_the_model_still_works(call, message, toy):
    detector = toy.load()
    with pytest.raises(duskdet.Error, match=message):
        call(toy, detector)
    assert cells_of(detector.detect(board(*CELLS))) == CELLS


def test_an_unusable_gpu_is_not_passed_over_in_silence(toy, monkeypatch):
    monkeypatch.setattr(_core, "choose_device", lambda _: (-1, "this machine has a GPU, but the CPU is used"))
    with pytest.warns(duskdet.DuskdetWarning, match="has a GPU, but the CPU is used"):
        assert toy.load(device="auto").device == "cpu"


def test_threads_share_models_as_if_they_took_turns(toy, tmp_path):
    (tmp_path / "other").mkdir()
    first, second = toy.load(), write_model(tmp_path / "other", names=list("abc")).load(size=(128, 64))
    jobs = [(detector, image) for image in boards(60) for detector in (first, second)]
    in_turn = [detector.detect(image).to_json() for detector, image in jobs]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda job: job[0].detect(job[1]).to_json(), jobs)) == in_turn
    assert ('"red"' in in_turn[0], '"a"' in in_turn[1]) == (True, True)


def test_a_stream_reads_little_ahead_and_leaves_no_thread(toy):
    taken = []
    threads = threading.active_count()
    stream = toy.load().stream(taken.append(index) or board() for index in range(10**6))
    for _ in range(50):
        next(stream)
    stream.close()
    assert len(taken) < 100
    assert threading.active_count() == threads


def test_a_dropped_model_is_freed_at_once_while_its_results_live_on(toy):
    detector = toy.load()
    results = [detector.detect(board(*CELLS), tile=True), *detector.detect_batch(boards(3))]
    results += [frame.detections for frame in detector.stream(boards(3))]
    engine = weakref.ref(detector._loaded.engine)
    del detector
    assert engine() is None
    assert cells_of(results[0]) == CELLS


def test_detect_keeps_two_models_and_sees_a_changed_file(toy, monkeypatch):
    loads = []
    monkeypatch.setattr(_core, "Engine", lambda *a, real=_core.Engine, **k: loads.append(1) or real(*a, **k))

    def detect(**options):
        return duskdet.detect(
            board(*CELLS), cfg=toy.cfg, weights=toy.weights, names=toy.names, device="cpu", **options
        )

    for options in ({}, {"threshold": 0.5}, {"letterbox": True}, {}):
        assert cells_of(detect(**options)) == CELLS
    assert len(loads) == 2
    detect(size=128), detect(letterbox=True)
    assert len(loads) == 4
    toy.names.write_text("a\nb\nc\n")
    assert detect(letterbox=True).class_name.tolist() == ["a", "b", "c"]


def test_network_gives_tensors_and_boxes(toy, monkeypatch):
    monkeypatch.setattr("duskdet._inference.network._PIXELS_PER_CPU_CALL", 2 * 64 * 64)
    network, x = (
        duskdet.Network(toy.cfg, toy.weights),
        np.stack(boards(5))[..., ::-1].transpose(0, 3, 1, 2) / 255,
    )
    assert {layer: tensor.shape for layer, tensor in network.forward(x).items()} == {0: (5, 8, 8, 8)}
    assert network.forward(x, layers=[1])[1][4, 6, 0, 4] == pytest.approx(SCORES[1], abs=1e-5)
    (row,) = network.boxes(x)[4]
    np.testing.assert_allclose(row, [1, SCORES[1], 4.5 / 8, 0.5 / 8, 1 / 8, 1 / 8], atol=1e-5)
    for wrong, message in ((x[0], "N×3×H×W"), (x.astype(np.uint8), "must be float"), (x * np.nan, "NaN")):
        with pytest.raises(duskdet.Error, match=message):
            network.forward(wrong)
    with pytest.raises(duskdet.Error, match="from 0 to 1"):
        network.forward(x, layers=[2])


@pytest.mark.filterwarnings("ignore")
def test_supervision_annotates_and_filters_our_boxes(toy):
    supervision = pytest.importorskip("supervision")
    detector, image = toy.load(), board(*CELLS)
    found = detector.detect(image).to_supervision()
    assert isinstance(found, supervision.Detections)
    assert found[found.confidence > 0.8]["class_name"].tolist() == NAMES[:2]
    assert found.box_area.tolist() == [64] * 3
    for annotator in (supervision.BoxAnnotator(), supervision.LabelAnnotator()):
        assert (annotator.annotate(image.copy(), found) != image).any()
    assert len(detector.detect(board()).to_supervision()) == 0


@pytest.mark.filterwarnings("ignore")
def test_supervisions_trackers_follow_our_boxes(tmp_path):
    tracker = pytest.importorskip("trackers").ByteTrackTracker()
    detector = write_model(tmp_path, anchor=32).load()
    frames = [board(("red", column, 2), ("green", 5, 7)) for column in (2, 2, 3, 3, 4)]
    ids = [
        tracker.update(found.to_supervision()).tracker_id.tolist() for found in detector.detect_batch(frames)
    ]
    assert sorted(ids[2]) == sorted(ids[4]) == sorted({*ids[2]} - {-1})
    assert len(ids[4]) == 2


def test_a_detector_says_why_it_cannot_be_pickled(toy):
    with pytest.raises(duskdet.Error, match=r"cannot be pickled.*load it there"):
        pickle.dumps(toy.load())
