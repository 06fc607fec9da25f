"""From the colours of FFmpeg's frames to RGB, whole or in some rows only."""

from __future__ import annotations

import functools
from typing import NamedTuple, cast

import av
import av.filter
import numpy as np
from av.video.plane import VideoPlane
from numpy.typing import NDArray

from duskdet._image.pixels import ChannelOrder, Pixels

# FFmpeg's numbers of the colour matrices that it can convert: RGB, BT.709, unspecified, FCC, BT.601 twice,
# SMPTE 240M and BT.2020. Cheap cameras state others, and mean BT.601.
_KNOWN_MATRICES, _UNSPECIFIED = (0, 1, 2, 4, 5, 6, 7, 9), 2


class Layout(NamedTuple):
    """How a frame stores its pixels. A stream may change it at any frame."""

    format: str
    width: int
    height: int
    matrix: int
    range: int

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Layout:
        matrix = frame.colorspace if frame.colorspace in _KNOWN_MATRICES else _UNSPECIFIED
        return cls(frame.format.name, frame.width, frame.height, matrix, frame.color_range)


class Scaler:
    """For one thread at a time.

    Unlike `VideoFrame.reformat`, a filter graph reuses its buffers. Fresh pages cost more than converting.
    """

    def __init__(self, layout: Layout, order: ChannelOrder, threads: int = 1) -> None:
        self.layout, self.order = layout, order
        graph = self._graph = av.filter.Graph()
        graph.threads = threads
        self._source = graph.add(
            "buffer",
            video_size=f"{layout.width}x{layout.height}",
            pix_fmt=layout.format,
            time_base="1",
            colorspace=str(layout.matrix),
            range=str(layout.range),
        )
        self._sink = graph.add("buffersink")
        scale = graph.add("scale", flags="bilinear", interl="-1")
        graph.link_nodes(self._source, scale, graph.add("format", f"{order}24"), self._sink).configure()

    def convert(self, frame: av.VideoFrame) -> Pixels:
        frame.colorspace = self.layout.matrix
        self._source.push(frame)
        pixels = cast(Pixels, cast(av.VideoFrame, self._sink.pull()).to_ndarray())
        # The decoder may still refer to a frame that needed no conversion, and the caller may draw on ours.
        return pixels.copy() if self.layout.format == f"{self.order}24" else pixels


def _rows_of(plane: VideoPlane) -> NDArray[np.uint8]:
    return np.ndarray((plane.height, plane.width), np.uint8, memoryview(plane), strides=(plane.line_size, 1))


def only_pairs(frame: av.VideoFrame, pairs: NDArray[np.intp]) -> av.VideoFrame:
    """A 4:2:0 frame of these pairs of rows alone. Pair N is rows 2N and 2N+1, which share their chroma."""
    part = av.VideoFrame(frame.width, 2 * len(pairs), frame.format.name)
    part.color_range = frame.color_range
    for source, target in zip(frame.planes, part.planes, strict=True):
        shape = -1, 2 * source.height // frame.height, source.width
        _rows_of(target).reshape(shape)[:] = _rows_of(source).reshape(shape)[pairs]
    return part


def can_convert_pairs(frame: av.VideoFrame, layout: Layout) -> bool:
    """Whether `only_pairs` of the frame convert to the very pixels that they have in the whole."""
    is_plain = layout.format in ("yuv420p", "yuvj420p") and layout.height % 2 == 0
    return is_plain and not frame.interlaced_frame and _pairs_are_independent(layout._replace(height=16))


@functools.lru_cache(maxsize=16)
def _pairs_are_independent(layout: Layout) -> bool:
    """FFmpeg's fast routines blend no chroma from pair to pair, but it does not promise so."""
    noise, pairs = av.VideoFrame(layout.width, layout.height, layout.format), np.array([1, 4, 6])
    noise.color_range = layout.range
    for plane in noise.planes:
        plane.update(np.random.default_rng(0).bytes(plane.buffer_size))
    part = only_pairs(noise, pairs)
    whole = Scaler(layout, "bgr").convert(noise).reshape(-1, 2, layout.width, 3)
    converted = Scaler(layout._replace(height=part.height), "bgr").convert(part)
    return np.array_equal(converted.reshape(-1, 2, layout.width, 3), whole[pairs])
