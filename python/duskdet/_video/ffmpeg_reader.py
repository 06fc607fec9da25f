"""The frames of a file or a stream, each with its time, and an account of those that are lost."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import math
import os
import time
import weakref
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from duskdet._errors import ImageError
from duskdet._video.completeness import Completeness
from duskdet._video.conversion import Converter
from duskdet._video.decoder import Decoder
from duskdet._video.demuxer import (
    Packet,
    has_known_length,
    is_format,
    open_container,
    read_packets,
    seconds,
    stated_bytes,
    stated_frames,
)
from duskdet._video.frames import TIMEOUT_SECONDS, DecodedFrame, Notice, VideoInfo, plausible_rate, video_name

_FILE_REMEDY = (
    "It is cut off or damaged, or in a format that FFmpeg cannot read. "
    "Copy it again, or convert it to H.264 in an .mp4."
)
_STREAM_REMEDY = "Check the address, the password and the network."
_SILENCE = f"no video came for {TIMEOUT_SECONDS} s"

_open_readers: weakref.WeakSet[FfmpegReader] = weakref.WeakSet()


def _abandon_readers() -> None:
    """A forked child lacks their threads and shares their connections, so it must never free them."""
    for reader in _open_readers:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(reader))
    _open_readers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_readers)


def _cause(error: av.FFmpegError) -> str:
    """FFmpeg's words, without the address that PyAV adds, which may hold a password."""
    return _SILENCE if isinstance(error, av.ExitError) else str(error.strerror)


class FfmpegReader:
    def __init__(self, location: Path | str, threads: int) -> None:
        name, self._file = video_name(location), location if isinstance(location, Path) else None
        start, self._resources = time.monotonic(), contextlib.ExitStack()
        try:
            container = self._container = self._resources.enter_context(open_container(location))
        except av.FFmpegError as error:
            cause, remedy = _cause(error), _FILE_REMEDY if self._file else _STREAM_REMEDY
            # FFmpeg says "invalid data" also of a camera that hangs up, or never answers.
            if not self._file and isinstance(error, av.InvalidDataError):
                cause = _SILENCE if time.monotonic() - start >= TIMEOUT_SECONDS else "it sent no video"
            raise ImageError(f"{name} cannot be opened ({cause}). {remedy}") from None
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or not stream.codec_context:
            self._resources.close()
            raise ImageError(f"{name} cannot be opened: it holds no video that FFmpeg can decode.")
        is_live = not self._file and not has_known_length(container, stream)
        rate, aspect = stream.guessed_rate or stream.average_rate, stream.sample_aspect_ratio
        self.info = VideoInfo(
            name,
            is_live,
            plausible_rate(float(rate or 0)),
            length=stated_frames(container, stream),
            pixel_aspect=Fraction(aspect.numerator, aspect.denominator) if aspect else Fraction(1),
            sound=location if container.streams.audio and not is_live else None,
        )
        self._stream, self._threads = stream, threads
        # AVI stores only the order of decoding.
        self._is_avi = is_format(container, "avi")
        no_timestamps: Any = av.format.Flags.no_timestamps.value  # PyAV 18 mistypes it
        self._has_own_clock = not (is_live and container.format.flags & no_timestamps)
        self._decoder = Decoder(
            stream.codec_context, threads, is_live=is_live, has_ordered_stamps=not self._is_avi
        )
        self._converter: Converter | None = None
        self._number, self._time, self._duration = 0, 0.0, 0.0
        self._start = None if is_live or self._is_avi or stream.start_time is None else stream.start_time
        self._first_arrival, self._last_hole = 0.0, -math.inf
        self._was_damaged = self._has_reported = False
        self._process = os.getpid()
        _open_readers.add(self)

    def frames(self) -> Iterator[DecodedFrame | Notice]:
        name, completeness = self.info.name, Completeness(self._container, self._stream, self._file)
        broken_off = None
        try:
            yield from self._read(completeness)
        except av.FFmpegError as error:
            # A server that states no size ends a file by hanging up. `shortfall` tells if that was early.
            has_hung_up = error.errno == errno.EIO and not stated_bytes(self._container)
            broken_off = None if has_hung_up else _cause(error)
        for frame, lost in self._decoder.finish():
            yield from self._deliver(frame, lost)
        if self._converter is None:
            raise ImageError(
                f"{name} gave no frame that could be decoded{f' ({broken_off})' * bool(broken_off)}."
            )
        if self.info.is_live:
            raise ImageError(f"{name} broke off ({broken_off or 'the connection was closed'}).")
        self.info.has_ended = True
        if shortfall := completeness.shortfall():
            yield self._loss(
                f"{name} ended after {shortfall}. It is cut off or damaged: copy or download it again."
            )
        elif broken_off:
            yield self._loss(f"{name} broke off after {self._number} frames ({broken_off}).")
        elif lost := self._decoder.lost_at_the_end:
            yield self._lost_frames(lost)
        elif self._decoder.has_met_damage and not self._has_reported:
            yield self._loss(f"{name} holds damaged data, so frames may be missing or wrong.")

    def close(self) -> None:
        if os.getpid() == self._process:
            self._resources.close()

    def _read(self, completeness: Completeness) -> Iterator[DecodedFrame | Notice]:
        silent_since = time.monotonic()
        for packet in read_packets(self._container):
            # A camera whose encoder hangs may go on sending sound, and a timeout lets out one stale packet.
            if self.info.is_live and time.monotonic() - silent_since > TIMEOUT_SECONDS:
                raise av.ExitError(0, _SILENCE)
            if packet is None or completeness.follows_a_hole(packet):
                yield from self._hole(packet)
            if packet is not None and packet.stream_index == self._stream.index:
                self._decoder.has_met_damage |= packet.is_corrupt and not completeness.counts_packets
                for frame, lost in self._decoder.decode(packet):
                    yield from self._deliver(frame, lost)
                    silent_since = time.monotonic()

    def _hole(self, packet: Packet | None) -> Iterator[Notice]:
        """The container has lost data, and does not say how many frames it held."""
        self._decoder.has_met_damage = True
        near = self._time
        if packet is not None and packet.stream and packet.pts is not None and self._start is not None:
            near = seconds(packet.pts, packet.stream) - seconds(self._start, self._stream)
        if abs(near - self._last_hole) > 1:
            self._last_hole = near
            yield self._loss(
                f"{self.info.name} is damaged before {near:.1f} s, so frames are lost or wrong there."
            )

    def _deliver(self, frame: av.VideoFrame, lost: int) -> Iterator[DecodedFrame | Notice]:
        if self._converter is None:
            # A file's frames are converted side by side, and a live source's one at a time.
            self._converter = Converter(frame, self._threads if self.info.is_live else 1)
            if self._converter.transposes:
                self.info.pixel_aspect = 1 / self.info.pixel_aspect
            if self.info.is_live:
                lost = 0  # A stream is joined at any point, and can be decoded from its next keyframe.
        if lost:
            yield self._lost_frames(lost)
        self._time = max(self._time, self._time_of(frame, lost))
        # An AVI may pad its frames with empty ones, which their duration leaves out.
        stated_duration = 0 if self._is_avi else seconds(frame.duration, self._stream)
        self._duration = stated_duration or float(1 / self.info.rate)
        self._number += lost
        if frame.is_corrupt and not (self._was_damaged or lost):
            yield self._loss(f"{self._place(1)} is damaged, so its boxes and the next ones may be wrong.")
        self._was_damaged = frame.is_corrupt
        pixels = functools.partial(self._converter.pixels, frame)
        yield DecodedFrame(
            self._number, self._time, self._duration, 3 * frame.width * frame.height // 2, pixels
        )
        self._number += 1

    def _time_of(self, frame: av.VideoFrame, lost: int) -> float:
        if not self._has_own_clock:
            self._first_arrival = self._first_arrival or time.monotonic()
            return time.monotonic() - self._first_arrival
        stamp = frame.dts if self._is_avi else frame.pts if self._decoder.has_stamps else None
        if stamp is None:
            return self._time + (1 + lost) * self._duration
        if self._start is None:
            self._start = stamp
        self.info.start = 0 if self._is_avi else seconds(self._start, self._stream)
        return seconds(stamp - self._start, self._stream)

    def _place(self, count: int) -> str:
        first = self._number
        frames = f"frame {first}" if count == 1 else f"frames {first} to {first + count - 1}"
        return f"{self.info.name}: {frames}, near {self._time:.1f} s,"

    def _lost_frames(self, count: int) -> Notice:
        return self._loss(
            f"{self._place(count)} cannot be decoded, and {'is' if count == 1 else 'are'} lost."
        )

    def _loss(self, message: str) -> Notice:
        self._has_reported = True
        return Notice(message, is_loss=not self.info.is_live)
