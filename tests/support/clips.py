"""Small videos whose every frame shows its own number to the toy model, written with PyAV."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from toy_model import NAMES, board

SAMPLE_RATE = 48000
_NEARLY_LOSSLESS = {
    "libx264": {"x264-params": "scenecut=0:crf=10"},
    "libvpx": {"crf": "10"},
    "mpeg4": {"qmin": "1", "qmax": "1"},
}


def cell(number):
    return NAMES[number % 3], number % 8, number // 8 % 8


def write_clip(path, times, *, pictures=None, codec="libx264", sound=None, sound_seconds=None, options=None):
    """Frame N is shown at `times[N]` seconds. `sound` names an audio codec."""
    pictures = pictures or [board(cell(number)) for number in range(len(times))]
    with av.open(str(path), "w", container_options=options or {}) as output:
        video = output.add_stream(codec, 25, _NEARLY_LOSSLESS[codec])
        settings = video.codec_context
        settings.height, settings.width = pictures[0].shape[:2]
        settings.gop_size, settings.thread_count = 10, 1
        settings.time_base = Fraction(1, 25 if str(path).endswith(".avi") else 1000)
        audio = sound and output.add_stream(sound, SAMPLE_RATE, layout="mono")
        for picture, time in zip(pictures, times, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, "bgr24")
            frame.pts, frame.time_base = round(time / settings.time_base), settings.time_base
            output.mux(video.encode(frame))
        output.mux(video.encode(None))
        if audio:
            tone = np.sin(np.arange(round((sound_seconds or times[-1]) * SAMPLE_RATE), dtype="f4") / 20) / 2
            frame = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
            frame.sample_rate, frame.pts, frame.time_base = SAMPLE_RATE, 0, Fraction(1, SAMPLE_RATE)
            output.mux(audio.encode(frame))
            output.mux(audio.encode(None))
    return Path(path)


def steady(frames):
    return [number / 25 for number in range(frames)]


def packet_places(path, kind="video"):
    """The position and size in the file of each packet."""
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(**{kind: 0}) if packet.size]


def overwrite(path, position, content):
    with Path(path).open("r+b") as file:
        file.seek(position)
        file.write(content)


def decodable_frames(path):
    count = 0
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for packet in container.demux(video=0):
            try:
                count += len(packet.decode())
            except av.FFmpegError:
                continue
    return count
