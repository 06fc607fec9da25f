"""Saving a copy of a video. Drawing and encoding run on threads of their own, beside detection."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import TypeAlias

from duskdet._errors import ArgumentError, FileError
from duskdet._image.pixels import Pixels
from duskdet._io.files import replacing
from duskdet._io.prefetch import ThreadPool
from duskdet._video.frames import VideoInfo

WriteFrame: TypeAlias = Callable[[Callable[[], Pixels], float, float], None]
"""Takes a function that draws a BGR frame, and the frame's time and duration in seconds."""

CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}
_DRAWING_THREADS, _MAX_PENDING_FRAMES = 2, 6


def check_video_suffix(path: Path) -> None:
    if path.suffix.lower() not in CONTAINERS:
        raise ArgumentError(
            f"{path}: the name of a video to write must end in one of {', '.join(CONTAINERS)}."
        )


@contextlib.contextmanager
def writing_video(path: Path, video: VideoInfo, frame_step: int = 1) -> Iterator[WriteFrame]:
    """The file takes the name `path` once it is whole. It gets the sound of `video`."""
    import av

    from duskdet._video.encoder import Encoder

    check_video_suffix(path)
    pending: deque[Future[None]] = deque()
    try:
        with (
            replacing(path) as draft,
            contextlib.closing(Encoder(draft, CONTAINERS[path.suffix.lower()], video, frame_step)) as encoder,
            contextlib.closing(ThreadPool(_DRAWING_THREADS)) as drawing,
            contextlib.closing(ThreadPool(1)) as encoding,
        ):

            def write(draw: Callable[[], Pixels], time: float, duration: float) -> None:
                drawn = drawing.submit(draw)
                pending.append(encoding.submit(lambda: encoder.write(drawn.result(), time, duration)))
                if len(pending) > _MAX_PENDING_FRAMES:
                    pending.popleft().result()

            yield write
            for job in pending:
                job.result()
            encoder.finish()
    except av.FFmpegError as error:
        raise FileError(f"{path} cannot be written: {error.strerror}.") from None
