"""From FFmpeg's frames to upright arrays."""

import functools
import math
import mmap
import struct
import weakref
from collections import deque
from typing import TypeVar, cast

import av
import numpy as np
from numpy.typing import NDArray

from duskdet._image.opencv import opencv
from duskdet._image.pixels import ChannelOrder, Pixels
from duskdet._shutdown import delaying_exit
from duskdet._video.colours import Layout, Scaler, can_convert_pairs, only_pairs
from duskdet._video.frames import NeededRows

Item = TypeVar("Item")

# Beyond this share of a frame's rows, picking them out costs more than it saves.
_MAX_SHARE_TO_PICK = 0.3


class Converter:
    """For the frames of one video, on any number of threads. Phones store them on their side, or mirrored."""

    def __init__(self, first: av.VideoFrame, threads: int) -> None:
        self._threads = threads
        self._idle_scalers: deque[Scaler] = deque()
        self._idle_arrays: deque[Pixels] = deque()
        self._pairs = functools.lru_cache(maxsize=1)(_pairs_to_pick)
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
        self.transposes = abs(b) > abs(a)
        across, down = (c, b) if self.transposes else (a, d)
        self._flip = {(True, False): 1, (False, True): 0, (True, True): -1}.get((across < 0, down < 0))

    def pixels(self, frame: av.VideoFrame, order: ChannelOrder, needed: NeededRows | None = None) -> Pixels:
        layout = Layout.of(frame)
        if self.transposes or self._flip is not None:
            return self._upright(self._convert(frame, layout, order, self._threads))
        pairs = self._pairs(needed, layout.width, layout.height) if needed else None
        if pairs is None or not can_convert_pairs(frame, layout):
            return cast(Pixels, np.ascontiguousarray(self._convert(frame, layout, order, self._threads)))
        part = self._convert(only_pairs(frame, pairs), layout._replace(height=2 * len(pairs)), order, 1)
        pixels = self._spare_array((layout.height, layout.width, 3))
        pixels.reshape(-1, 2, layout.width, 3)[pairs] = part.reshape(-1, 2, layout.width, 3)
        return pixels

    def _convert(self, frame: av.VideoFrame, layout: Layout, order: ChannelOrder, threads: int) -> Pixels:
        scaler = _pop(self._idle_scalers)
        if scaler is None or (scaler.layout, scaler.order) != (layout, order):
            scaler = Scaler(layout, order, threads)
        pixels = scaler.convert(frame)
        self._idle_scalers.append(scaler)
        return pixels

    def _spare_array(self, shape: tuple[int, int, int]) -> Pixels:
        """Its memory comes back for another frame when it is dropped, so no view of it may outlive it."""
        array = _pop(self._idle_arrays)
        if array is None or array.shape != shape:
            # NumPy would ask for huge pages, in which the rows that are never written take memory too.
            array = np.ndarray(shape, np.uint8, mmap.mmap(-1, math.prod(shape), access=mmap.ACCESS_COPY))
        lent = array.view()
        weakref.finalize(lent, self._idle_arrays.append, array)
        return lent

    def _upright(self, array: Pixels) -> Pixels:
        with delaying_exit():
            if self.transposes:
                array = opencv().transpose(array)
            if self._flip is not None:
                array = opencv().flip(array, self._flip)
        return array


def _pairs_to_pick(needed: NeededRows, width: int, height: int) -> NDArray[np.intp] | None:
    pairs = np.array(sorted({row // 2 for row in needed((width, height))}))
    return pairs if 2 * len(pairs) <= _MAX_SHARE_TO_PICK * height else None


def _pop(idle: deque[Item]) -> Item | None:
    """Another thread may take the last one between a look and a `pop`."""
    try:
        return idle.pop()
    except IndexError:
        return None
