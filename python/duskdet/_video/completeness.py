"""What a container's structure tells of missing packets.

FFmpeg steps over much damage, and tells of it only in its log, which belongs to the whole process. It tells
of no file's early end.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Stream

from duskdet._video import framing
from duskdet._video.avi_index import AviIndex
from duskdet._video.demuxer import Packet, is_format, seconds, stated_bytes, stated_frames

# The headers between two packets of Matroska or FLV are shorter than this.
_MAX_HEADER_BYTES = 64
# FFmpeg flags a break in a transport stream this many video packets before it.
_PACKETS_BEFORE_A_BREAK = 2
_MIN_HOLE_IN_SOUND_SECONDS = 0.15
# A playlist may round the durations of its segments to whole seconds.
_PLAYLIST_SLACK_SECONDS = 1.0
_MIN_SEGMENT_SECONDS = 0.5


@dataclass
class _Track:
    count: int = 0
    time: float = 0.0
    longest_step: float = 0.0
    last_pause: float = -math.inf
    next_time: float = math.inf
    """When its next packet is due to be decoded."""
    has_skipped_bytes: bool = False
    """Whether bytes of the file have been passed over since its last packet."""


class Completeness:
    """Compares the packets that were read with what their file states."""

    def __init__(self, container: InputContainer, video: Stream, file: Path | None) -> None:
        self._container, self._video, self._file = container, video, file
        # An alpha channel lies between the packets.
        self._watches_bytes = is_format(container, "matroska", "flv") and not any(
            key.lower() == "alpha_mode" for key in video.metadata
        )
        self._is_transport_stream, self._is_asf = is_format(container, "mpegts"), is_format(container, "asf")
        self._is_program_stream = is_format(container, "mpeg")
        self._is_playlist = is_format(container, "hls")
        self.counts_packets = self._is_transport_stream or self._is_playlist
        """Whether FFmpeg flags a packet as corrupt where the count breaks, as it does at a sound join too."""
        self._avi_index = AviIndex(video) if is_format(container, "avi") else None
        self._asf_bytes, self._asf_packet_bytes = framing.asf_sizes(file) if file and self._is_asf else (0, 0)
        self._tracks = {stream.index: _Track() for stream in (video, *container.streams.audio)}
        self._last_position = self._next_position = self._last_tick = self._packets_to_break = 0
        self._beginning, self._end = math.inf, 0.0

    def follows_a_hole(self, packet: Packet) -> bool:
        """Call with each packet. True if something is missing before it. An AVI's gets its right time."""
        stream = packet.stream
        assert stream is not None
        is_video = stream.index == self._video.index
        follows_lost_chunks = bool(is_video and self._avi_index and self._avi_index.restore_time(packet))
        tick = packet.dts if packet.pts is None else packet.pts
        self._beginning = min(self._beginning, seconds(tick, stream))
        self._end = max(self._end, seconds((tick or 0) + (packet.duration or 0), stream))
        if self._watches_bytes and self._skips_bytes(packet):
            for other in self._tracks.values():
                other.has_skipped_bytes = True
        if (track := self._tracks.get(stream.index)) is None:
            return False
        time = seconds(packet.dts if self.counts_packets else tick, stream)
        step = max(0.0, time - track.time) if track.count else 0.0
        has_paused = step > 1.5 * track.longest_step > 0
        is_late = has_paused and (is_video or step > _MIN_HOLE_IN_SOUND_SECONDS)
        # Time alone proves nothing, as a rate may vary. But ASF's sound never pauses.
        is_hole = is_late and (track.has_skipped_bytes or (self._is_asf and not is_video))
        if self._is_asf and has_paused:
            # A short pause is a hole if pictures and sound make it together.
            pauses = (other.last_pause for other in self._tracks.values() if other is not track)
            is_hole |= any(abs(time - pause) < _MIN_HOLE_IN_SOUND_SECONDS for pause in pauses)
            track.last_pause = time
        is_hole |= follows_lost_chunks or (self._is_playlist and self._skips_a_segment(packet, stream, track))
        if is_video and (self._is_program_stream or self._is_transport_stream or self._asf_packet_bytes):
            is_hole |= self._lost_sync(packet, is_late)
        track.count, track.time, track.has_skipped_bytes = track.count + 1, max(time, track.time), False
        if not is_hole:
            track.longest_step = max(track.longest_step, step, seconds(packet.duration, stream))
        if is_video:
            self._last_tick = packet.dts or 0
            if self.counts_packets:
                is_hole |= self._follows_a_break(packet, is_late)
        return is_hole

    def shortfall(self) -> str | None:
        """At the end: how much was read, such as "274 of 300 frames", if that is not all."""
        container, video = self._container, self._video
        track = self._tracks[video.index]
        if is_format(container, "mov"):
            # An edit list takes frames out of the index, but not out of the stated number.
            if track.count < (stated := len(video.index_entries)):
                return f"{track.count} of {stated} frames"
            return (
                f"{track.count} frames" if self._file and framing.has_broken_fragments(self._file) else None
            )
        if self._is_transport_stream:
            size = container.size if self._file else 0
            is_cut = self._packets_to_break or all(
                (size or 0) % unit for unit in framing.TRANSPORT_PACKET_BYTES
            )
            return f"{track.count} frames" if is_cut else None
        if self._avi_index:
            # The stated number includes empty frames, which give no packet and may stand at the end.
            stated, ticks = stated_frames(container, video), self._last_tick + 1
            has_read_index = self._last_tick == self._avi_index.last_tick
            slack = track.longest_step / seconds(1, video) if has_read_index else 1
            return None if ticks + slack > stated + 0.5 else f"{ticks} of {stated} frames"
        if 0 < (size := stated_bytes(container)) < self._asf_bytes:
            return f"{size:,} of {self._asf_bytes:,} bytes"
        if is_format(container, "matroska", "flv", "asf", "hls") and container.duration:
            duration, end, slack = container.duration / av.time_base, self._end, 0.05
            if is_format(container, "hls"):
                end, slack = end - self._beginning, _PLAYLIST_SLACK_SECONDS
            if end + 1.5 * track.longest_step + slack < duration:
                return f"{end:.1f} of {duration:.1f} s"
        return None

    def _skips_a_segment(self, packet: Packet, stream: Stream, track: _Track) -> bool:
        """Sound does not pause. Pictures may, but a segment in MP4 then states how long each one lasts."""
        if packet.dts is None:
            return False
        time, due = seconds(packet.dts, stream), track.next_time
        track.next_time = time + seconds(packet.duration, stream)
        if time - due <= _MIN_SEGMENT_SECONDS:
            return False
        # MP4 names a codec with four letters, and a transport stream with one byte.
        is_mp4 = stream.codec_context is not None and stream.codec_context.codec_tag.isalnum()
        return stream.type == "audio" or (is_mp4 and len(self._tracks) == 1)

    def _skips_bytes(self, packet: Packet) -> bool:
        if (position := packet.pos) is None:
            return False
        skips = False
        # Several packets of sound may share a block, and so its position.
        if position != self._last_position:
            skips = 0 < self._next_position < position - _MAX_HEADER_BYTES
            self._last_position = self._next_position = position
        self._next_position += packet.size
        return skips

    def _lost_sync(self, packet: Packet, is_late: bool) -> bool:
        """Whether the file's framing breaks between the last packet of video and this one."""
        if self._file is None or packet.pos is None:
            return False
        start, self._last_position = self._last_position, packet.pos
        if self._is_program_stream:
            return start > 0 and framing.program_stream_loses_sync(self._file, start, packet.pos)
        if self._is_asf:
            return is_late and framing.asf_loses_sync(self._file, start, packet.pos, self._asf_packet_bytes)
        # A transport stream counts its packets modulo 16, so the count misses one hole in 16.
        return is_late and framing.transport_stream_loses_sync(self._file, start, packet.pos)

    def _follows_a_break(self, packet: Packet, is_late: bool) -> bool:
        """Two recordings that were joined also break the count of packets, but go on with a keyframe."""
        if self._packets_to_break:
            self._packets_to_break -= 1
            if is_late or (packet.is_keyframe and not packet.is_corrupt):
                self._packets_to_break = 0
                return is_late
            return self._packets_to_break == 0
        self._packets_to_break = _PACKETS_BEFORE_A_BREAK * packet.is_corrupt
        return False
