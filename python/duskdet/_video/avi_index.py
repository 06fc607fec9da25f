"""An AVI's frames carry no time. FFmpeg counts them, so one that is lost makes all later ones early."""

from __future__ import annotations

from av.stream import Stream

from duskdet._video.demuxer import Packet

_CHUNK_HEADER_BYTES = 8


class AviIndex:
    """What the file's index tells of its video. Make it before reading, which adds entries of its own."""

    def __init__(self, video: Stream) -> None:
        entries = [(entry.pos, entry.timestamp) for entry in video.index_entries if entry.size]
        self.last_tick = entries[-1][1] if entries else -1
        # Repeated frames may share one chunk, whose first entry counts.
        self._places = {
            position + _CHUNK_HEADER_BYTES: (number, tick)
            for number, (position, tick) in reversed(list(enumerate(entries)))
        }
        self._expected = self._lost_ticks = 0

    def restore_time(self, packet: Packet) -> bool:
        """Call with each packet of the video. True if the index lists frames that are missing before it."""
        if packet.dts is None:
            return False
        number, tick = self._places.get(packet.pos or 0, (0, 0))
        if is_after_a_hole := number > self._expected:
            self._expected, self._lost_ticks = number, max(self._lost_ticks, tick - packet.dts)
        self._expected += 1
        packet.dts += self._lost_ticks
        if packet.pts is not None:
            packet.pts += self._lost_ticks
        return is_after_a_hole
