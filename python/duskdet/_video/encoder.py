"""H.264 through PyAV, with each frame at its own time."""

from __future__ import annotations

import contextlib
import math
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

from duskdet._errors import FileError
from duskdet._image.pixels import Pixels
from duskdet._video.demuxer import Packet
from duskdet._video.frames import VideoInfo
from duskdet._video.sound import SoundCopier

# Without B-frames, a file of variable rate states its true duration, and AVI can hold it.
_X264_OPTIONS = {"preset": "veryfast", "crf": "20", "bf": "0"}
_MIN_TICKS_PER_SECOND = 10_000
_BT601, _LIMITED_RANGE = 6, 1


class Encoder:
    """Writes one file. Its frames are BGR, and are scaled to the size of the first if a stream changes it."""

    def __init__(self, file: Path, container: str, video: VideoInfo, frame_step: int) -> None:
        if "libx264" not in av.codecs_available:
            raise FileError("this PyAV has no H.264 encoder (libx264). Install its wheel: pip install av")
        self._resources = contextlib.ExitStack()
        # With its index first, a browser plays a file before it has all of it.
        options = {"movflags": "+faststart"} if container in ("mp4", "mov") else {}
        self._output = av.open(f"file:{file}", "w", container, container_options=options)
        self._resources.callback(self._output.close)
        self._video, self._rate, self._frame_step = video, video.rate / frame_step, frame_step
        # A tick divides the nominal interval, so that a steady rate stays exact. AVI has only whole frames.
        self._is_avi = container == "avi"
        self._tick = 1 / (self._rate * (1 if self._is_avi else math.ceil(_MIN_TICKS_PER_SECOND / self._rate)))
        self._stream = self._output.add_stream("libx264", self._rate, _X264_OPTIONS)
        self._reformatter = VideoReformatter()
        self._sound: SoundCopier | None = None
        self._last_stamp: int | None = None
        self._end = 0.0
        self._held: Packet | None = None

    def write(self, pixels: Pixels, time: float, duration: float) -> None:
        # 4:2:0, which is all that browsers play, needs even sides.
        if any(odd := [side % 2 for side in pixels.shape[:2]]):
            pixels = np.pad(pixels, [(0, odd[0]), (0, odd[1]), (0, 0)], "edge")
        stamp = round(time / self._tick)
        if self._last_stamp is None:
            self._start(pixels.shape[1], pixels.shape[0])
        elif stamp <= self._last_stamp:
            if self._is_avi and stamp < self._last_stamp:
                return
            stamp = self._last_stamp + 1
        self._last_stamp, self._end = stamp, time + duration * self._frame_step
        codec = self._stream.codec_context
        frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), "bgr24"),
            codec.width,
            codec.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU601,
            dst_color_range="MPEG",
        )
        frame.pts, frame.time_base = stamp, self._tick
        self._mux(self._stream.encode(frame))
        if self._sound:
            self._sound.copy_until(time)

    def finish(self) -> None:
        self._mux(self._stream.encode(None))
        if self._held is not None:
            self._held.duration = max(1, round(self._end / self._tick) - (self._held.pts or 0))
            self._output.mux(self._held)
        if self._sound:
            self._sound.copy_until(math.inf if self._video.has_ended else self._end)
            self._sound.finish()
        self.close()

    def close(self) -> None:
        self._resources.close()

    def _start(self, width: int, height: int) -> None:
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.colorspace, codec.color_range = _BT601, _LIMITED_RANGE
        codec.sample_aspect_ratio = self._video.pixel_aspect
        codec.time_base = self._stream.time_base = Fraction(self._tick)
        codec.thread_type = "AUTO"
        if self._video.sound is not None:
            self._sound = SoundCopier(self._video.sound, self._video.start, self._output)
            self._resources.callback(self._sound.close)

    def _mux(self, packets: list[Packet]) -> None:
        """Each packet waits for the next, which tells how long it lasts."""
        for packet in packets:
            if self._held is not None:
                self._held.duration = 1 if self._is_avi else (packet.pts or 0) - (self._held.pts or 0)
                self._output.mux(self._held)
            self._held = packet
