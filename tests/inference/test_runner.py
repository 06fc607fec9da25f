"""The batch runner in other people's programs: their iterables, their exceptions, their threads and pipes."""

import json
import queue
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

import duskdet
from clips import cell
from duskdet._inference.engine import LoadedModel
from labelled_sets import COMMAND, child_environment, command
from toy_model import board, cells_of, save_board, write_model

pytestmark = pytest.mark.filterwarnings("error")

CELLS = [cell(number) for number in range(21)]
EXPECTED = [[one] for one in CELLS]
DETECT = ["detect", "toy.cfg", "toy.weights", "--names", "toy.names", "--device", "cpu"]


@pytest.fixture(params=[1, 8], ids="batches of {}".format)
def detector(request, toy, monkeypatch):
    monkeypatch.setattr(LoadedModel, "batch_size", lambda *_: request.param)
    return toy.load(threads=4)


class OneArray:
    """Iterable, but no iterator."""

    def __iter__(self):
        array = board()
        for one in CELLS:
            array[:] = board(one)
            yield array


def one_array_behind_a_wrapper():
    for array in OneArray():
        yield type("Tensor", (), {"shape": array.shape, "__array__": lambda *_, array=array, **__: array})()


def pages():
    first, *others = (Image.fromarray(board(one)[:, :, ::-1]) for one in CELLS)
    first.save("pages.tif", save_all=True, append_images=others)
    with Image.open("pages.tif") as picture:
        yield from ImageSequence.Iterator(picture)


def pictures_that_are_closed():
    for one in CELLS:
        with Image.open(save_board("a.png", one)) as picture:
            yield picture


def one_file():
    for one in CELLS:
        yield save_board("a.png", one)
    Path("a.png").unlink()


def one_buffer():
    buffer = bytearray()
    for path in one_file():
        buffer[:] = path.read_bytes()
        yield buffer


@pytest.mark.parametrize(
    "images", [OneArray, one_array_behind_a_wrapper, pages, pictures_that_are_closed, one_file, one_buffer]
)
def test_an_iterable_may_reuse_what_it_yields(images, detector):
    assert list(map(cells_of, detector.detect_batch(images()))) == EXPECTED
    frames = list(detector.stream(images()))
    assert [cells_of(frame.detections) for frame in frames] == EXPECTED
    np.testing.assert_array_equal([frame.image for frame in frames], list(map(board, CELLS)))


def test_an_iterable_may_reuse_the_arrays_inside_what_it_yields(detector):
    for wrap in (lambda array: [array], lambda array: array[None]):
        assert [cells_of(frame.detections) for frame in detector.stream(map(wrap, OneArray()))] == EXPECTED


@pytest.mark.parametrize(
    ("last", "error"),
    [
        (lambda: 1 / 0, ZeroDivisionError),
        (lambda: None, duskdet.Error),
        (lambda: np.zeros((9, 9, 3), np.int64), duskdet.Error),
        (lambda: Path("absent").read_text(), FileNotFoundError),
    ],
)
def test_what_was_yielded_before_an_exception_comes_out_first(last, error, detector):
    def images():
        yield from map(board, CELLS)
        yield last()

    found = []
    with pytest.raises(error):
        found.extend(cells_of(frame.detections) for frame in detector.stream(images()))
    assert found == EXPECTED


def test_a_thread_may_outlive_the_main_one(toy):
    script = """
import threading, duskdet, clips
detector = duskdet.Detector("toy.cfg", "toy.weights", device="cpu", threads=4)
clip = clips.write_clip("a.mp4", clips.steady(5))
def late():
    threading.main_thread().join()
    print(len(detector.detect_batch(["a.png"] * 9)), len(list(detector.stream(["a.png", clip]))))
threading.Thread(target=late).start()
"""
    save_board("a.png")
    support = f"import sys; sys.path.append({str(Path(__file__).parents[1] / 'support')!r})"
    words = [sys.executable, "-c", support + script]
    done = subprocess.run(words, env=child_environment(), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "9 6\n", "")


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        ([*DETECT, "-", "--json", "-"], '"class_name": "{}"'),
        ([*DETECT, "--json", "/dev/stdout"], '"class_name": "{}"'),
        ([*DETECT, "-", "-dont_show"], "{}: "),
        ([*DETECT, "-", "-out", "-"], '"name":"{}"'),
    ],
)
def test_each_path_on_a_pipe_is_answered_before_the_next(words, answer, toy):
    lines, printed = queue.SimpleQueue(), []
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *words], env=child_environment(), text=True, **pipes) as child:
        reader = threading.Thread(target=lambda: list(map(lines.put, child.stdout)))
        reader.start()
        try:
            for one in CELLS[:3]:
                print(save_board("a.png", one), file=child.stdin, flush=True)
                while not printed or answer.format(one[0]) not in printed[-1]:
                    printed.append(lines.get(timeout=60))
        finally:
            child.stdin.close()
            reader.join()
    assert child.returncode == 0
    if "-dont_show" not in words:
        assert len(json.loads("".join(printed + [lines.get() for _ in range(lines.qsize())]))) == 3


def test_a_pipe_that_names_one_image_gets_its_picture(toy):
    words = [*COMMAND, *DETECT, "-", "-dont_show"]
    subprocess.run(words, env=child_environment(), input=bytes(save_board("a.png", CELLS[0])), check=True)
    assert Path("predictions.jpg").is_file()


def test_nms_across_classes_leaves_one_row_for_an_object(tmp_path, device, in_scratch_folder):
    toy = write_model(tmp_path, anchor=32)
    detector, image = toy.load(device=device), board(("red", 3, 3), ("green", 4, 3), ("blue", 0, 7))

    def names(**options):
        options["nms_across_classes"] = True
        found = detector.detect(image, **options)
        (frame,) = detector.stream(image, **options)
        assert (
            found.to_json()
            == frame.detections.to_json()
            == detector.detect_batch([image], **options)[0].to_json()
        )
        return found.class_name.tolist()

    assert detector.detect(image).class_name.tolist() == names(nms=0) == ["red", "green", "blue"]
    assert names() == names(tile=64) == ["red", "blue"]
    assert names(classes=["green", "blue"]) == ["green", "blue"]
    outcome = command(*DETECT, save_board("a.png", ("white", 3, 3)), "--nms-across-classes", "--json", "-")
    assert [one["class_name"] for one in json.loads(outcome.out)[0]["detections"]] == ["red"]


def test_a_hidden_class_is_detected_and_not_drawn(tmp_path):
    image = board(("red", 2, 2), ("green", 5, 5))
    found = write_model(tmp_path, names=["dont_show red", "green", "blue"]).load().detect(image)
    assert len(found) == 2
    np.testing.assert_array_equal(found.draw(image), found[1:].draw(image))
    assert (found.draw(image) != image).any()


def test_the_built_in_model_says_that_it_looked_for_faces(toy):
    assert "no faces were found" in command("detect", save_board("a.png"), "-dont_show").err
    assert "no faces" not in command("detect", "-dont_show").err + command(*DETECT, "a.png", "-dont_show").err
