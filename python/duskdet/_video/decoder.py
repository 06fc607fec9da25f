"""From packets to frames, going on past damage and counting what it costs."""

from __future__ import annotations

import bisect
import math
from collections import deque
from collections.abc import Iterable, Iterator

import av
from av.video.codeccontext import VideoCodecContext

from duskdet._video.demuxer import Packet

_MAX_THREADS = 16
_MAX_REPLAY_BYTES = 64 << 20
# The most frames that a decoder holds back to put them in order.
_MAX_REORDERED = 16


def _stamp(frame: av.VideoFrame) -> float:
    return -math.inf if frame.pts is None else frame.pts


class Decoder:
    """Each method yields the frames that are ready, each with the number of frames lost just before it."""

    def __init__(
        self, codec: VideoCodecContext, threads: int, *, is_live: bool, has_ordered_stamps: bool
    ) -> None:
        # Each thread that works on a frame of its own delays the results by one frame.
        codec.thread_type = "SLICE" if is_live else "AUTO"
        codec.thread_count = min(threads + 1, _MAX_THREADS) if threads > 1 else 1
        self._codec, self._has_ordered_stamps = codec, has_ordered_stamps
        self._awaited: set[int] = set()
        self._held: list[av.VideoFrame] = []
        self._max_held = 0 if is_live else _MAX_REORDERED
        self._packets = self._uncounted_errors = 0
        self._may_replay = not is_live and threads > 1
        self._tail: deque[Packet] = deque()
        self._tail_bytes = 0
        self.has_met_damage = False
        self.has_stamps = True

    def decode(self, packet: Packet) -> Iterator[tuple[av.VideoFrame, int]]:
        self._packets += 1
        if packet.pts is None:
            packet.pts = -self._packets  # Only so that its frame can be told from the others.
            self.has_stamps = self._has_ordered_stamps = False
        if not packet.is_discard:
            self._awaited.add(packet.pts)
        if self._may_replay:
            self._keep_for_replay(packet)
        if len(self._awaited) > 1000:
            self._awaited = {packet.pts}  # Some packets never give a frame, and a camera never ends.
        return self._in_order(self._send(packet))

    def finish(self) -> Iterator[tuple[av.VideoFrame, int]]:
        yield from self._in_order(self._send(None))
        if self._may_replay and any(packet.pts in self._awaited for packet in self._tail):
            yield from self._in_order(self._replay())
        while self._held:
            yield self._with_losses(self._held.pop(0))

    @property
    def lost_at_the_end(self) -> int:
        if not self._has_ordered_stamps:
            return self._uncounted_errors
        return len(self._awaited) if self.has_met_damage else 0

    def _send(self, packet: Packet | None) -> list[av.VideoFrame]:
        try:
            return self._codec.decode(packet)
        except av.FFmpegError:
            self._uncounted_errors += 1
            self.has_met_damage = True
            return []

    def _in_order(self, frames: Iterable[av.VideoFrame]) -> Iterator[tuple[av.VideoFrame, int]]:
        """After damage a decoder lets frames overtake others, so they wait here for those that are due."""
        for frame in frames:
            self._awaited.discard(_stamp(frame))
            bisect.insort(self._held, frame, key=_stamp)
            while self._held and not self._must_wait(self._held[0]):
                yield self._with_losses(self._held.pop(0))

    def _must_wait(self, frame: av.VideoFrame) -> bool:
        may_wait = self.has_met_damage and self._has_ordered_stamps and len(self._held) <= self._max_held
        return may_wait and frame.pts is not None and any(stamp < frame.pts for stamp in self._awaited)

    def _with_losses(self, frame: av.VideoFrame) -> tuple[av.VideoFrame, int]:
        errors, self._uncounted_errors = self._uncounted_errors, 0
        if frame.pts is None or not self._has_ordered_stamps:
            return frame, errors
        overtaken = {stamp for stamp in self._awaited if stamp < frame.pts}
        self._awaited -= overtaken
        # A sound file has packets without frames too: second fields, and references that are never shown.
        return frame, len(overtaken) if self.has_met_damage else 0

    def _keep_for_replay(self, packet: Packet) -> None:
        """Keep the packets since the last keyframe that lies before all that the decoder may still hold."""
        tail, depth = self._tail, 2 * _MAX_THREADS + _MAX_REORDERED
        tail.append(packet)
        self._tail_bytes += packet.size
        needed = depth if len(tail) > depth and tail[-depth].is_keyframe else len(tail)
        while len(tail) > needed or self._tail_bytes > _MAX_REPLAY_BYTES:
            self._tail_bytes -= tail.popleft().size

    def _replay(self) -> Iterator[av.VideoFrame]:
        """When a threaded decoder is drained, PyAV loses all frames around an error. One thread gets them."""
        codec = av.CodecContext.create(self._codec.name, "r")
        assert isinstance(codec, VideoCodecContext)
        codec.extradata, codec.thread_count = self._codec.extradata, 1
        codec.width, codec.height = self._codec.width, self._codec.height
        self._uncounted_errors = 0
        for packet in [*self._tail, None]:
            try:
                yield from [frame for frame in codec.decode(packet) if frame.pts in self._awaited]
            except av.FFmpegError:
                if packet is not None and packet.pts in self._awaited:
                    self._uncounted_errors += 1
                    self.has_met_damage = True
