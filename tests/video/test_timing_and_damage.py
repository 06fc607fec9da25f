"""A video's frames keep their times, a saved copy keeps its timing and sound, and every loss is reported."""

import json
import struct
from pathlib import Path

import av
import numpy as np
import pytest

import duskdet
from clips import cell, decodable_frames, overwrite, packet_places, steady, write_clip
from labelled_sets import command
from toy_model import cells_of

pytestmark = pytest.mark.filterwarnings("error")

UNEVEN = [*steady(10), 1.0, 1.5, 1.52, 3.0, 5.96]
FRAGMENTED = {"movflags": "frag_keyframe+empty_moov"}
KINDS = {
    "a.mp4": {"sound": "aac", "options": {"movflags": "faststart"}},
    "fragmented.mp4": {"options": FRAGMENTED},
    "a.mkv": {"sound": "aac", "options": {"cluster_time_limit": "300"}},
    "a.webm": {"codec": "libvpx", "sound": "libopus", "options": {"cluster_time_limit": "300"}},
    "a.ts": {"sound": "aac"},
    "a.flv": {},
    "a.avi": {"codec": "mpeg4"},
}


def detect(*words):
    outcome = command("detect", "toy.cfg", "toy.weights", "--names", "toy.names", *words, "--json", "-")
    return outcome, json.loads(outcome.out)


@pytest.mark.parametrize("name", KINDS)
def test_a_sound_file_gives_every_frame_at_its_time_and_no_warning(name, toy):
    frames = list(toy.load().stream(write_clip(name, steady(30), **KINDS[name])))
    assert [cells_of(frame.detections) for frame in frames] == [[cell(number)] for number in range(30)]
    assert [frame.time for frame in frames] == pytest.approx(steady(30), abs=1e-3)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.webm", "a.ts"])
def test_a_copy_keeps_a_variable_rate_and_the_sound(name, toy):
    outcome, found = detect(write_clip(name, UNEVEN, **KINDS[name]), "--save", "out")
    assert (outcome.status, outcome.err) == (0, "")
    assert [entry["time"] for entry in found] == pytest.approx(UNEVEN, abs=1e-3)
    (copy,) = Path("out").glob("a.*")
    assert [frame.time for frame in toy.load().stream(copy)] == pytest.approx(UNEVEN, abs=1e-3)
    with av.open(copy) as container:
        video, audio = (stream.codec_context for stream in container.streams)
        assert (video.name, video.pix_fmt, audio.name) == ("h264", "yuv420p", "aac")
        sound = np.hstack([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
        assert len(sound) / audio.sample_rate == pytest.approx(UNEVEN[-1], abs=0.1)
        assert sound.std() == pytest.approx(0.5 / 2**0.5, rel=0.1)


def test_a_copy_is_upright_and_has_its_index_first(toy):
    clip = write_clip("phone.mp4", steady(1))
    overwrite(clip, clip.read_bytes().index(b"tkhd") + 44, struct.pack(">5i", 0, 1 << 16, 0, -(1 << 16), 0))
    command(
        "detector",
        "demo",
        *toy.darknet_arguments,
        clip,
        "-dont_show",
        "-dontdraw_bbox",
        "-out_filename",
        "b.mp4",
    )
    # A quarter turn clockwise takes the top left cell to the top right.
    assert [cells_of(frame.detections) for frame in toy.load().stream([clip, "b.mp4"])] == [
        [("red", 7, 0)]
    ] * 2
    content = Path("b.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("spoilt", [15, 58])
def test_a_bad_packet_costs_only_its_own_frame(spoilt, threads, toy):
    clip = write_clip("a.mp4", steady(60))
    position, size = packet_places(clip)[spoilt]
    overwrite(clip, position, b"\xff" * size)
    outcome, found = detect(clip, "--threads", threads)
    assert len(found) == decodable_frames(clip) == 59
    (lost,) = set(range(60)) - {round(entry["time"] * 25) for entry in found}
    assert [entry["frame"] for entry in found] == [number for number in range(60) if number != lost]
    assert outcome.status == 1
    assert f"a.mp4: frame {lost}, near" in outcome.err


@pytest.mark.parametrize("damage", ["cut", "hole"])
@pytest.mark.parametrize("name", KINDS)
def test_a_loss_is_reported_and_the_rest_is_detected_and_saved(name, damage, toy):
    clip = write_clip(name, steady(100), **KINDS[name])
    content, places = clip.read_bytes(), packet_places(clip)
    start, end = places[45][0] + 5, places[62][0]
    clip.write_bytes(content[:start] + (b"" if damage == "cut" else bytes(end - start) + content[end:]))
    outcome, found = detect(clip, "--save", "out")
    assert 40 <= decodable_frames(clip) <= len(found) < 100
    assert outcome.status == 1
    assert outcome.err.startswith(f"duskdet: warning: {name}")
    assert decodable_frames(next(Path("out").glob("[!.]*"))) == len(found)
    with pytest.warns(duskdet.DuskdetWarning, match=name):
        assert len(list(toy.load().stream(clip))) == len(found)


def test_a_hole_in_a_program_stream_is_reported(toy):
    noise = list(np.random.default_rng(0).integers(0, 256, (60, 64, 64, 3), np.uint8))
    clip = write_clip("a.mpg", steady(60), pictures=noise)
    outcome, found = detect(clip)
    assert (outcome.status, outcome.err, len(found)) == (0, "", 60)
    places = packet_places(clip)
    overwrite(clip, places[20][0] + 2048, bytes(places[40][0] - places[20][0]))
    outcome, found = detect(clip)
    assert (outcome.status, len(found)) == (1, 40)
    assert "a.mpg is damaged before 1." in outcome.err


def test_recordings_that_were_joined_are_one_sound_video(toy):
    Path("joined.ts").write_bytes(write_clip("a.ts", steady(21)).read_bytes() * 2)
    assert [frame.time for frame in toy.load().stream("joined.ts")] == pytest.approx(steady(42), abs=1e-3)


def test_sound_may_outlast_the_pictures(toy):
    assert len(list(toy.load().stream(write_clip("a.mkv", steady(5), sound="aac", sound_seconds=3)))) == 5


def test_a_file_of_sound_alone_is_named(toy):
    with av.open("a.mkv", "w") as output:
        output.add_stream("aac", 48000)
        output.start_encoding()
    with pytest.raises(duskdet.Error, match=r"a\.mkv cannot be opened"):
        list(toy.load().stream("a.mkv"))


def test_frames_that_overtake_others_after_damage_keep_their_order_and_numbers(toy):
    clip = write_clip("a.mp4", steady(40))
    content, places = clip.read_bytes(), packet_places(clip)
    for first in range(11, 21):
        clip.write_bytes(content)
        overwrite(clip, places[first][0], b"\xff" * (places[first + 5][0] - places[first][0]))
        with pytest.warns(duskdet.DuskdetWarning, match="a.mp4"):
            frames = list(toy.load().stream(clip))
        assert len(frames) == decodable_frames(clip)
        assert [frame.index for frame in frames] == sorted({round(frame.time * 25) for frame in frames})


def test_a_chunk_that_is_lost_from_an_avi_is_reported_and_later_times_stay_right(toy):
    clip = write_clip("a.avi", steady(30), codec="mpeg4")
    overwrite(clip, packet_places(clip)[15][0] - 8, bytes(8))
    outcome, found = detect(clip)
    assert outcome.status == 1
    assert "a.avi is damaged before 0.6 s" in outcome.err
    assert [round(entry["time"] * 25) for entry in found] == [*range(15), *range(16, 30)]


def test_an_avi_that_was_written_to_a_pipe_is_sound(toy):
    clip = write_clip("a.avi", steady(30), codec="mpeg4")
    overwrite(clip, clip.read_bytes().index(b"strh") + 40, struct.pack("<I", 1 << 30))
    assert len(list(toy.load().stream(clip))) == 30


@pytest.mark.parametrize("damage", ["cut", "hole"])
def test_a_loss_from_a_wmv_is_reported(damage, toy):
    noise = list(np.random.default_rng(0).integers(0, 256, (30, 64, 64, 3), np.uint8))
    clip = write_clip("a.wmv", steady(30), codec="mpeg4", pictures=noise)
    assert len(list(toy.load().stream(clip))) == 30
    content, start = clip.read_bytes(), packet_places(clip)[15][0]
    clip.write_bytes(content[:start] + (b"" if damage == "cut" else bytes(3200) + content[start + 3200 :]))
    outcome, found = detect(clip)
    assert len(found) < 30
    assert outcome.status == 1
    assert ("bytes. It is cut off" if damage == "cut" else "a.wmv is damaged before 0.") in outcome.err
