"""From FFmpeg's frames to upright arrays."""

import struct
from collections import deque
from typing import cast

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from duskdet._image.opencv import opencv
from duskdet._image.pixels import ChannelOrder, Pixels
from duskdet._shutdown import delaying_exit

# FFmpeg's numbers of the colour matrices that it can convert: RGB, BT.709, unspecified, FCC, BT.601 twice,
# SMPTE 240M and BT.2020. Cheap cameras state others, and mean BT.601.
_KNOWN_MATRICES, _UNSPECIFIED = (0, 1, 2, 4, 5, 6, 7, 9), 2


class Converter:
    """For the frames of one video, on any number of threads. Phones store them on their side, or mirrored."""

    def __init__(self, first: av.VideoFrame, threads: int) -> None:
        self._threads = threads
        self._idle: deque[VideoReformatter] = deque()
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
        self.transposes = abs(b) > abs(a)
        across, down = (c, b) if self.transposes else (a, d)
        self._flip = {(True, False): 1, (False, True): 0, (True, True): -1}.get((across < 0, down < 0))

    def pixels(self, frame: av.VideoFrame, order: ChannelOrder) -> Pixels:
        if frame.colorspace not in _KNOWN_MATRICES:
            frame.colorspace = _UNSPECIFIED
        try:
            reformatter = self._idle.pop()
        except IndexError:
            reformatter = VideoReformatter()
        converted = reformatter.reformat(
            frame, format=f"{order}24", src_color_range=frame.color_range, threads=self._threads
        )
        self._idle.append(reformatter)
        # The decoder may still refer to a frame that needed no conversion, and the caller may draw on ours.
        array = np.array(converted.to_ndarray(), order="C") if converted is frame else converted.to_ndarray()
        with delaying_exit():
            if self.transposes:
                array = opencv().transpose(array)
            if self._flip is not None:
                array = opencv().flip(array, self._flip)
        return cast(Pixels, np.ascontiguousarray(array))
