"""The packets of a file or a stream, through PyAV."""

from __future__ import annotations

import contextlib
import errno
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import av
from av.container import InputContainer
from av.stream import Stream

from duskdet._video.frames import TIMEOUT_SECONDS

Packet: TypeAlias = "av.Packet[Any]"

# Guessing a rate holds the first frames back, and UDP loses packets when the reader falls behind.
_NETWORK_OPTIONS = {"fpsprobesize": "0"}
_RTSP_OPTIONS = _NETWORK_OPTIONS | {"rtsp_flags": "prefer_tcp"}
# With a connection that it keeps, FFmpeg aborts the process when a playlist's segment is missing.
_HLS_OPTIONS = _NETWORK_OPTIONS | {"http_persistent": "0"}
# Before version 19, PyAV fails on a title that is not UTF-8 unless it is told otherwise.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__[:2]) < 19 else {}
_DOWNLOAD_CHUNK = 1 << 20
_MAX_ERRORS_IN_A_ROW = 1000
# FFmpeg writes this many frames into the header of an AVI that goes to a pipe.
_UNKNOWN_AVI_LENGTH = 1 << 30
# Timestamps that go back by more than this are those of another recording, joined on.
_JOIN_SECONDS = 0.5


@contextlib.contextmanager
def open_container(location: Path | str) -> Iterator[InputContainer]:
    with _open_location(location) as container:
        if not (
            isinstance(location, str)
            and location.lower().startswith("http")
            and _is_past_its_frames(container)
        ):
            yield container
            return
    # FFmpeg's `cache:` fails on such servers. The system removes this copy once it is closed.
    with _downloaded(location) as copy, _open(copy, {}) as container:
        yield container


def _open_location(location: Path | str) -> InputContainer:
    if isinstance(location, Path):
        # Without the prefix, FFmpeg would read `a:b.mp4` as a protocol.
        return _open(f"file:{location}", {})
    scheme, colon, rest = location.partition(":")
    address = scheme.lower() + colon + rest
    # PyAV warns of an option that is not used, so each format gets only its own.
    if address.startswith("rtsp"):
        return _open(address, _RTSP_OPTIONS, TIMEOUT_SECONDS)
    if address.partition("?")[0].lower().endswith(".m3u8"):
        return _open(address, _HLS_OPTIONS, TIMEOUT_SECONDS)
    container = _open(address, _NETWORK_OPTIONS, TIMEOUT_SECONDS)
    if is_format(container, "hls"):
        container.close()
        return _open(address, _HLS_OPTIONS, TIMEOUT_SECONDS)
    return container


@contextlib.contextmanager
def _downloaded(address: str) -> Iterator[IO[bytes]]:
    import requests

    with contextlib.ExitStack() as stack:
        try:
            copy = stack.enter_context(tempfile.TemporaryFile())
            with requests.get(address, stream=True, timeout=TIMEOUT_SECONDS) as reply:
                reply.raise_for_status()
                copy.writelines(reply.iter_content(_DOWNLOAD_CHUNK))
            copy.seek(0)
        except OSError as error:
            # The text of a network error holds the address, which may hold a password.
            cause = (
                "its download broke off" if isinstance(error, requests.RequestException) else error.strerror
            )
            raise av.FFmpegError(errno.EIO, cause or "its copy cannot be written") from None
        yield copy


def _open(source: str | IO[bytes], options: dict[str, str], timeout: float | None = None) -> InputContainer:
    container: InputContainer = av.open(
        source, "r", container_options=options, timeout=timeout, **_ANY_METADATA
    )
    return container


def _is_past_its_frames(container: InputContainer) -> bool:
    """An MP4's index often stands at its end, and not every server lets a reader go back from there."""
    return is_format(container, "mov") and any(
        stream.frames and stream.codec_context and stream.codec_context.format is None
        for stream in container.streams.video
    )


def seconds(ticks: int | None, stream: Stream) -> float:
    tick = stream.time_base
    return ticks * tick.numerator / tick.denominator if ticks and tick else 0.0


def is_format(container: InputContainer, *names: str) -> bool:
    return container.format.name.partition(",")[0] in names


def stated_frames(container: InputContainer, stream: Stream) -> int:
    """0 if the file does not say."""
    return 0 if is_format(container, "avi") and stream.frames == _UNKNOWN_AVI_LENGTH else stream.frames


def stated_bytes(container: InputContainer) -> int:
    """0 if the server does not say. PyAV then gives None, or in version 17 an error's negative number."""
    return max(container.size or 0, 0)


def has_known_length(container: InputContainer, stream: Stream) -> bool:
    has_size = stated_bytes(container) > 0
    if is_format(container, "hls", "dash", "sdp"):
        return bool(container.duration)  # The size is that of the playlist.
    if is_format(container, "mov"):
        return has_size or stream.frames > 0  # A live one states the duration of its first fragment.
    return has_size or bool(container.duration)


class _Clock:
    """Makes the timestamps of one stream go on where another recording was joined to the first."""

    def __init__(self, stream: Stream) -> None:
        self._longest_step_back = _JOIN_SECONDS / seconds(1, stream)
        self._offset = self._step = 0
        self._last: int | None = None

    def adjust(self, packet: Packet) -> None:
        if packet.dts is None:
            return
        step = 0 if self._last is None else packet.dts + self._offset - self._last
        if -step > self._longest_step_back:
            self._offset, step = self._offset + self._step - step, self._step
        self._last = packet.dts = packet.dts + self._offset
        self._step = packet.duration or max(step, 0)
        if packet.pts is not None:
            packet.pts += self._offset


def read_packets(container: InputContainer) -> Iterator[Packet | None]:
    """The packets of all streams, with timestamps that go on across joins. None stands for damaged data."""
    clocks: dict[int, _Clock] = {}
    errors = 0
    while True:
        try:
            for packet in container.demux():
                if packet.size and packet.stream is not None:
                    errors = 0
                    if packet.stream_index not in clocks:
                        clocks[packet.stream_index] = _Clock(packet.stream)
                    clocks[packet.stream_index].adjust(packet)
                    yield packet
            return
        except av.InvalidDataError:
            errors += 1
            if errors == _MAX_ERRORS_IN_A_ROW:
                raise
            yield None
