"""What every reader of video gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias

from duskdet._image.pixels import ChannelOrder, Pixels
from duskdet._io.addresses import without_secrets

Location: TypeAlias = Path | str | int
"""A file, an address or a camera's number."""
NeededRows: TypeAlias = Callable[[tuple[int, int]], list[int]]
"""Given a frame's width and height, the only rows of it that will be read."""

TIMEOUT_SECONDS = 10
"""How long a stream may take to open, or stay silent."""
_DEFAULT_RATE, _MAX_RATE = Fraction(30), 1000


@dataclass(eq=False)
class VideoInfo:
    name: str
    is_live: bool
    rate: Fraction
    """Frames a second, nominally: each frame has its own time."""
    length: int = 0
    """The number of frames that the file states, or 0."""
    pixel_aspect: Fraction = Fraction(1)
    """Of the upright frames."""
    sound: Path | str | None = None
    """Where its sound can be read, if it has any."""
    start: float = 0.0
    """The time on the file's own clock from which the frames' times count."""
    has_ended: bool = False
    is_interleaved: bool = False
    """Whether the frames of other videos may come between its own."""


class DecodedFrame(NamedTuple):
    number: int
    time: float
    duration: float
    nbytes: int
    pixels: Callable[[ChannelOrder, NeededRows | None], Pixels]
    """Converts it to an upright array, in which rows that are not needed may hold anything.

    This is put off, since a live source's frame may never be used.
    """


class VideoFrame(NamedTuple):
    video: VideoInfo
    decoded: DecodedFrame
    dropped: int = 0
    """How many frames were passed over for this one."""


class Notice(NamedTuple):
    """Something to tell of a video that goes on."""

    message: str
    is_loss: bool
    """Whether the results lack a part of a file, which makes a command fail."""


class VideoReader(Protocol):
    info: VideoInfo

    def frames(self) -> Iterator[DecodedFrame | Notice]:
        """Raises `ImageError` if the source breaks off."""

    def close(self) -> None: ...


def video_name(location: Location) -> str:
    """How a file, the address of a stream or a camera's number is shown."""
    if isinstance(location, int):
        return f"camera {location}"
    return without_secrets(location) if isinstance(location, str) else str(location)


def plausible_rate(stated: float) -> Fraction:
    return Fraction(stated).limit_denominator(1001) if 1e-3 < stated <= _MAX_RATE else _DEFAULT_RATE
