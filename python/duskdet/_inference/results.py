"""What a run over many images and videos gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from duskdet._detections import Detections
from duskdet._errors import Error
from duskdet._image.pixels import Pixels
from duskdet._video.frames import VideoInfo


@dataclass(frozen=True, slots=True)
class Frame:
    """One image of a stream, with its own detections."""

    image: Pixels
    """H×W×3, upright, in the stream's channel order."""
    source: str
    """The image's or video's path, or the camera; empty for an image that was given in memory."""
    index: int
    """The frame's number in its video, from 0; always 0 for a still image."""
    detections: Detections
    time: float = 0.0
    """Seconds into its video, or since a live source's first frame; always 0 for a still image."""
    dropped: int = 0
    """How many frames of its source `latest=True` has passed over since the previous result."""


class Success(NamedTuple):
    frame: Frame
    seconds: float
    """The frame's share of its batch's time in the engine."""
    video: VideoInfo | None = None
    duration: float = 0.0
    """How long a video shows the frame."""


class Failure(NamedTuple):
    """An image or video that could not be read."""

    source: str
    error: Error
    was_live: bool = False
    """Whether it is a live source that gave frames, dropped and did not come back."""


Result: TypeAlias = Success | Failure
