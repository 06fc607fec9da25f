"""The recipes of the manual run as they are written, and do what their headings say."""

import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import requests

import duskdet
from clips import steady, write_clip
from duskdet._models.catalog import SAMPLE_PHOTO
from labelled_sets import command
from mirror import publish, serving
from toy_model import board, label, save_board, write_model

PAGE = Path(__file__).resolve().parents[2] / "docs" / "recipes.md"
RECIPES = dict(re.findall(r"^## (\S+).*?```(?:python|sh)\n(.*?)```", PAGE.read_text("utf-8"), re.S | re.M))

pytestmark = [pytest.mark.usefixtures("in_scratch_folder"), pytest.mark.filterwarnings("error")]


def run(recipe):
    variables = {"__name__": "recipe"}
    exec(recipe, variables)
    return variables


@pytest.fixture
def publish_toy(tmp_path, monkeypatch):
    """Puts the toy model in the place of yolov4-tiny."""
    with serving(monkeypatch, tmp_path / "cache") as mirror:
        yield lambda **options: publish(
            write_model(tmp_path, names=["car", "truck", "dog"], **options), mirror, monkeypatch
        )


def test_each_recipe_has_a_test():
    assert list(RECIPES) == ["Blur", "Track", "Serve", "Pre-label"]


def test_blur():
    times, photo = [0, 0.04, 0.5, 2], cv2.resize(cv2.imread(str(SAMPLE_PHOTO)), (256, 256))
    write_clip("clip.mp4", times, pictures=[photo] * len(times))
    run(RECIPES["Blur"])
    detector = duskdet.Detector()
    ((left, top, right, bottom),) = detector.detect(photo).xyxy.astype(int)
    frames = list(detector.stream("blurred.mp4"))
    assert [frame.time for frame in frames] == pytest.approx(times)

    def detail(image):
        return cv2.Laplacian(image[top:bottom, left:right], cv2.CV_32F).std()

    for frame in frames:
        assert detail(frame.image) < detail(photo) / 10
        assert np.abs(frame.image[-64:] - photo[-64:].astype(int)).mean() < 8
    with av.open("blurred.mp4") as copy:
        assert copy.duration / av.time_base == pytest.approx(2, abs=0.1)


def test_track_and_count(publish_toy, capsys):
    pytest.importorskip("supervision"), pytest.importorskip("trackers")
    publish_toy(anchor=24)

    def road(number):
        """A white cell scores in every class."""
        cells = [("white", number, 1), ("red", 7 - number, 4), ("red", number, 7)]
        return cv2.resize(board(*cells), (640, 480), interpolation=cv2.INTER_NEAREST)

    write_clip("road.mp4", steady(8), pictures=list(map(road, range(8))))
    run(RECIPES["Track"])
    run(RECIPES["Track"].replace(", nms_across_classes=True", ""))
    assert capsys.readouterr().out == "2 to the right, 1 to the left\n3 to the right, 1 to the left\n"


def test_serve(publish_toy):
    pytest.importorskip("flask")
    from werkzeug.serving import make_server

    publish_toy()
    bodies = [save_board("a.png", (colour, 1, 2)).read_bytes() for colour in ("red", "green", "blue")] * 4
    server = make_server("127.0.0.1", 0, run(RECIPES["Serve"])["app"], threaded=True)

    def post(body):
        with requests.Session() as session:
            session.trust_env = False
            return session.post(f"http://127.0.0.1:{server.port}/detect", body, timeout=60)

    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    try:
        with ThreadPoolExecutor(4) as clients:
            *answers, path, nothing = clients.map(post, [*bodies, b"a.png", b""])
    finally:
        server.shutdown()
    assert [answer.json()[0]["class_name"] for answer in answers] == ["car", "truck", "dog"] * 4
    assert path.status_code == nothing.status_code == 400
    assert path.json()["error"]


def test_pre_label(publish_toy):
    publish_toy()
    save_board("photos/a.png", ("white", 1, 2), ("blue", 5, 5))
    save_board("photos/b.png")
    words = shlex.split(RECIPES["Pre-label"])[1:]
    assert command(*words).status == 0
    np.testing.assert_allclose(np.loadtxt("photos/a.txt"), [label("red", 1, 2), label("blue", 5, 5)])
    assert Path("photos/b.txt").read_text() == ""
    assert Path("photos/classes.txt").read_text() == "car\ntruck\ndog\n"
    Path("photos/b.txt").write_text(corrected := "1 0.5 0.5 0.25 0.25\n")
    assert command(*words).status == 2
    assert Path("photos/b.txt").read_text() == corrected
