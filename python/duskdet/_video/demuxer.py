"""The packets of a file or a stream, through PyAV, and what their container tells of missing ones."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import av
from av.container import InputContainer
from av.stream import Stream

from duskdet._video.frames import TIMEOUT_SECONDS

Packet: TypeAlias = "av.Packet[Any]"

# UDP loses packets when the reader falls behind, and guessing a rate holds the first frames back.
_NETWORK_OPTIONS = {"rtsp_flags": "prefer_tcp", "fpsprobesize": "0"}
# Before version 19, PyAV fails on a title that is not UTF-8 unless it is told otherwise.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__[:2]) < 19 else {}
_MAX_ERRORS_IN_A_ROW = 1000
# Timestamps that go back by more than this are those of another recording, joined on.
_JOIN_SECONDS = 0.5
# Matroska's own headers between two packets are shorter than this.
_MAX_HEADER_BYTES = 64


def open_container(location: Path | str) -> InputContainer:
    if isinstance(location, Path):
        # Without the prefix, FFmpeg would read `a:b.mp4` as a protocol.
        return av.open(f"file:{location}", "r", **_ANY_METADATA)
    scheme, colon, rest = location.partition(":")
    address = scheme.lower() + colon + rest
    return av.open(address, "r", container_options=_NETWORK_OPTIONS, timeout=TIMEOUT_SECONDS, **_ANY_METADATA)


def seconds(ticks: int | None, stream: Stream) -> float:
    return (ticks or 0) * stream.time_base.numerator / stream.time_base.denominator


def is_format(container: InputContainer, *names: str) -> bool:
    return container.format.name.partition(",")[0] in names


def has_known_length(container: InputContainer, stream: Stream) -> bool:
    has_size = (container.size or 0) > 0
    if is_format(container, "hls", "dash", "sdp"):
        return bool(container.duration)  # The size is that of the playlist.
    if is_format(container, "mov"):
        return has_size or stream.frames > 0  # A live one states the duration of its first fragment.
    return has_size or bool(container.duration)


def read_packets(container: InputContainer) -> Iterator[Packet | None]:
    """The packets of all streams, with timestamps that go on across joins. None stands for damaged data."""
    offsets: dict[int, int] = {}
    ends: dict[int, int] = {}
    errors = 0
    while True:
        try:
            for packet in container.demux():
                if not packet.size or packet.stream is None:
                    continue
                errors, index = 0, packet.stream_index
                if packet.dts is not None:
                    step_back = ends.get(index, packet.dts) - packet.dts - offsets.setdefault(index, 0)
                    if seconds(step_back - (packet.duration or 0), packet.stream) > _JOIN_SECONDS:
                        offsets[index] += step_back
                    packet.dts += offsets[index]
                    packet.pts = None if packet.pts is None else packet.pts + offsets[index]
                    ends[index] = packet.dts + (packet.duration or 0)
                yield packet
            return
        except av.InvalidDataError:
            errors += 1
            if errors == _MAX_ERRORS_IN_A_ROW:
                raise
            yield None


class Completeness:
    """Compares the packets that were read with what their file states.

    FFmpeg tells of a Matroska file's damage only in its log, and of no file's early end.
    """

    def __init__(self, container: InputContainer, video: Stream) -> None:
        self._container, self._video = container, video
        # An alpha channel lies between the packets.
        self._watches_bytes = is_format(container, "matroska") and not any(
            key.lower() == "alpha_mode" for key in video.metadata
        )
        self._count = self._last_position = self._next_position = self._last_tick = 0
        self._end = self._longest_step = self._video_time = 0.0
        self._skipped_bytes = False

    def follows_a_hole(self, packet: Packet) -> bool:
        """Call with each packet. True for one of the video's if both bytes and time are missing before it."""
        assert packet.stream is not None
        tick = packet.dts if packet.pts is None else packet.pts
        self._end = max(self._end, seconds((tick or 0) + (packet.duration or 0), packet.stream))
        if self._watches_bytes and (position := packet.pos) is not None:
            # Several packets of sound may share a block, and so its position.
            if position != self._last_position:
                self._skipped_bytes |= 0 < self._next_position < position - _MAX_HEADER_BYTES
                self._last_position = self._next_position = position
            self._next_position += packet.size
        if packet.stream_index != self._video.index:
            return False
        self._count, self._last_tick = self._count + 1, packet.dts or 0
        time = seconds(tick, self._video)
        step = max(0.0, time - self._video_time) if self._count > 1 else 0.0
        self._video_time = max(time, self._video_time)
        is_hole = self._skipped_bytes and step > 1.5 * self._longest_step > 0
        self._skipped_bytes = False
        if not is_hole:
            self._longest_step = max(self._longest_step, step, seconds(packet.duration, self._video))
        return is_hole

    def shortfall(self) -> str | None:
        """At the end: how much was read, such as "274 of 300 frames", if that is not all."""
        container, video = self._container, self._video
        if is_format(container, "mov"):
            # An edit list takes frames out of the index, but not out of the stated number.
            stated = len(video.index_entries)
            return f"{self._count} of {stated} frames" if self._count < stated else None
        if is_format(container, "avi"):
            # The stated number includes empty frames, which give no packet and may stand at the end.
            is_whole = self._last_tick + 1 + self._longest_step / seconds(1, video) > video.frames + 0.5
            return None if is_whole else f"{self._last_tick + 1} of {video.frames} frames"
        if is_format(container, "matroska", "flv", "asf") and container.duration:
            duration = container.duration / av.time_base
            if self._end + 1.5 * self._longest_step + 0.05 < duration:
                return f"{self._end:.1f} of {duration:.1f} s"
        return None
