"""Carrying a video's sound over into its annotated copy."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
from av.container import OutputContainer

from duskdet._video.demuxer import Packet, open_container, read_packets, seconds

# Every container that we write holds these, and every browser plays them. Others are encoded as AAC.
_COPIED_CODECS = ("aac", "mp3")
_AAC_RATE = 48000


class _Track:
    def __init__(self, source: av.AudioStream, output: OutputContainer, start: float) -> None:
        self._source, self._output = source, output
        self._offset = round(start / seconds(1, source))
        self._last_dts: int | None = None
        self._samples: int | None = None
        codec = source.codec_context
        self._is_copied = codec.codec.canonical_name in _COPIED_CODECS and output.format.name != "avi"
        if self._is_copied:
            self._stream = output.add_stream_from_template(source)
            return
        layout = "mono" if codec.layout.nb_channels == 1 else "stereo"
        self._stream = output.add_stream("aac", _AAC_RATE)
        self._stream.codec_context.layout = layout
        self._stream.codec_context.time_base = Fraction(1, _AAC_RATE)
        self._resampler = av.AudioResampler("fltp", layout, _AAC_RATE)

    def write(self, packet: Packet) -> None:
        if not self._is_copied:
            # Damaged sound is left out, and the rest keeps its place.
            frames: list[av.AudioFrame] = []
            with contextlib.suppress(av.FFmpegError, ValueError):
                for frame in self._source.codec_context.decode(packet):
                    frames += self._resampler.resample(frame)
            self._encode(frames, packet.pts)
        elif packet.dts is not None and (self._last_dts is None or packet.dts > self._last_dts):
            self._last_dts = packet.dts
            packet.pts = packet.dts = packet.dts - self._offset
            packet.stream = self._stream
            # The muxer parses AAC from a transport stream, and refuses a damaged packet.
            with contextlib.suppress(av.InvalidDataError, av.PatchWelcomeError):
                self._output.mux(packet)

    def finish(self) -> None:
        if not self._is_copied:
            self._encode(self._resampler.resample(None), None)
            self._output.mux(self._stream.encode(None))

    def _encode(self, frames: list[av.AudioFrame], stamp: int | None) -> None:
        due = round(seconds((stamp or 0) - self._offset, self._source) * _AAC_RATE)
        if self._samples is None or (stamp is not None and due - self._samples > _AAC_RATE // 10):
            self._samples = due
        for frame in frames:
            frame.pts, frame.time_base = self._samples, Fraction(1, _AAC_RATE)
            self._samples += frame.samples
            self._output.mux(self._stream.encode(frame))


class SoundCopier:
    """Reads the source a second time, in step with the frames that are written."""

    def __init__(self, location: Path | str, start: float, output: OutputContainer) -> None:
        """`start` is the time on the source's clock that is 0 in the copy."""
        self._resources, self._start = contextlib.ExitStack(), start
        self._container = self._resources.enter_context(open_container(location))
        self._tracks = {
            stream.index: _Track(stream, output, start)
            for stream in self._container.streams.audio
            if stream.codec_context and stream.codec_context.sample_rate
        }
        for stream in self._container.streams.video:
            stream.discard = av.stream.Discard.all
        self._packets = self._read()
        self._reached = -math.inf

    def copy_until(self, time: float) -> None:
        while self._reached < time and (packet := next(self._packets, None)):
            assert packet.stream is not None
            self._reached = seconds(packet.pts, packet.stream) - self._start
            self._tracks[packet.stream_index].write(packet)

    def finish(self) -> None:
        for track in self._tracks.values():
            track.finish()

    def close(self) -> None:
        self._resources.close()

    def _read(self) -> Iterator[Packet]:
        # The reader of the frames meets the same fault, and reports it.
        with contextlib.suppress(av.FFmpegError):
            for packet in read_packets(self._container):
                if packet is not None and packet.stream_index in self._tracks:
                    yield packet
