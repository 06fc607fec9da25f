"""Live sources and addresses, against mock cameras and servers on loopback."""

import contextlib
import functools
import http.server
import itertools
import json
import math
import socket
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import pytest

import duskdet
import duskdet.dnn
from clips import decodable_frames, packet_places, steady, write_clip
from duskdet._inference.engine import LoadedModel
from duskdet._io.addresses import without_secrets
from labelled_sets import child_environment, command
from mock_camera import MockCamera, age

pytestmark = pytest.mark.filterwarnings("error")

DETECT = ["detect", "toy.cfg", "toy.weights", "--names", "toy.names"]


@pytest.fixture
def new_camera():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            contextlib.closing(MockCamera(*arguments, **options))
        )


def lost_after(frames):
    return {"rate": 100, "session_length": lambda: frames, "outage": lambda: math.inf}


def take(frames, count):
    with contextlib.closing(frames):
        return list(itertools.islice(frames, count))


@pytest.mark.parametrize("protocol", ["rtsp", "http"])
def test_latest_gives_the_newest_frame_and_counts_the_others(protocol, toy, new_camera):
    seen = []
    with contextlib.closing(toy.load().stream(new_camera(protocol, 50).address, latest=True)) as frames:
        for frame in itertools.islice(frames, 5):
            seen.append((frame, age(frame.image)))
            time.sleep(0.5)
    last, lag = seen[-1]
    # Taken in turn, the fifth frame would be 1.9 s old.
    assert lag < 1
    assert last.index > 50
    assert sum(frame.dropped + 1 for frame, _ in seen) == last.index + 1
    assert last.time == pytest.approx(last.index / 50, abs=0.5)


def test_without_latest_no_frame_is_dropped_and_a_lag_is_told_once(toy, new_camera):
    frames = toy.load().stream(new_camera(rate=50).address)
    with pytest.warns(duskdet.DuskdetWarning, match="lag more than 1 s.*latest=True") as caught:
        next(frames)
        time.sleep(1.3)
        assert [frame.index for frame in take(frames, 20)] == list(range(1, 21))
    assert len(caught) == 1


@pytest.mark.parametrize("protocol", ["rtsp", "http"])
def test_a_camera_that_comes_back_goes_on_with_rising_numbers_and_times(protocol, toy, new_camera):
    camera = new_camera(protocol, 100, session_length=lambda: 20, outage=lambda: 0.25)
    with pytest.warns(duskdet.DuskdetWarning, match="Trying to reconnect for 30 s"):
        frames = take(toy.load().stream(camera.address), 50)
    assert camera.calls > camera.sessions >= 3
    assert [frame.index for frame in frames] == list(range(50))
    assert [frame.time for frame in frames] == sorted(frame.time for frame in frames)


def test_a_camera_that_stays_away_is_tried_ever_more_slowly_and_is_then_an_error(toy, new_camera):
    camera, frames = new_camera(**lost_after(10)), []
    with (
        pytest.warns(duskdet.DuskdetWarning, match="reconnect for 1 s"),
        pytest.raises(duskdet.Error, match="did not come back within 1 s"),
    ):
        frames.extend(toy.load().stream(camera.address, reconnect=1))
    assert len(frames) == 10
    assert 2 <= camera.calls <= 5


@pytest.mark.parametrize("protocol", ["rtsp", "http"])
def test_a_camera_that_is_not_up_yet_is_awaited_only_with_endless_patience(protocol, toy, new_camera):
    camera = new_camera(protocol, 100)
    camera.back_at = math.inf
    with pytest.raises(duskdet.Error, match="cannot be opened"):
        list(toy.load().stream(camera.address))
    frames = toy.load().stream(camera.address, reconnect=math.inf)
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = lambda *_: setattr(camera, "back_at", 0)
        assert [frame.index for frame in take(frames, 3)] == [0, 1, 2]


@pytest.fixture
def short_timeout(monkeypatch):
    for module in ("demuxer", "ffmpeg_reader"):
        monkeypatch.setattr(f"duskdet._video.{module}.TIMEOUT_SECONDS", 1)


@pytest.mark.usefixtures("short_timeout")
def test_a_camera_that_falls_silent_times_out_and_gives_no_stale_frame(toy, new_camera):
    camera, frames = new_camera(**lost_after(30)), []
    camera.falls_silent = True
    with pytest.raises(duskdet.Error, match=r"broke off \(no video came for"):
        frames.extend(toy.load().stream(camera.address, reconnect=0))
    # FFmpeg holds each frame of H.264 until the next one starts.
    assert len(frames) == 29


@pytest.mark.usefixtures("short_timeout")
@pytest.mark.parametrize("protocol", ["rtsp", "http"])
def test_a_camera_that_never_answers_times_out(protocol, toy):
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        pytest.raises(duskdet.Error, match=r"cannot be opened \(no video came for"),
    ):
        list(toy.load().stream(f"{protocol}://127.0.0.1:{mute.getsockname()[1]}/camera"))


def test_cameras_are_read_side_by_side_and_batched_together(toy, new_camera, monkeypatch):
    batches = []

    def detect(loaded, images, real=LoadedModel.detect, **options):
        batches.append(len(images))
        time.sleep(0.03)
        return real(loaded, images, **options)

    monkeypatch.setattr(LoadedModel, "detect", detect)
    monkeypatch.setattr(LoadedModel, "batch_size", lambda *_: 4)
    addresses = [new_camera(protocol, 50).address for protocol in ("http", "rtsp", "rtsp")]
    clip = write_clip("a.mp4", steady(2))
    frames = take(toy.load().stream([*addresses, clip], latest=True), 60)
    assert [frame.source for frame in frames[:2]] == ["a.mp4"] * 2
    assert {frame.source for frame in frames[-12:]} == set(addresses)
    assert max(batches) == 3


def test_the_others_go_on_when_a_camera_is_lost_and_each_recording_is_kept(toy, new_camera):
    short, long = (new_camera(**lost_after(frames)).address for frames in (10, 60))
    outcome = command(*DETECT, short, long, "--reconnect", "0", "--json", "found.json", "--save", "out")
    found = json.loads(Path("found.json").read_text())
    assert outcome.status == 1
    assert [sum(one["source"] == source and "frame" in one for one in found) for source in (short, long)] == [
        10,
        60,
    ]
    assert [one["source"] for one in found if "error" in one] == [short, long]
    assert sorted(map(decodable_frames, Path("out").glob("*.mp4"))) == [10, 60]


def test_a_command_counts_what_latest_drops(toy, new_camera, monkeypatch):
    def slowly(*arguments, real=LoadedModel.detect, **options):
        time.sleep(0.1)
        return real(*arguments, **options)

    monkeypatch.setattr(LoadedModel, "detect", slowly)
    outcome = command(
        *DETECT, new_camera(**lost_after(50)).address, "--latest", "--reconnect", 0, "--json", "-"
    )
    *frames, _ = json.loads(outcome.out)
    assert sum(frame["dropped"] for frame in frames) == 50 - len(frames) > 0
    assert f"--latest dropped {50 - len(frames)} frames" in outcome.err


class FileHandler(http.server.SimpleHTTPRequestHandler):
    """It serves no ranges, and with `?unsized` states no length."""

    def send_header(self, keyword, value):
        if not (keyword == "Content-Length" and self.path.endswith("?unsized")):
            super().send_header(keyword, value)

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


@pytest.fixture
def web_folder(toy):
    """The address of the working folder."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), FileHandler) as server:
        threading.Thread(target=functools.partial(server.serve_forever, 0.01)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_file_at_an_address_ends_as_a_file_and_loses_no_frame(name, toy, web_folder):
    write_clip(name, steady(30), options={"movflags": "faststart"} if name == "a.mp4" else {})
    frames = toy.load().stream(f"{web_folder}/{name}", latest=True)
    assert [frame.index for frame in frames] == list(range(30))


@pytest.mark.parametrize("query", ["", "?unsized"])
def test_an_mp4_at_an_address_may_have_its_index_last(query, toy, web_folder, monkeypatch):
    Path("temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", "temporary")
    clip = write_clip("a.mp4", steady(30), sound="aac", sound_seconds=30)
    assert clip.read_bytes().index(b"moov") > 100_000, "FFmpeg's own buffer would reach back"
    outcome = command(*DETECT, f"{web_folder}/a.mp4{query}", "--json", "-", "--save", "out")
    assert (outcome.status, outcome.err, len(json.loads(outcome.out))) == (0, "", 30)
    assert packet_places(next(Path("out").glob("*.mp4")), "audio")
    assert not any(Path("temporary").iterdir())


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_file_whose_server_states_no_size_is_judged_by_its_own_length(name, toy, web_folder):
    clip = write_clip(name, steady(60), options={"movflags": "faststart"} if name == "a.mp4" else {})
    assert len(list(toy.load().stream(f"{web_folder}/{name}?unsized"))) == 60
    clip.write_bytes(clip.read_bytes()[: packet_places(clip)[40][0]])
    with pytest.warns(duskdet.DuskdetWarning, match="ended after"):
        assert len(list(toy.load().stream(f"{web_folder}/{name}?unsized"))) == 40


@pytest.mark.parametrize(("name", "absent"), [("a.m3u8", 0), ("a.m3u8", 1), ("a.m3u8", 3), ("a.list", 2)])
def test_a_playlist_that_lacks_a_segment_is_reported(name, absent, toy, web_folder, monkeypatch):
    monkeypatch.setitem(FileHandler.extensions_map, ".list", "application/vnd.apple.mpegurl")
    write_clip("a.m3u8", steady(160), options={"hls_playlist_type": "vod", "hls_time": "1.6"}).rename(name)
    assert len(list(toy.load().stream(f"{web_folder}/{name}"))) == 160
    Path(f"a{absent}.ts").unlink()
    with pytest.warns(duskdet.DuskdetWarning, match=name):
        assert len(list(toy.load().stream(f"{web_folder}/{name}"))) == 120


def test_no_message_or_output_holds_a_password(toy, new_camera, web_folder):
    addresses = [new_camera(**lost_after(5)).address, f"{web_folder}/absent.mp4"]
    secret = [address.replace("//", "//admin:hunter2@") + "?token=hunter2" for address in addresses]
    outcome = command(
        *DETECT, *secret, "--reconnect", "0.2", "--json", "-", "--save", "out", "--labels", "labels"
    )
    assert all(address in outcome.out and address in outcome.err for address in addresses)
    assert "hunter2" not in outcome.out + outcome.err + str(list(Path().rglob("*")))
    assert not [path for path in Path().rglob("*") if set(path.name) & set("?*:")]


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://admin:p@ss/word@camera:554/live", "rtsp://camera:554/live"),
        ("http://camera/video.cgi?user=a&pwd=b&size=2", "http://camera/video.cgi?user=a&pwd=***&size=2"),
        ("rtsp://camera/user=a_password=b_channel=1", "rtsp://camera/user=a_password=***_channel=1"),
        ("rtspsrc location=rtsp://a:b@camera/1 ! appsink", "rtspsrc location=rtsp://camera/1 ! appsink"),
        ("rtsp://admin:12/34@camera/live", "rtsp://camera/live"),
        (
            "http://camera/a?loginpas=a&psw=b&pass_word=c",
            "http://camera/a?loginpas=***&psw=***&pass_word=***",
        ),
        ("http://192.0.2.1:8080/a@2x.mp4", "http://192.0.2.1:8080/a@2x.mp4"),
        ("https://host/clips/a@2x.mp4", "https://host/clips/a@2x.mp4"),
    ],
)
def test_secrets_are_masked(address, shown):
    assert without_secrets(address) == shown


@pytest.mark.parametrize("seconds", [-1, True, None, "30", math.nan])
def test_reconnect_is_a_time(seconds, toy):
    with pytest.raises(duskdet.Error, match="reconnect must be a number of seconds"):
        toy.load().stream([], reconnect=seconds)


def test_the_interpreter_ends_cleanly_with_streams_open(toy, new_camera):
    script = """
import sys, threading, duskdet
detector = duskdet.Detector("toy.cfg", "toy.weights", device="cpu", threads=4)
abandoned = [detector.stream(source) for source in sys.argv[1:]]
list(map(next, abandoned))
running = threading.Semaphore(0)
def consume(source):
    while True:
        for frame in detector.stream(source):
            frame.index == 3 and running.release()
for source in sys.argv[1:]:
    threading.Thread(target=consume, args=(source,), daemon=True).start()
    running.acquire()
"""
    sources = [new_camera().address, write_clip("a.mp4", steady(200))]
    words = [sys.executable, "-W", "ignore", "-c", script, *sources]
    done = subprocess.run(words, env=child_environment(), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("sound", [None, "aac"])
def test_a_playlist_of_mp4_segments_that_lacks_one_is_reported(sound, toy, web_folder):
    options = {"hls_playlist_type": "vod", "hls_time": "0.8", "hls_segment_type": "fmp4"}
    write_clip("a.m3u8", steady(80), sound=sound, options=options)
    assert len(list(toy.load().stream(f"{web_folder}/a.m3u8"))) == 80
    Path("a1.m4s").unlink()
    with pytest.warns(duskdet.DuskdetWarning, match="a.m3u8 is damaged before 1."):
        assert len(list(toy.load().stream(f"{web_folder}/a.m3u8"))) == 60


def test_a_playlist_of_separate_recordings_is_sound(toy, web_folder):
    write_clip("a.m3u8", steady(21), options={"hls_playlist_type": "vod"})
    head, mark, rest = Path("a.m3u8").read_text().partition("#EXTINF")
    segment, end_mark, _ = (mark + rest).partition("#EXT-X-ENDLIST")
    Path("a.m3u8").write_text(f"{head}{segment}#EXT-X-DISCONTINUITY\n{segment}{end_mark}\n")
    assert len(list(toy.load().stream(f"{web_folder}/a.m3u8"))) == 42


def test_cameras_that_differ_in_a_secret_alone_are_told_apart(toy, new_camera):
    address = new_camera("http", 100).address
    frames = take(toy.load().stream([f"{address}?key=a", f"{address}?key=b"]), 100)
    shown = f"{without_secrets(address)}?key=***"
    assert {frame.source for frame in frames} == {shown, f"{shown} (2)"}


@pytest.mark.parametrize("address", ["rtsp://me:hush@127.0.0.1/a", "http://127.0.0.1/a?password=hush"])
def test_an_address_in_the_wrong_place_keeps_its_password(address, toy):
    detector = toy.load()
    Path("cameras.txt").write_text(address)
    mistakes = [Path(address), f" {address}", [f'"{address}"'], "me:hush@127.0.0.1/a", "cameras.txt"]
    calls = [functools.partial(detector.detect, address), functools.partial(detector.detect_batch, [address])]
    for call in [*calls, *(functools.partial(list, detector.stream(source)) for source in mistakes)]:
        with pytest.raises(duskdet.Error, match=r"127\.0\.0\.1/") as caught:
            call()
        assert "hush" not in str(caught.value)
    for words in (
        [address],
        [*DETECT, "--reconnect", address],
        [*DETECT, f" {address}", "--json", "-"],
        [*DETECT, f" {address}", "cameras.png", "--json", "-"],
    ):
        outcome = command(*words)
        assert "127.0.0.1/a" in outcome.err
        assert "hush" not in outcome.out + outcome.err


@pytest.mark.parametrize(
    "address", ["rtsp://me:hush@127.0.0.1/a", "https://me:hush@127.0.0.1", "me:hush@127.0.0.1/a"]
)
def test_an_address_in_place_of_any_path_keeps_its_password(address, toy):
    write_clip("a.mp4", steady(2))
    Path("far.data").write_text(f"classes=2\nvalid={address}\nnames={address}\n")
    files = set(Path().iterdir())
    for call, *arguments in [
        (duskdet.Detector.load, address),
        (duskdet.Detector, address, "toy.weights"),
        (duskdet.Detector, "toy.cfg", address),
        (duskdet.Detector, "toy.cfg", "toy.weights", address),
        (duskdet.Detector, "toy.cfg", "toy.weights", "far.data"),
        (duskdet.evaluate, "far.data", "toy.cfg", "toy.weights"),
        (duskdet.fit, address),
        (duskdet.dnn.readNetFromDarknet, address, "toy.weights"),
    ]:
        with pytest.raises(duskdet.Error, match=r"127\.0\.0\.1") as caught:
            call(*arguments)
        assert "hush" not in str(caught.value)
    for flag in "--save", "--labels", "--json":
        outcome = command(*DETECT, "a.mp4", flag, address)
        assert outcome.status and "is an address" in outcome.err and "hush" not in outcome.err
    assert set(Path().iterdir()) == files


def demo(address, *flags):
    Path("toy.data").write_text("names=toy.names")
    return ["detector", "demo", "toy.data", "toy.cfg", "toy.weights", address, "-dont_show", *flags]


def test_the_time_limit_ends_the_program_while_a_camera_is_silent(toy, new_camera):
    camera = new_camera(**lost_after(30))
    camera.falls_silent = True
    words = demo(camera.address, "-time_limit_sec", "2", "-json_file_output", "found.json")
    # The timeout is put off, so only the limit can end it.
    script = "import duskdet._video.frames as frames; frames.TIMEOUT_SECONDS = 600\n"
    script += "from duskdet.__main__ import run; exit(run())"
    done = subprocess.run(
        [sys.executable, "-c", script, *words], env=child_environment(), capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert len(json.loads(Path("found.json").read_text())) == 29


def test_a_camera_that_gives_no_frame_within_the_time_limit_is_an_error(toy):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        outcome = command(*demo(f"rtsp://127.0.0.1:{mute.getsockname()[1]}/a", "-time_limit_sec", 1))
    assert outcome.status == 1 and "gave no frame within the time limit" in outcome.err


def test_the_time_limit_ends_a_file_too(toy, monkeypatch):
    detect = LoadedModel.detect
    monkeypatch.setattr(LoadedModel, "detect", lambda *args, **keys: time.sleep(0.3) or detect(*args, **keys))
    outcome = command(*demo(write_clip("a.mp4", steady(30)), "-time_limit_sec", 1, "-nogpu"))
    assert outcome.status == 0 and 1 <= outcome.out.count("Objects:") <= 4


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_child_leaves_its_parents_video_alone(toy):
    write_clip("a.mp4", steady(100))
    script = """if True:
        import os, signal, sys, time, duskdet
        frames = duskdet.Detector("toy.cfg", "toy.weights", device="cpu", threads=2).stream("a.mp4")
        next(frames)
        time.sleep(0.3)
        if os.fork() == 0:
            signal.alarm(10)
            frames.close()
            sys.exit()
        print(os.wait()[1], len(list(frames)))
    """
    done = subprocess.run(
        [sys.executable, "-c", script], env=child_environment(), capture_output=True, text=True, timeout=60
    )
    assert done.stdout.split() == ["0", "99"]
