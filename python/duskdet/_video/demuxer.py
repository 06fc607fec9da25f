"""The packets of a file or a stream, through PyAV."""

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
