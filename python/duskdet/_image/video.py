"""Reading and writing video through OpenCV, which is imported only here and only when needed."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from duskdet._errors import ArgumentError, FileError, ImageError
from duskdet._image.loading import Pixels
from duskdet._image.opencv import opencv
from duskdet._io.files import replacing
from duskdet._warnings import warn

# What a camera or stream that does not state its rate is taken to have.
_DEFAULT_RATE = 30.0
# Every build of OpenCV can write these.
CODECS = {".mp4": "mp4v", ".m4v": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}


@contextlib.contextmanager
def _quiet_opencv() -> Iterator[ModuleType]:
    """OpenCV and FFmpeg print their own account of failures that we report better."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2 = opencv()
    logging = getattr(cv2.utils, "logging", cv2)
    previous = logging.getLogLevel()
    logging.setLogLevel(0)
    try:
        yield cv2
    finally:
        logging.setLogLevel(previous)


@contextlib.contextmanager
def _name_for_opencv(path: Path) -> Iterator[str]:
    """OpenCV takes only UTF-8, and FFmpeg would read `a:b.mp4` as a protocol."""
    name = str(path.absolute())
    if name.encode("utf-8", "replace").decode() == name:
        yield name
        return
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "video" + path.suffix)
        link.symlink_to(name)
        yield str(link)


def video_name(source: Path | str | int) -> str:
    """How a file, the address of a stream or a camera's number is shown. A password is left out."""
    if isinstance(source, int):
        return f"camera {source}"
    return re.sub(r"://[^/]*@", "://", source) if isinstance(source, str) else str(source)


class VideoReader:
    """The BGR frames of a file, a stream or a camera."""

    def __init__(self, source: Path | str | int) -> None:
        self.name = video_name(source)
        self.is_live = not (isinstance(source, Path) and source.is_file())
        with _quiet_opencv() as cv2:
            if isinstance(source, Path):
                with _name_for_opencv(source) as name:
                    self._capture = cv2.VideoCapture(name)
            else:
                self._capture = cv2.VideoCapture(source)
        if not self._capture.isOpened():
            remedy = (
                "Check that it is connected, that you may use it and that no other program does."
                if self.is_live
                else "It is damaged, or in a format that OpenCV cannot read: convert it to H.264 in an .mp4."
            )
            raise ImageError(f"{self.name} cannot be opened. {remedy}")
        if not self.is_live:
            # Phones store video on its side, and not every version of OpenCV turns it unasked.
            self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate: float = rate if math.isfinite(rate) and 0 < rate <= 1000 else _DEFAULT_RATE
        self.length: int = 0 if self.is_live else max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        """The number of frames that the file states, or 0."""
        self._frames_read = 0

    def read(self) -> Pixels | None:
        """The next frame, or None at the end."""
        succeeded, frame = self._capture.read()
        self._frames_read += succeeded
        return frame if succeeded else None

    def check_complete(self) -> None:
        """Call at the end: OpenCV does not tell a damaged file from one that has ended."""
        if self._frames_read == 0:
            raise ImageError(f"{self.name} gave no frame that could be decoded.")
        # The stated length is an estimate in some containers.
        if self._frames_read < 0.9 * self.length - 2:
            warn(f"{self.name} ended after {self._frames_read} of {self.length} frames. It may be cut off.")

    def close(self) -> None:
        self._capture.release()


def check_video_suffix(path: Path) -> None:
    if path.suffix.lower() not in CODECS:
        raise ArgumentError(f"{path}: the name of a video to write must end in one of {', '.join(CODECS)}.")


class VideoWriter:
    def __init__(self, name: str, path: Path, rate: float, size: tuple[int, int]) -> None:
        self._size = size
        self.frames_written = 0
        # MPEG-4 states the rate as a fraction whose numerator has 16 bits.
        rate = rate if rate < 65 else round(rate, 2 if rate < 655 else 0)
        with _quiet_opencv() as cv2:
            self._writer = cv2.VideoWriter(
                name, cv2.VideoWriter.fourcc(*CODECS[path.suffix.lower()]), rate, size
            )
        if not self._writer.isOpened():
            raise FileError(
                f"{path} cannot be written as a {size[0]}×{size[1]} video. Try a name ending in .avi."
            )

    def write(self, frame: Pixels) -> None:
        # A stream can change its size, and OpenCV would drop such frames without a word.
        self._writer.write(frame if frame.shape[1::-1] == self._size else opencv().resize(frame, self._size))
        self.frames_written += 1

    def close(self) -> None:
        self._writer.release()


@contextlib.contextmanager
def writing_video(path: Path, rate: float, size: tuple[int, int]) -> Iterator[VideoWriter]:
    """A writer of BGR frames, whose file takes the name `path` once it is whole."""
    check_video_suffix(path)
    with replacing(path) as draft, _name_for_opencv(draft) as name:
        draft.touch()
        with contextlib.closing(VideoWriter(name, path, rate, size)) as writer:
            yield writer
        # OpenCV reports no failure to write, so read the result back.
        with contextlib.suppress(ImageError), contextlib.closing(VideoReader(draft)) as written:
            if written.length >= writer.frames_written - 1:
                return
        raise FileError(f"{path} could not be written in full. Check that the disk has room.")
