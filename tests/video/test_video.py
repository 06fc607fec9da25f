"""Videos and cameras: `Detector.stream`, `detector demo` and `duskdet detect`."""

import copy
import json
import re
import shutil
import struct
import subprocess
import types
from pathlib import Path

import cv2
import pytest

import duskdet
from duskdet._cli.output_folder import OutputFolder
from duskdet._inference import runner
from duskdet._inference.engine import LoadedModel
from duskdet._io.guard import OutputGuard
from duskdet._video.frames import VideoInfo, plausible_rate
from duskdet._video.writing import writing_video
from labelled_sets import COMMAND, child_environment, command
from toy_model import NAMES, board, cells_of, save_board

DEMO = ["detector", "demo", "toy.data", "toy.cfg", "toy.weights", "-nogpu"]
CELLS = [(NAMES[index % 3], index % 8, index // 8) for index in range(20)]
RATE = 12.5


@pytest.fixture
def clip(toy):
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"FFV1"), RATE, (64, 64))
    for cell in CELLS:
        writer.write(board(cell))
    writer.release()
    return Path("clip.avi")


@pytest.fixture
def camera(clip, monkeypatch):
    """Camera 2 shows the clip, and there is no other."""
    real = cv2.VideoCapture
    monkeypatch.setattr(
        cv2,
        "VideoCapture",
        lambda source: real() if source == 0 else real(str(clip) if source == 2 else source),
    )


def rate_and_length(path):
    video = cv2.VideoCapture(str(path))
    return video.get(cv2.CAP_PROP_FPS), video.get(cv2.CAP_PROP_FRAME_COUNT)


@pytest.mark.parametrize("order", ["bgr", "rgb"])
def test_each_frame_has_its_own_boxes(order, toy, clip, device):
    detector = toy.load(device=device)
    frames = list(detector.stream(clip, channel_order=order))
    assert [cells_of(frame.detections) for frame in frames] == [[cell] for cell in CELLS]
    assert [(frame.source, frame.index) for frame in frames] == [("clip.avi", index) for index in range(20)]
    assert frames[0].image[0, 0].tolist() == ([0, 0, 255] if order == "bgr" else [255, 0, 0])


@pytest.mark.parametrize(("seconds", "largest"), [(0, 8), (0.05, 1)])
def test_a_cpu_batches_frames_only_while_that_is_quick(seconds, largest, toy, clip, monkeypatch):
    clock, sizes, detect = [0.0], [], LoadedModel.detect

    def timed(self, images, **options):
        sizes.append(len(images))
        clock[0] += 1e-6 + seconds * len(images)
        return detect(self, images, **options)

    monkeypatch.setattr(LoadedModel, "detect", timed)
    monkeypatch.setattr(runner, "time", types.SimpleNamespace(perf_counter=lambda: clock[0]))
    frames = toy.load(device="cpu").stream(clip)
    assert [cells_of(frame.detections) for frame in frames] == [[cell] for cell in CELLS]
    assert max(sizes) == largest


@pytest.mark.parametrize("name", ["a:b.avi", "клип 1.avi", "\udcff.avi", "no-suffix"], ids=ascii)
def test_a_video_may_have_any_name(name, toy, clip):
    assert len(list(toy.load().stream(clip.rename(name)))) == 20


def test_a_phones_video_is_turned_upright(toy):
    writer = cv2.VideoWriter("phone.mp4", cv2.VideoWriter.fourcc(*"mp4v"), RATE, (64, 32))
    writer.write(board(height=32))
    writer.release()
    content = bytearray(Path("phone.mp4").read_bytes())
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = struct.pack(">5i", 0, 1 << 16, 0, -(1 << 16), 0)
    Path("phone.mp4").write_bytes(content)
    assert [frame.detections.image_size for frame in toy.load().stream("phone.mp4")] == [(32, 64)]


def test_a_damaged_video_is_named_and_ffmpeg_stays_silent(toy, clip, capfd):
    content = clip.read_bytes()
    clip.write_bytes(content[: (content.index(b"movi") + len(content)) // 2])
    with pytest.warns(duskdet.DuskdetWarning, match=r"clip.avi ended after \d+ of 20 frames"):
        list(toy.load().stream(clip))
    clip.write_bytes(content[:30])
    with pytest.raises(duskdet.Error, match=r"clip\.avi cannot be opened"):
        list(toy.load().stream(clip))
    assert capfd.readouterr() == ("", "")


@pytest.mark.usefixtures("camera")
def test_a_camera(toy):
    assert [cells_of(frame.detections)[0] for frame in toy.load().stream(2)] == CELLS
    assert command(*DEMO, "-c", "2", "-dont_show").out.count("Objects:") == 20
    assert "camera 0 cannot be opened" in command(*DEMO, "-dont_show").err


def test_demo_prints_and_writes_what_darknet_does(clip):
    flags = [
        "-out_filename",
        "out.mp4",
        "-prefix",
        "frames/f",
        "-json_file_output",
        "out.json",
        "-ext_output",
    ]
    outcome = command(*DEMO, clip, *flags)
    assert (outcome.status, outcome.err) == (0, "")
    first = r"Objects:\n\nred: 95% \t\(left_x:    0   top_y:    0   width:    8   height:    8\)\n\n"
    assert re.match(first + r"FPS:\d+\.\d \t AVG_FPS:\d+\.\d\n", outcome.out)
    assert rate_and_length("out.mp4") == (RATE, 20)
    assert sorted(path.name for path in Path("frames").iterdir()) == [
        f"f_{number:08}.jpg" for number in range(1, 21)
    ]
    frames = json.loads(Path("out.json").read_text())
    assert [frame["objects"][0]["name"] for frame in frames] == [name for name, *_ in CELLS]
    assert list(frames[19]) == ["frame_id", "objects"]


def test_skipping_frames_keeps_the_videos_duration(clip):
    outcome = command(*DEMO, clip, "-s", "4", "-out_filename", "out.avi", "-dont_show", "-dontdraw_bbox")
    assert re.findall(r"(\w+): \d+%", outcome.out) == [name for name, *_ in CELLS[::5]]
    assert rate_and_length("out.avi") == (RATE / 5, 4)


def test_detect_takes_videos_among_images(clip):
    sources = [save_board("a.png"), clip, shutil.copy(clip, "second.avi")]
    outcome = command(
        "detect", "toy.cfg", "toy.weights", *sources, "--json", "-", "--save", "out", "--labels", "out"
    )
    assert [entry.get("frame") for entry in json.loads(outcome.out)] == [None, *range(20), *range(20)]
    assert rate_and_length("out/clip.avi") == rate_and_length("out/second.avi") == (RATE, 20)
    assert Path("out/clip_00000019.txt").read_text().startswith("1 0.4375 0.3125")


def test_frames_share_no_label_file_with_an_image_or_another_video(clip):
    sources = [clip, shutil.copy(clip, "clip.mkv"), save_board("clip_00000003.png")]
    outcome = command("detect", "toy.cfg", "toy.weights", *sources, "--labels", "out")
    assert outcome.status == 0 and outcome.err.count("warning") == 2
    assert len(list(Path("out").glob("clip_*"))) == 2 * len(CELLS) + 1
    assert Path("out/clip_00000003.txt").read_text() == ""


def test_the_names_of_a_streams_frames_are_not_kept(toy):
    cameras = "rtsp://door/live", "rtsp://yard/live"
    folder = OutputFolder("out", "--labels", cameras, OutputGuard())
    with pytest.warns(duskdet.DuskdetWarning, match=r"yard/live get names such as out.live_00000000-2\.txt"):
        for camera in cameras:
            folder.path_for_frame(camera, 0, ".txt")
    before = copy.deepcopy(vars(folder), {id(folder.guard): folder.guard})
    # A camera keeps its series of names when it overtakes the other.
    names = [folder.path_for_frame(camera, 1, ".txt").name for camera in reversed(cameras)]
    assert names == ["live_00000001-2.txt", "live_00000001.txt"] and vars(folder) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-json_port", "8070"], "Darknet's flag -json_port is not supported"),
        (["-mjpeg_port", "8090"], "Darknet's flag -mjpeg_port is not supported"),
        (["-http_post_host", "name"], "Darknet's flag -http_post_host is not supported"),
        (["-out_filename", "clip.avi"], "would overwrite the source"),
        (["-out_filename", "out.gif"], "must end in one of .mp4"),
    ],
)
def test_demo_names_what_it_will_not_do(flags, message, clip):
    outcome = command(*DEMO, clip, *flags)
    assert outcome.status != 0
    assert message in outcome.err


def test_without_a_display_it_runs_and_saves(clip, monkeypatch):
    for variable in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(variable, raising=False)
    assert (
        command(*DEMO, clip).status
        == command("detect", "toy.cfg", "toy.weights", save_board("a.png")).status
        == 0
    )
    assert Path("predictions.jpg").is_file()


def test_a_window_shows_the_frames(clip):
    pytest.importorskip("tkinter")
    if not shutil.which("xvfb-run"):
        pytest.skip("needs xvfb-run, for a display of its own")
    script = (
        "import numpy, sys; from duskdet._cli.window import open_window\n"
        "window = open_window('test'); window.show(numpy.full((9, 9, 3), (1, 2, 3), 'u1'), wait=False)\n"
        "print(window._photo.get(4, 4)); from duskdet._cli import main; sys.exit(main(sys.argv[1:]))"
    )
    words = ["xvfb-run", "-a", COMMAND[0], "-c", script, *DEMO, clip]
    done = subprocess.run(words, env=child_environment(), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr, done.stdout.count("Objects:")) == (0, "", 20)
    assert done.stdout.startswith("(3, 2, 1)")


@pytest.mark.parametrize("rate", [29.97, 66.667, 211.222])
def test_an_uneven_rate_is_kept(rate, tmp_path):
    with writing_video(tmp_path / "fast.mp4", VideoInfo("", False, plausible_rate(rate))) as write:
        for index in range(3):
            write(board, index / rate, 1 / rate)
    assert cv2.VideoCapture(str(tmp_path / "fast.mp4")).get(cv2.CAP_PROP_FPS) == pytest.approx(rate, abs=0.01)
