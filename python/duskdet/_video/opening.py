"""Which reader a source gets."""

import re
from pathlib import Path

from duskdet._video.frames import Location, VideoReader

_URL = re.compile(r"[a-z0-9+]+://", re.IGNORECASE)
_FILE_URL = re.compile(r"(https?|s?ftp|file)://", re.IGNORECASE)


def open_video(location: Location, threads: int = 1) -> VideoReader:
    if is_for_opencv(location):
        from duskdet._video.opencv_reader import OpenCvReader

        return OpenCvReader(location if isinstance(location, int) else str(location))
    from duskdet._video.ffmpeg_reader import FfmpegReader

    return FfmpegReader(location if isinstance(location, Path) else str(location), threads)


def is_for_opencv(location: Location) -> bool:
    """A camera on this machine or a GStreamer pipeline."""
    return isinstance(location, int) or (isinstance(location, str) and not _URL.match(location))


def may_be_a_file(location: Location) -> bool:
    """Whether it takes opening to know if this is live: HTTP serves both files and cameras."""
    return isinstance(location, Path) or (isinstance(location, str) and bool(_FILE_URL.match(location)))
