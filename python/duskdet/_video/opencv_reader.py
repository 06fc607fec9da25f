"""Cameras on this machine and GStreamer pipelines, through OpenCV."""

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Iterator
from types import ModuleType

from duskdet._errors import ImageError
from duskdet._image.opencv import opencv
from duskdet._image.pixels import ChannelOrder, Pixels
from duskdet._video.frames import (
    TIMEOUT_SECONDS,
    DecodedFrame,
    NeededRows,
    VideoInfo,
    plausible_rate,
    video_name,
)

_log_level_lock = threading.Lock()


@contextlib.contextmanager
def _quiet_opencv() -> Iterator[ModuleType]:
    """OpenCV prints its own account of failures that we report better."""
    cv2 = opencv()
    logging = getattr(cv2.utils, "logging", cv2)
    with _log_level_lock:
        previous = logging.getLogLevel()
        logging.setLogLevel(0)
        try:
            yield cv2
        finally:
            logging.setLogLevel(previous)


class OpenCvReader:
    def __init__(self, location: int | str) -> None:
        name = video_name(location)
        with _quiet_opencv() as cv2:
            if isinstance(location, str) and "appsink" in location:
                limits = (cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, cv2.CAP_PROP_READ_TIMEOUT_MSEC)
                parameters = [value for limit in limits for value in (limit, 1000 * TIMEOUT_SECONDS)]
                self._capture = cv2.VideoCapture(location, cv2.CAP_GSTREAMER, parameters)
                remedy = "Check the pipeline, and that OpenCV was built with GStreamer: pip's builds are not."
            else:
                # Video4Linux refuses these parameters, and gives up after ten seconds of its own accord.
                self._capture = cv2.VideoCapture(location)
                remedy = "Check that it is connected, that you may use it and that no other program does."
            if not self._capture.isOpened():
                raise ImageError(f"{name} cannot be opened. {remedy}")
            length = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))
            self.info = VideoInfo(
                name, not length, plausible_rate(self._capture.get(cv2.CAP_PROP_FPS)), length
            )

    def frames(self) -> Iterator[DecodedFrame]:
        interval, first = float(1 / self.info.rate), 0.0
        for number in itertools.count():
            succeeded, pixels = self._capture.read()
            if not succeeded:
                break
            now = time.monotonic()
            first = first or now
            seconds = now - first if self.info.is_live else number * interval
            yield DecodedFrame(number, seconds, interval, pixels.nbytes, functools.partial(_in_order, pixels))
        if not first:
            raise ImageError(f"{self.info.name} gave no frame that could be decoded.")
        self.info.has_ended = True

    def close(self) -> None:
        self._capture.release()


def _in_order(bgr: Pixels, order: ChannelOrder, _: NeededRows | None) -> Pixels:
    cv2 = opencv()
    pixels: Pixels = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB) if order == "rgb" and bgr.ndim == 3 else bgr
    return pixels
